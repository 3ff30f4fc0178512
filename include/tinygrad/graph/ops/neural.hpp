// Softmax, normalisation and attention, on float32 or float64, with gradients in closed form.
#pragma once

#include <cmath>

#include "tinygrad/graph/ops/contract.hpp"
#include "tinygrad/graph/ops/statistics.hpp"
#include "tinygrad/ir/attention_primitive.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::ops {

/// With `may_be_empty`, a row that is all -infinity gives zeros rather than NaN.
inline Var softmax(const Var& x, i64 axis, bool may_be_empty = false) {
  const Var peak = max(detach(x), {axis});
  const Var is_empty = may_be_empty ? equal(peak, -infinity) : Var(false);
  const Var weights = exp(detach(x) - where(is_empty, 0, peak));
  const auto gradient = [](const Backward& step) {
    return step.y * (step.dy - sum(step.dy * step.y, Ints(step.attributes)));
  };
  return with_gradient(weights * where(is_empty, 0, reciprocal(sum(weights, {axis}))), {x}, gradient, {axis});
}

inline Var log_softmax(const Var& x, i64 axis) {
  const Var shifted = detach(x) - max(detach(x), {axis});
  const auto gradient = [](const Backward& step) {
    return step.dy - exp(step.y) * sum(step.dy, Ints(step.attributes));
  };
  return with_gradient(shifted - log(sum(exp(shifted), {axis})), {x}, gradient, {axis});
}

/// One over the standard deviation, with `eps` added to the variance.
inline Var reciprocal_deviation_of(const Moments& moments, const Var& count, const Var& eps) {
  const Var& spread = moments.squared_spread;
  return cast(rsqrt(spread / count + cast(eps, spread.dtype())), moments.mean.dtype());
}

/// The operands are x, epsilon, a scale and a shift. Where those two do not vary over the axes, as in batch
/// normalisation, the sums for their gradients are the two that the gradient of x needs.
inline Var standardize_gradient(const Backward& step) {
  const Ints axes(step.attributes);
  const Var& x = step.x[0];
  const Var& scale = step.x[2];
  const Var count = count_over(x, axes);
  const Moments statistics = normalizing_moments(x, axes);
  const Var reciprocal_deviation = reciprocal_deviation_of(statistics, count, step.x[1]);
  const Var centred = x - statistics.mean;
  const bool is_uniform = scale.shape().picking(axes).product() == 1;
  const Var dy = is_uniform ? step.dy : step.dy * scale;
  const Var total = sum(dy, axes);
  const Var moment = sum(dy * centred, axes);
  if (step.operand == 1) return sum(moment * (is_uniform ? scale : 1) * whole_power(reciprocal_deviation, 3)) * -0.5;
  if (step.operand == 2) return sum_to((is_uniform ? moment : step.dy * centred) * reciprocal_deviation, scale.shape());
  if (step.operand == 3) return sum_to(is_uniform ? total : step.dy, step.x[3].shape());
  const Var projected = dy - total / count - centred * (moment * square(reciprocal_deviation) / count);
  return projected * (is_uniform ? reciprocal_deviation * scale : reciprocal_deviation);
}

/// Zero mean and unit variance over `axes`, and then a scale and a shift that have one shape and the rank of `x`.
inline Var standardize(const Var& x, const Ints& axes, const Var& eps, Var scale = {}, Var shift = {}) {
  if (!scale) scale = full(Ints::filled(x.rank(), 1), 1, x.dtype());
  if (!shift) shift = zeros_like(scale);
  const Var margin = reshape(cast(eps, x.dtype()), {});
  const Var plain = detach(x);
  const Moments statistics = normalizing_moments(plain, axes);
  const Var factor = reciprocal_deviation_of(statistics, count_over(x, axes), detach(margin)) * detach(scale);
  const Var result = elementwise(Op::fma, x.dtype(), {plain - statistics.mean, factor, detach(shift)});
  return with_gradient(result, {x, margin, scale, shift}, standardize_gradient, attributes_of(axes));
}

/// Each head of `shared` serves a group of neighbouring heads of `x`.
inline Var grouped_matmul(const Var& x, const Var& shared, bool transposed) {
  const i64 heads = x.rank() > 2 ? x.shape()[x.rank() - 3] : 1;
  const i64 groups = shared.rank() > 2 ? shared.shape()[shared.rank() - 3] : 1;
  if (groups <= 1 || groups >= heads) return matmul(x, shared, transposed);
  const Ints split = x.shape().with(x.rank() - 3, heads / groups).inserting(x.rank() - 3, groups);
  const Var result = matmul(reshape(x, split), unsqueeze(shared, shared.rank() - 2), transposed);
  return reshape(result, result.shape().with(result.rank() - 3, heads).erasing(result.rank() - 4));
}

/// `values` with zeros in the rows that a bool mask hides from a single query, so that those are never read.
inline Var visible_rows(const Var& values, const Var& mask) {
  if (!mask || mask.dtype() != DType::boolean || mask.rank() == 0) return values;
  const Ints by_row = mask.shape().slice(0, mask.rank() - 2) + Ints{mask.shape().back(), 1};
  return broadcasts_to(by_row, values.shape()) ? where(reshape(mask, by_row), values, 0) : values;
}

/// `x` rounded to `dtype` and widened again, so that a product can take it in that type. Its gradient is not rounded.
inline Var rounded_to(const Var& x, DType dtype) {
  if (dtype == x.dtype()) return x;
  return with_gradient(cast(cast(detach(x), dtype), x.dtype()), {x}, [](const Backward& step) { return step.dy; });
}

/// `x` as it is, with its gradient rounded likewise.
inline Var with_rounded_gradient(const Var& x, DType dtype) {
  if (dtype == x.dtype()) return x;
  return with_gradient(x, {x}, [dtype](const Backward& step) { return rounded_to(step.dy, dtype); });
}

/// How attention weighs its keys, besides by a mask.
struct Scoring {
  Var scale;  ///< a number
  Causality causality;
  DType operand_type;  ///< that the queries, the keys and the values had before they were widened
};

/// For each query, the last key that it sees, or nothing if it sees all.
inline Var last_visible_keys(const Var& q, const Var& k, Causality causality) {
  if (causality == Causality::none) return {};
  Var own = positions_along(q, q.rank() - 2);
  if (causality == Causality::upper_left) return own;
  return own + scalar_of(k.length(k.rank() - 2)) - scalar_of(q.length(q.rank() - 2));
}

/// `mask` may be missing, bool (true attends) or added to the scores. `positions` are from `last_visible_keys`.
inline Var attention(const Var& q, const Var& k, const Var& v, const Var& mask, const Var& positions,
                     const Scoring& scoring) {
  // Matrix units need the weights, and the gradient of the scores, as narrow as the other factors.
  const Placement* const device = q.value->device;
  const DType factor_type = device != nullptr && device->multiplies_narrow_floats ? scoring.operand_type : q.dtype();
  Var scores = with_rounded_gradient(grouped_matmul(q, k, true), factor_type) * scoring.scale;
  const int last = scores.rank() - 1;
  if (positions)
    scores = where(coordinate(scores, last) <= along(positions, last - 1, scores.rank()), scores, -infinity);
  if (mask)
    scores = mask.dtype() == DType::boolean ? where(mask, scores, -infinity) : scores + cast(mask, scores.dtype());
  const bool may_see_nothing = mask || scoring.causality == Causality::lower_right;
  const Var weights = rounded_to(softmax(scores, last, may_see_nothing), factor_type);
  return grouped_matmul(weights, q.shape()[q.rank() - 2] == 1 ? visible_rows(v, mask) : v, false);
}

}  // namespace tinygrad::detail::ops
TINYGRAD_END_COLD

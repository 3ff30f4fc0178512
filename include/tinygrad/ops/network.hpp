// Softmax, normalisation and attention, on float32 or float64, with gradients in closed form.
#pragma once

#include <cmath>

#include "tinygrad/ops/contract.hpp"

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

/// Zero mean and unit variance over `axes`.
inline Var standardize(const Var& x, const Ints& axes, const Var& eps) {
  const auto gradient = [](const Backward& step) {
    const Ints over(step.attributes);
    const Var scale = rsqrt(variance(step.x[0], over, true, 0) + step.x[1]);
    return (step.dy - mean(step.dy, over) - step.y * mean(step.dy * step.y, over)) * scale;
  };
  const Var plain = detach(x);
  const Var margin = detach(cast(eps, x.dtype()));
  return with_gradient((plain - mean(plain, axes)) * rsqrt(variance(plain, axes, true, 0) + margin), {x, margin},
                       gradient, attributes_of(axes));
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

/// `mask` may be missing, bool (true attends) or added to the scores.
inline Var attention(const Var& q, const Var& k, const Var& v, const Var& mask, bool is_causal) {
  Var scores = grouped_matmul(q, k, true) * (1 / std::sqrt(static_cast<double>(q.shape().back())));
  const int last = scores.rank() - 1;
  if (is_causal) scores = where(coordinate(scores, last) <= coordinate(scores, last - 1), scores, -infinity);
  if (mask)
    scores = mask.dtype() == DType::boolean ? where(mask, scores, -infinity) : scores + cast(mask, scores.dtype());
  return grouped_matmul(softmax(scores, scores.rank() - 1, static_cast<bool>(mask)), v, false);
}

}  // namespace tinygrad::detail::ops

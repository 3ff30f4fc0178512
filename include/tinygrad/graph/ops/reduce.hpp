// Reductions, and the positions of extremes. Narrow floats are accumulated in float32.
#pragma once

#include "tinygrad/graph/ops/functions.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::ops {

/// Without `keep` the reduced axes are dropped.
TINYGRAD_OUTLINE inline Var reduce(Op combiner, const Var& x, const Ints& axes, bool keep, DType result) {
  const DType working = result == DType::boolean ? DType::i32 : computed_as(result);
  const Ints shape = reduced_shape(x.shape(), axes, true);
  Var total = cast(x, working);
  if (shape != x.shape()) total = primitive(Op::reduce, working, shape, {total}, {static_cast<i64>(combiner)});
  return reshape(cast(total, result), reduced_shape(x.shape(), axes, keep));
}

inline Var sum(const Var& x, const Ints& axes, bool keep = true) {
  return reduce(Op::add, x, axes, keep, total_for(x.dtype()));
}
inline Var prod(const Var& x, const Ints& axes, bool keep = true) {
  return reduce(Op::mul, x, axes, keep, total_for(x.dtype()));
}
inline Var max(const Var& x, const Ints& axes, bool keep = true) { return reduce(Op::max, x, axes, keep, x.dtype()); }
inline Var min(const Var& x, const Ints& axes, bool keep = true) { return reduce(Op::min, x, axes, keep, x.dtype()); }
inline Var sum(const Var& x) { return sum(x, row_major(x.rank()), false); }

inline Var any(const Var& x, const Ints& axes, bool keep) {
  return max(cast(cast(x, DType::boolean), DType::i32), axes, keep) > 0;
}
inline Var all(const Var& x, const Ints& axes, bool keep) { return ~any(logical_not(x), axes, keep); }

/// Sums what broadcasting from `shape` has spread.
inline Var sum_to(const Var& x, const Ints& shape) {
  const Ints wanted = with_rank(shape, x.rank());
  Ints axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (wanted[axis] != x.shape()[axis]) axes.push_back(axis);
  }
  return reshape(axes.empty() ? x : sum(x, axes), shape);
}

/// Whether `x` is float32 on a device that has float64.
inline bool can_widen(const Var& x) {
  return x.dtype() == DType::f32 && x.value->device != nullptr && x.value->device->has_double;
}

/// `x` in the type that keeps the most digits of a long total.
inline Var widened(const Var& x) { return can_widen(x) ? cast(x, DType::f64) : x; }

// From here on, float32 or float64 unless said.

inline Var norm(const Var& x, const Ints& axes, bool keep) { return root(sum(square(x), axes, keep)); }

/// Any order: 1, 2 and infinity have their own forms.
inline Var norm(const Var& x, const Ints& axes, bool keep, const Var& order) {
  const double p = number_of(order).real();
  if (p == 2) return norm(x, axes, keep);
  if (p == 1) return sum(abs(x), axes, keep);
  if (p == 0) return with_zero_gradient(sum(cast(not_equal(x, 0), x.dtype()), axes, keep), x);
  if (number_of(order).is_infinite()) return reduce(p > 0 ? Op::max : Op::min, abs(x), axes, keep, x.dtype());
  // Below order 1 a power's slope at 0 is infinite. As in PyTorch, a zero gets no gradient.
  const Var total = sum(pow(abs(where(equal(x, 0), detach(x), x)), order), axes, keep);
  return where(equal(total, 0), 0, pow(where(equal(total, 0), 1, total), number(1 / p)));
}

inline Var logsumexp(const Var& x, const Ints& axes, bool keep) {
  const Var peak = max(detach(x), axes);
  const Var shift = where(isinf(peak), 0, peak);
  return reshape(log(sum(exp(x - shift), axes)) + shift, reduced_shape(x.shape(), axes, keep));
}

/// The position among `axes`, counted row-major, shaped to broadcast against `x`.
inline Var position_among(const Var& x, const Ints& axes) {
  Ints shape = Ints::filled(x.rank(), 1);
  Lengths lengths(x.lengths().size(), Length::fixed(1));
  for (const i64 axis : axes) {
    shape[axis] = x.shape()[axis];
    if (x.is_bounded()) lengths[axis] = x.length(axis);
  }
  return real_positions(shape, LengthRule::without_fixed(std::move(lengths)));
}

/// Where `x`, of any type, equals its maximum or minimum `extreme`, which any NaN is.
inline Var reaches(const Var& x, const Var& extreme) { return equal(x, extreme) | isnan(x); }

/// The number of positions if none is true.
inline Var first_true(const Var& condition, const Ints& axes, bool keep) {
  const Var positions = position_among(condition, axes);
  return min(where(condition, positions, positions.numel()), axes, keep);
}

inline Var argmax(const Var& x, const Ints& axes, bool keep) {
  return first_true(reaches(x, max(detach(x), axes)), axes, keep);
}
inline Var argmin(const Var& x, const Ints& axes, bool keep) {
  return first_true(reaches(x, min(detach(x), axes)), axes, keep);
}

}  // namespace tinygrad::detail::ops
TINYGRAD_END_COLD

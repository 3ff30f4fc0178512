// Reductions and running totals. Narrow floats are accumulated in float32.
#pragma once

#include <algorithm>

#include "tinygrad/ops/math.hpp"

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

// From here on, float32 or float64 unless said.

inline Var mean(const Var& x, const Ints& axes, bool keep = true) {
  return sum(x, axes, keep) / x.shape().picking(axes).product();
}

/// The sum of squared distances from the mean. Over a batch, which does not stay in cache for a second pass, it comes
/// from plain sums in float64: those have digits enough for the difference to keep all of a float32's. A device
/// without float64 takes the two passes.
inline Var squared_spread(const Var& x, const Ints& axes) {
  constexpr i64 least_for_one_pass = 64;
  const i64 count = x.shape().picking(axes).product();
  const bool has_double = x.value->device != nullptr && x.value->device->has_double;
  if (!has_double || x.dtype() != DType::f32 || !axes.contains(0) || count <= least_for_one_pass)
    return sum(square(x - mean(x, axes)), axes);
  const Var wide = cast(detach(x), DType::f64);
  const Var spread = maximum(sum(square(wide), axes) - square(sum(wide, axes)) / count, 0);
  const auto gradient = [](const Backward& step) {
    return (step.x[0] - mean(step.x[0], Ints(step.attributes))) * (step.dy * 2);
  };
  return with_gradient(cast(spread, DType::f32), {x}, gradient, attributes_of(axes));
}

inline Var variance(const Var& x, const Ints& axes, bool keep, i64 correction) {
  const i64 count = std::max<i64>(x.shape().picking(axes).product() - correction, 0);
  return reshape(squared_spread(x, axes) / count, reduced_shape(x.shape(), axes, keep));
}

inline Var norm(const Var& x, const Ints& axes, bool keep) { return root(sum(square(x), axes, keep)); }

/// Any order: 1, 2 and infinity have their own forms.
inline Var norm(const Var& x, const Ints& axes, bool keep, const Var& order) {
  const double p = number_of(order).real();
  if (p == 2) return norm(x, axes, keep);
  if (p == 1) return sum(abs(x), axes, keep);
  if (p == 0) return with_zero_gradient(sum(cast(not_equal(x, 0), x.dtype()), axes, keep), x);
  if (number_of(order).is_infinite()) return reduce(p > 0 ? Op::max : Op::min, abs(x), axes, keep, x.dtype());
  const Var total = sum(pow(abs(x), order), axes, keep);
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
  for (const i64 axis : axes) shape[axis] = x.shape()[axis];
  return reshape(iota(shape.product()), shape);
}

/// Where `x`, of any type, first equals `extreme`. A NaN counts as a match.
inline Var first_match(const Var& x, const Var& extreme, const Ints& axes, bool keep) {
  const Var positions = position_among(x, axes);
  return min(where(equal(x, extreme) | isnan(x), positions, positions.numel()), axes, keep);
}

inline Var argmax(const Var& x, const Ints& axes, bool keep) {
  return first_match(x, max(detach(x), axes), axes, keep);
}
inline Var argmin(const Var& x, const Ints& axes, bool keep) {
  return first_match(x, min(detach(x), axes), axes, keep);
}

/// `x` has a type that `combiner` accepts.
inline Var scan(Op combiner, const Var& x, i64 axis) {
  return primitive(Op::scan, x.dtype(), x.shape(), {x}, {static_cast<i64>(combiner), axis});
}

/// Any type. A long float sum goes block by block, which keeps it accurate.
inline Var cumsum(const Var& x, i64 axis) {
  constexpr i64 block = 512;
  const Var terms = cast(x, computed_as(total_for(x.dtype())));
  const i64 length = x.shape()[axis];
  if (!is_float(x.dtype()) || length <= 4 * block) return cast(scan(Op::add, terms, axis), total_for(x.dtype()));
  const i64 blocks = ceil_div(length, block);
  const Var padded = slice(terms, axis, 0, blocks * block);
  const Var within = scan(Op::add, reshape(padded, x.shape().with(axis, block).inserting(axis, blocks)), axis + 1);
  const Var before = slice(cumsum(slice(within, axis + 1, block - 1, 1), axis), axis, -1, blocks);
  return cast(slice(reshape(within + before, padded.shape()), axis, 0, length), x.dtype());
}

inline Var cumprod(const Var& x, i64 axis) { return scan(Op::mul, cast(x, computed_as(total_for(x.dtype()))), axis); }
inline Var logcumsumexp(const Var& x, i64 axis) { return scan(Op::logaddexp, x, axis); }

/// Where the running maximum or minimum of any type was last seen.
inline Var running_extreme_position(Op combiner, const Var& x, i64 axis) {
  const Var values = cast(detach(x), x.dtype() == DType::boolean ? DType::i32 : computed_as(x.dtype()));
  return scan(Op::max, where(equal(values, scan(combiner, values, axis)) | isnan(values), coordinate(x, axis), 0),
              axis);
}

/// Any type. Stable; NaN is greater than all else.
inline Var argsort(const Var& x, i64 axis, bool falling) {
  Var keys = cast(detach(x), x.dtype() == DType::boolean ? DType::i32 : computed_as(x.dtype()));
  if (is_float(keys.dtype())) {
    // Flipping the magnitude of negative floats makes their bits rise with them. Adding 0 turns -0 into 0.
    const Var bits = bitcast(keys + 0, integer_of(bytes_of(keys.dtype()), true));
    const Var highest = literal(highest_of(bits.dtype()));
    keys = where(isnan(keys), highest, where(bits < 0, bits ^ highest, bits));
  }
  return primitive(Op::argsort, DType::i32, x.shape(), {falling ? ~keys : keys}, {axis});
}

}  // namespace tinygrad::detail::ops

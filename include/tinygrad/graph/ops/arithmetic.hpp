// Conversions, arithmetic, comparisons and logic, with broadcasting and promotion. Narrow floats are widened for each
// operation and rounded after it.
#pragma once

#include <utility>

#include "tinygrad/graph/ops/views.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {
namespace ops {

inline Number number_of(const Var& weak) { return {weak.dtype(), weak.value->attributes[0]}; }

/// A number of the user's. Outside `jit` it is an input of the kernel, so that changing it compiles nothing.
inline Var number(Number value) { return Var::weak_scalar(Op::number, value); }

TINYGRAD_OUTLINE inline Var cast(const Var& x, DType dtype) {
  const Var source = x.weak ? detach(Var::weak_scalar(x.value->op, number_of(x).as(computed_as(dtype)))) : x;
  return source.dtype() == dtype ? source : primitive(Op::cast, dtype, x.shape(), {source});
}

inline Var bitcast(const Var& x, DType dtype) {
  return x.dtype() == dtype ? detach(x) : primitive(Op::bitcast, dtype, x.shape(), {detach(x)});
}

inline Var full(const Ints& shape, const Var& value, DType dtype) { return expand(cast(value, dtype), shape); }
inline Var zeros(const Ints& shape, DType dtype) { return Var(make_value(Op::constant, dtype, shape, {}, {0})); }
inline Var zeros_like(const Var& x) { return primitive(Op::constant, x.dtype(), x.shape(), {}, {0}, x.lengths()); }
inline Var full_like(const Var& x, const Var& value, DType dtype) { return expand_like(cast(value, dtype), x); }
inline Var literal(Number value) { return Var::weak_scalar(Op::constant, value); }

inline Var iota(i64 count, DType dtype = DType::i32) {
  return Var(make_value(Op::iota, Number(count).fits(dtype) ? dtype : DType::i64, {count}));
}

/// 0, 1, 2, ... for each element along `axis` of `x`.
inline Var positions_along(const Var& x, i64 axis, DType dtype = DType::i32) {
  return with_length(iota(x.shape()[axis], dtype), 0, x.length(axis));
}

/// The same, shaped to broadcast against `x`.
inline Var coordinate(const Var& x, i64 axis) { return along(positions_along(x, axis), axis, x.rank()); }

/// The real extent of `axis`: one of the library's own constants if it is fixed, and else a scalar `int`.
inline Var extent_along(const Var& x, i64 axis) {
  return x.length(axis).varies() ? scalar_of(x.length(axis)) : Var(x.shape()[axis]);
}

inline Promotion promotion_of(const Var& x) { return Promotion::of(x.dtype(), x.rank(), x.weak); }
inline DType result_type(const Var& a, const Var& b) { return promotion_of(a).with(promotion_of(b)).dtype; }

/// Whether `x` is a number that the integer type `type` cannot hold.
inline bool overflows(const Var& x, DType type) { return x.weak && is_integer(type) && !number_of(x).fits(type); }

/// `x`, unless it is a number that would become infinity in the type `type`: then the nearest finite value of that. So
/// a mask of -1e9 does in half what it does in float.
inline Var saturated(const Var& x, DType type) {
  if (!x.weak || !is_float(type) || !exceeds(number_of(x), type)) return x;
  return Var::weak_scalar(x.value->op, number_of(x).real() < 0 ? -largest_float(type) : largest_float(type));
}

/// The type to compute in. It is wider than `result` where a number would not fit.
TINYGRAD_OUTLINE inline DType working_type(DType result, const Var& a, const Var& b) {
  return (overflows(a, result) || overflows(b, result)) && bytes_of(result) < 8 ? DType::i64 : computed_as(result);
}

/// Broadcasts operands that already have the right types.
TINYGRAD_OUTLINE inline Var elementwise(Op op, DType dtype, Vector<Var> operands) {
  Ints shape;
  for (const Var& operand : operands) shape = broadcast_shape(shape, operand.shape());
  const Lengths lengths = broadcast_lengths(operands, shape);
  for (Var& operand : operands) operand = expand(operand, shape, lengths);
  return primitive(op, dtype, shape, std::move(operands));
}

TINYGRAD_OUTLINE inline Var unary(Op op, const Var& x, DType result) {
  return cast(elementwise(op, computed_as(result), {cast(x, computed_as(result))}), result);
}

TINYGRAD_OUTLINE inline Var binary(Op op, const Var& a, const Var& b, DType result) {
  DType working = working_type(result, a, b);
  if (!accepts(op, working)) working = DType::i32;  // Arithmetic on bools.
  return cast(elementwise(op, working, {cast(a, working), cast(b, working)}), result);
}

inline Var binary(Op op, const Var& a, const Var& b) { return binary(op, a, b, result_type(a, b)); }

TINYGRAD_OUTLINE inline Var compare(Op op, const Var& a, const Var& b) {
  const DType common = result_type(a, b);
  if (bytes_of(common) == 8 && a.weak != b.weak && (overflows(a, common) || overflows(b, common))) {
    // No wider type holds both. The number lies beyond every element, so only its sign counts.
    const auto stand_in = [](const Var& x) {
      return x.weak ? Var(number_of(x).real() < 0 ? -1 : 1) : binary(Op::bit_and, cast(x, DType::i32), 0);
    };
    return compare(op, stand_in(a), stand_in(b));
  }
  const DType working = common == DType::boolean ? DType::i32 : working_type(common, a, b);
  const auto operand = [&](const Var& x) {
    const bool rounds = is_narrow_float(common) && !(x.weak && exceeds(number_of(x), common));
    return cast(rounds ? cast(x, common) : x, working);
  };
  return elementwise(op, DType::boolean, {operand(a), operand(b)});
}

inline Var equal(const Var& a, const Var& b) { return compare(Op::equal, a, b); }

TINYGRAD_OUTLINE inline Var where(const Var& condition, const Var& yes, const Var& no) {
  const DType dtype = result_type(yes, no);
  return elementwise(Op::where, dtype, {cast(condition, DType::boolean), cast(yes, dtype), cast(no, dtype)});
}

}  // namespace ops

inline Var operator+(const Var& a, const Var& b) { return ops::binary(Op::add, a, b); }
inline Var operator-(const Var& a, const Var& b) { return ops::binary(Op::sub, a, b); }
inline Var operator*(const Var& a, const Var& b) { return ops::binary(Op::mul, a, b); }
inline Var operator/(const Var& a, const Var& b) {
  return ops::binary(Op::div, a, b, float_for(ops::result_type(a, b)));
}
inline Var operator&(const Var& a, const Var& b) { return ops::binary(Op::bit_and, a, b); }
inline Var operator|(const Var& a, const Var& b) { return ops::binary(Op::bit_or, a, b); }
inline Var operator^(const Var& a, const Var& b) { return ops::binary(Op::bit_xor, a, b); }
inline Var operator<<(const Var& a, const Var& b) { return ops::binary(Op::shl, a, b); }
inline Var operator>>(const Var& a, const Var& b) { return ops::binary(Op::shr, a, b); }
inline Var operator<(const Var& a, const Var& b) { return ops::compare(Op::less, a, b); }
inline Var operator<=(const Var& a, const Var& b) { return ops::compare(Op::less_equal, a, b); }
inline Var operator>(const Var& a, const Var& b) { return b < a; }
inline Var operator>=(const Var& a, const Var& b) { return b <= a; }
inline Var operator-(const Var& x) { return ops::unary(Op::neg, x, ops::promotion_of(x).dtype); }
inline Var operator~(const Var& x) { return ops::unary(Op::bit_not, x, x.dtype()); }

namespace ops {

inline Var add(const Var& a, const Var& b) { return a + b; }
inline Var sub(const Var& a, const Var& b) { return a - b; }
inline Var mul(const Var& a, const Var& b) { return a * b; }
inline Var div(const Var& a, const Var& b) { return a / b; }
inline Var neg(const Var& x) { return -x; }
inline Var bitwise_and(const Var& a, const Var& b) { return a & b; }
inline Var bitwise_or(const Var& a, const Var& b) { return a | b; }
inline Var bitwise_xor(const Var& a, const Var& b) { return a ^ b; }
inline Var bitwise_not(const Var& x) { return ~x; }
inline Var lshift(const Var& a, const Var& b) { return a << b; }
inline Var rshift(const Var& a, const Var& b) { return a >> b; }
inline Var less(const Var& a, const Var& b) { return a < b; }
inline Var less_equal(const Var& a, const Var& b) { return a <= b; }
inline Var greater(const Var& a, const Var& b) { return a > b; }
inline Var greater_equal(const Var& a, const Var& b) { return a >= b; }
inline Var not_equal(const Var& a, const Var& b) { return ~equal(a, b); }
inline Var logical_not(const Var& x) { return ~cast(x, DType::boolean); }
inline Var maximum(const Var& a, const Var& b) { return binary(Op::max, a, b); }
inline Var minimum(const Var& a, const Var& b) { return binary(Op::min, a, b); }
inline Var fmod(const Var& a, const Var& b) { return binary(Op::rem, a, b); }

inline Var masked_fill(const Var& x, const Var& mask, const Var& value) {
  return where(mask, cast(value, x.dtype()), x);
}

/// The gradient passes at the bounds too.
inline Var clamp(const Var& x, const Var& low, const Var& high) {
  const Var raised = where((x < low) | not_equal(low, low), low, x);
  return where((raised > high) | not_equal(high, high), high, raised);
}

/// Whether C's remainder has the wrong sign for Python.
inline Var rounded_up(const Var& remainder, const Var& divisor) {
  return not_equal(remainder, 0) & ((remainder < 0) ^ (divisor < 0));
}

inline Var mod(const Var& a, const Var& b) {
  const DType result = result_type(a, b);
  if (overflows(a, result) && bytes_of(result) < 8) return cast(mod(cast(a, DType::i64), cast(b, DType::i64)), result);
  const Var remainder = fmod(a, b);
  return where(rounded_up(remainder, b), remainder + b, remainder);
}

inline Var floor_div(const Var& a, const Var& b) {
  const DType result = result_type(a, b);
  const DType working = result == DType::boolean ? DType::i32 : working_type(result, a, b);
  const Var x = cast(a, working);
  const Var y = cast(b, working);
  const Var remainder = fmod(x, y);
  const Var excess = cast(rounded_up(remainder, y), working);
  if (!is_float(result)) return cast(binary(Op::div, x, y) - excess, result);
  return cast(unary(Op::round, where(equal(y, 0), x / y, (x - remainder) / y - excess), working), result);
}

/// `pairs` holds the padding before and after each axis, last axis first.
inline Var pad(const Var& x, const Ints& pairs, const Var& value = {}) {
  const auto padded = [&](Var y) {
    for (int i = 0; i < pairs.size(); i += 2) {
      const int axis = x.rank() - 1 - i / 2;
      y = slice(y, axis, -pairs[i], y.shape()[axis] + pairs[i] + pairs[i + 1]);
    }
    return y;
  };
  return value ? where(padded(full(x.shape(), true, DType::boolean)), padded(x), cast(value, x.dtype())) : padded(x);
}

/// `x` with each bounded axis at its bound, and `value` beyond the lengths.
inline Var padded(const Var& x, const Var& value) {
  return where(padded(full_like(x, true, DType::boolean)), padded(x), cast(value, x.dtype()));
}

/// How many real elements lie along `axes`: one of the library's own constants if they are fixed.
inline Var count_over(const Var& x, const Ints& axes) {
  i64 fixed = 1;
  Var varying;
  for (const i64 axis : axes) {
    if (!x.length(axis).varies()) {
      fixed *= x.shape()[axis];
      continue;
    }
    const Var length = cast(scalar_of(x.length(axis)), DType::i64);
    varying = varying ? varying * length : length;
  }
  return varying ? varying * fixed : Var(fixed);
}

/// For each element of a tensor of `shape` and `lengths`, its position among the real ones in row-major order.
inline Var real_positions(const Ints& shape, const Lengths& lengths, DType dtype = DType::i32) {
  if (lengths.empty()) return reshape(iota(shape.product(), dtype), shape);
  if (!Number(shape.product()).fits(dtype)) dtype = DType::i64;
  Var positions = zeros({}, dtype);
  for (int axis = 0; axis < shape.size(); ++axis) {
    const Var counting = with_length(iota(shape[axis], dtype), 0, lengths[axis]);
    positions = positions * cast(scalar_of(lengths[axis]), dtype) + along(counting, axis, shape.size());
  }
  return positions;
}

/// Keeps the elements of the last two axes on and below, or else on and above, diagonal number `offset`.
inline Var triangle(const Var& x, i64 offset, bool lower) {
  const Var distance = coordinate(x, x.rank() - 1) - coordinate(x, x.rank() - 2);
  return where(lower ? distance <= offset : distance >= offset, x, zeros({}, x.dtype()));
}

/// The two axes go, and the diagonal becomes the last. The gradient is a mask, where the slice's would divide each
/// index.
inline Var diagonal(const Var& x, i64 row_axis, i64 column_axis, i64 offset) {
  const i64 rows = x.shape()[row_axis];
  const i64 columns = x.shape()[column_axis];
  const Ints others = reduced_shape(row_major(x.rank()), {row_axis, column_axis}, false);
  const Var matrices = permute(x, others + Ints{row_axis, column_axis});
  const Var flat = reshape(detach(matrices), x.shape().picking(others) + Ints{rows * columns});
  const Var elements = slice(flat, others.size(), offset >= 0 ? offset : -offset * columns,
                             diagonal_length(rows, columns, offset), columns + 1);
  const auto onto_diagonal = [](const Backward& step) {
    const Var& whole = step.x[0];
    const int row = whole.rank() - 2;
    const i64 shift = step.attributes[0];
    const Var by_row = unsqueeze(slice(step.dy, row, std::min<i64>(shift, 0), whole.shape()[row]), row + 1);
    return where(equal(coordinate(whole, row + 1) - coordinate(whole, row), shift), by_row, 0);
  };
  return with_gradient(elements, {matrices}, onto_diagonal, {offset});
}

/// The square matrix that has `vector` on diagonal number `offset`, and zeros elsewhere.
inline Var diagonal_matrix(const Var& vector, i64 offset) {
  const i64 side = vector.numel() + std::abs(offset);
  const Var by_column = expand(slice(vector, 0, -std::max<i64>(offset, 0), side), {side, side});
  const auto gradient = [](const Backward& step) { return diagonal(step.dy, 0, 1, step.attributes[0]); };
  return with_gradient(triangle(triangle(detach(by_column), offset, true), offset, false), {vector}, gradient,
                       {offset});
}

}  // namespace ops
}  // namespace tinygrad::detail
TINYGRAD_END_COLD

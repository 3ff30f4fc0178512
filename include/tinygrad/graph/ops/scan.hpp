// Running totals and extremes along one axis.
#pragma once

#include "tinygrad/graph/ops/reduce.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::ops {

/// `x` has a type that `combiner` accepts.
inline Var scan(Op combiner, const Var& x, i64 axis) {
  return primitive(Op::scan, x.dtype(), x.shape(), {x}, {static_cast<i64>(combiner), axis});
}

/// Scans each block of floats, and then the blocks' totals. That gives threads work, and keeps rounding errors from
/// piling up, for which float32 needs shorter blocks.
inline Var scan_by_blocks(Op combiner, const Var& x, i64 axis) {
  const i64 block = x.dtype() == DType::f64 ? 512 : 16;
  const i64 length = x.shape()[axis];
  if (length <= 4 * block) return scan(combiner, x, axis);

  const i64 blocks = ceil_div(length, block);
  const Var whole = padded_along(x, axis, blocks * block);
  const Var within = scan(combiner, reshape(whole, x.shape().with(axis, block).inserting(axis, blocks)), axis + 1);
  const Var totals = scan_by_blocks(combiner, slice(within, axis + 1, block - 1, 1), axis);
  const Var identity = literal(identity_of(combiner, x.dtype()));
  const Var earlier = where(coordinate(totals, axis) > 0, slice(totals, axis, -1, blocks), identity);
  return with_length(slice(reshape(binary(combiner, within, earlier), whole.shape()), axis, 0, length), axis,
                     x.length(axis));
}

/// `totals`, which were worked out from `x` without history, with the gradient of a plain scan.
inline Var as_scan_of(const Var& totals, Op combiner, const Var& x, i64 axis) {
  return with_history(cast(totals, x.dtype()).value, Op::scan, {x}, {static_cast<i64>(combiner), axis});
}

/// Any type. As in PyTorch, float32 runs in float64.
inline Var cumsum(const Var& x, i64 axis) {
  const DType result = total_for(x.dtype());
  const Var terms = cast(x, computed_as(result));
  if (!is_float(result)) return scan(Op::add, terms, axis);
  // Many lines give threads work by themselves, and float64 has digits to spare for float32.
  constexpr i64 many_lines = 32;
  const bool goes_whole = can_widen(terms) && x.numel() >= many_lines * x.shape()[axis];
  const Var totals = (goes_whole ? scan : scan_by_blocks)(Op::add, widened(detach(terms)), axis);
  return cast(as_scan_of(totals, Op::add, terms, axis), result);
}

inline Var logcumsumexp(const Var& x, i64 axis) {
  return as_scan_of(scan_by_blocks(Op::logaddexp, widened(detach(x)), axis), Op::logaddexp, x, axis);
}

/// What rounding has taken from each of the running products of `factors`, as a share of it.
inline Var rounding_of_products(const Var& products, const Var& factors, i64 axis) {
  const Var earlier = where(coordinate(products, axis) > 0, slice(products, axis, -1, products.shape()[axis]), 1);
  const Var lost = elementwise(Op::fma, products.dtype(), {earlier, factors, -products}) / products;
  return cumsum(where(isfinite(lost), lost, 0), axis);
}

/// Any type. Blocks would not help: each product rounds in any order, and a block could overflow after a zero.
inline Var cumprod(const Var& x, i64 axis) {
  const Var factors = cast(x, computed_as(total_for(x.dtype())));
  Var products = scan(Op::mul, widened(detach(factors)), axis);
  if (products.dtype() == DType::f32) products = products * (rounding_of_products(products, detach(factors), axis) + 1);
  return as_scan_of(products, Op::mul, factors, axis);
}

/// Where the running maximum or minimum of any type was last seen.
inline Var running_extreme_position(Op combiner, const Var& x, i64 axis) {
  const Var values = cast(detach(x), x.dtype() == DType::boolean ? DType::i32 : computed_as(x.dtype()));
  return scan(Op::max, where(reaches(values, scan(combiner, values, axis)), coordinate(x, axis), 0), axis);
}

}  // namespace tinygrad::detail::ops
TINYGRAD_END_COLD

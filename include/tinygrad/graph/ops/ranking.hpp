// The order of the elements along an axis: of all of them, or of the first few. Both are stable.
#pragma once

#include <cmath>

#include "tinygrad/graph/ops/gather.hpp"
#include "tinygrad/graph/ops/reduce.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::ops {

/// Integers that rise in the wanted order of `x`, which has any type. NaN is greater than all else.
inline Var sort_keys(const Var& x, bool falling) {
  Var keys = cast(detach(x), x.dtype() == DType::boolean ? DType::i32 : computed_as(x.dtype()));
  if (is_float(keys.dtype())) {
    // Flipping the magnitude of negative floats makes their bits rise with them. Adding 0 turns -0 into 0.
    const Var bits = bitcast(keys + 0, integer_of(bytes_of(keys.dtype()), true));
    const Var highest = literal(highest_of(bits.dtype()));
    keys = where(isnan(keys), highest, where(bits < 0, bits ^ highest, bits));
  }
  return falling ? ~keys : keys;
}

inline Var rising_order(const Var& keys, i64 axis) {
  return primitive(Op::argsort, DType::i32, keys.shape(), {keys}, {axis});
}

inline Var argsort(const Var& x, i64 axis, bool falling) { return rising_order(sort_keys(x, falling), axis); }

/// The first `count` of `rising_order`. Cut into chunks, the axis has them all in the `count` chunks whose least keys
/// come first. So the best 5 of 50,000 take one pass, and then the same search among 500 chunks and among 500 keys.
inline Var positions_of_least(const Var& keys, i64 axis, i64 count) {
  constexpr i64 least_chunk = 4;
  const i64 extent = keys.shape()[axis];
  const auto chunk = static_cast<i64>(std::bit_floor(static_cast<u64>(std::sqrt(extent / std::max<i64>(count, 1)))));
  if (chunk < least_chunk || count == 0 || keys.rank() == Ints::capacity)
    return padded_along(rising_order(keys, axis), axis, count);

  const i64 chunks = ceil_div(extent, chunk);
  Var whole = padded_along(keys, axis, chunks * chunk);
  if (keys.length(axis).varies() || extent % chunk != 0)
    whole = where(coordinate(whole, axis) < extent_along(keys, axis), whole, literal(highest_of(keys.dtype())));
  const Var least = min(reshape(whole, whole.shape().with(axis, chunks).inserting(axis + 1, chunk)), {axis + 1}, false);
  const Var chosen = positions_of_least(least, axis, count);
  // In the order of the axis, so that ties among their keys still go to the earlier.
  const Var starts = unsqueeze(gather(chosen, axis, rising_order(chosen, axis)) * chunk, axis + 1);
  const Var candidates =
      reshape(starts + along(iota(chunk), axis + 1, starts.rank()), whole.shape().with(axis, count * chunk));
  return gather(candidates, axis, positions_of_least(gather(whole, axis, candidates), axis, count));
}

}  // namespace tinygrad::detail::ops
TINYGRAD_END_COLD

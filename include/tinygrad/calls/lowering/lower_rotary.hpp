// The lowering of calls/rotary.hpp.
#pragma once

#include <cmath>
#include <limits>
#include <numbers>

#include "tinygrad/calls/lowering/lowered_call.hpp"
#include "tinygrad/calls/rotary.hpp"
#include "tinygrad/graph/ops/functions.hpp"
#include "tinygrad/graph/ops/gather.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::calls {

inline constexpr double radians_per_turn = 2 * std::numbers::pi;
inline constexpr double whole_turn = 0x1p64;

TINYGRAD_API Var turns_per_position(i64 pairs, double base) {
  if (Number(base).is_nan() || base < 1 || base > std::numeric_limits<double>::max())
    fail("RotaryEmbedding", "the base must be finite and at least 1, got ", base);
  Vector<u64> turns(pairs);
  for (i64 pair = 0; pair < pairs; ++pair) {
    const double radians = std::pow(base, -static_cast<double>(pair) / static_cast<double>(pairs));
    turns[pair] = static_cast<u64>(radians / radians_per_turn * whole_turn);
  }
  // With no device of its own, the table follows the input.
  return from_host(DType::u64, {pairs}, turns.data(), nullptr);
}

TINYGRAD_API Var rotary_embedding::lower(const Call& call) {
  const Var x = call.working();
  const int last = x.rank() - 1;
  Var positions = ops::cast(call[1], DType::i64);
  if (positions.rank() == 0) positions = positions + ops::positions_along(x, last - 1, DType::i64);
  positions = ops::reshape(positions, with_rank(positions.shape() + Ints{1}, x.rank()));

  // Read with a sign, what is left of a turn lies between -pi and pi.
  const Var part_of_turn = ops::bitcast(ops::bitcast(positions, DType::u64) * call[2], DType::i64);
  const Var angles = ops::cast(part_of_turn, x.dtype()) * (radians_per_turn / whole_turn);

  // The pair (a, b) lies along a new axis, and becomes (a, b) cos + (-b, a) sin.
  const int pair_axis = call.has(Key::interleaved) ? last + 1 : last;
  const Var pairs = ops::reshape(x, x.shape().with(last, call[2].numel()).inserting(pair_axis, 2));
  const Var cosines = ops::unsqueeze(ops::function<Op::cos>(angles), pair_axis);
  const Var sines = ops::unsqueeze(ops::function<Op::sin>(angles), pair_axis);
  const Var signed_sines = ops::where(ops::equal(ops::coordinate(pairs, pair_axis), 0), -sines, sines);
  return ops::reshape(pairs * cosines + ops::flip(pairs, {pair_axis}) * signed_sines, x.shape());
}

}  // namespace tinygrad::detail::calls
TINYGRAD_END_COLD

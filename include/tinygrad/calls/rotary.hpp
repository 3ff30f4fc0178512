// The operation of rotary embeddings, which turns each pair of channels by an angle that grows with the position.
#pragma once

#include "tinygrad/calls/recipe.hpp"

namespace tinygrad::detail::calls {

/// How far each of `pairs` pairs turns from one position to the next, as a uint64 in which 2^64 is a whole turn.
/// Multiplying that by a position drops the whole turns exactly, where a float32 angle at position 100,000 would be off
/// in its third decimal. Not every device has float64.
TINYGRAD_API Var turns_per_position(i64 pairs, double base);

/// Operands: the input (..., length, width), either the first position or all of them, and `turns_per_position`.
struct rotary_embedding {
  static constexpr const char* name = "rotary_embedding";
  static constexpr Syntax syntax{
      .optional = {Key::interleaved}, .least_operands = 3, .operands = 3, .rank = 2, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    const Ints rows = call.shape().slice(0, call.rank() - 1);
    // Positions of shape (batch, length) must not pass for (heads, length) where those extents happen to be equal.
    return call.like()
        .needs(is_float(call.dtype()), Problem::needs_floats)
        .needs(call.shape().back() == 2 * call.shape(2).product(), Problem::channels_differ)
        .needs(is_integer(call.dtype(1)), Problem::needs_integers)
        .needs(call.rank(1) <= 1 || call.rank(1) == rows.size(), Problem::wrong_number_of_axes)
        .needs(broadcasts_to(call.shape(1), rows), Problem::shapes_do_not_broadcast);
  }
  TINYGRAD_API static Lowering lower;
};

}  // namespace tinygrad::detail::calls

// The operations of the normalisation layers.
#pragma once

#include "tinygrad/calls/recipe.hpp"

namespace tinygrad::detail::calls {

/// Operands: the input, epsilon, a weight for each channel, and perhaps a bias.
template <int ChannelAxis, int LeastRank>
struct Normalizing {
  static constexpr Syntax syntax{
      .optional = {Key::groups}, .least_operands = 3, .operands = 4, .rank = LeastRank, .eager = true};
  static constexpr i64 channel_axis(const Signature& call) { return ChannelAxis < 0 ? call.rank() - 1 : ChannelAxis; }
  static constexpr Outcome rule(const Signature& call) {
    const Ints channels{call.shape()[channel_axis(call)]};
    Outcome outcome =
        with_fixed(as_floats(call), call, {channel_axis(call)}).needs(call.rank(1) == 0, Problem::needs_one_element);
    for (int i = 2; i < call.operands(); ++i)
      outcome = outcome.needs(call.shape(i) == channels, Problem::channels_differ);
    return outcome;
  }
};

struct layer_norm : Normalizing<-1, 1> {
  static constexpr const char* name = "layer_norm";
  TINYGRAD_API static Lowering lower;
};

struct layer_norm2d : Normalizing<1, 4> {
  static constexpr const char* name = "layer_norm2d";
  static constexpr Outcome rule(const Signature& call) {
    return Normalizing::rule(call).needs(call.rank() == 4, Problem::wrong_number_of_axes);
  }
  TINYGRAD_API static Lowering lower;
};

struct rms_norm : Normalizing<-1, 1> {
  static constexpr const char* name = "rms_norm";
  TINYGRAD_API static Lowering lower;
};

struct group_norm : Normalizing<1, 2> {
  static constexpr const char* name = "group_norm";
  static constexpr Outcome rule(const Signature& call) {
    const i64 count = call.value(Key::groups);
    return Normalizing::rule(call).needs(count > 0 && call.shape(2)[0] % count == 0,
                                         Problem::groups_do_not_divide_channels);
  }
  TINYGRAD_API static Lowering lower;
};

/// Its third operand only says how many channels there are.
struct instance_norm : Normalizing<1, 3> {
  static constexpr const char* name = "instance_norm";
  TINYGRAD_API static Lowering lower;
};

struct batch_norm : Normalizing<1, 2> {
  static constexpr const char* name = "batch_norm";
  TINYGRAD_API static Lowering lower;
};

/// The running mean and variance come last.
struct batch_norm_inference : Normalizing<1, 2> {
  static constexpr const char* name = "batch_norm_inference";
  static constexpr Syntax syntax{.least_operands = 5, .operands = 6, .rank = 2, .eager = true};
  TINYGRAD_API static Lowering lower;
};

}  // namespace tinygrad::detail::calls

// The lowerings of calls/normalizing.hpp.
#pragma once

#include "tinygrad/calls/lowering/lower_bounding.hpp"
#include "tinygrad/calls/lowering/lower_network.hpp"
#include "tinygrad/calls/lowering/lowered_call.hpp"
#include "tinygrad/calls/normalizing.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::calls {

inline Var epsilon_of(const Call& call) { return checked_epsilon("normalisation", call[1]); }

inline Var per_channel(const Call& call, i64 channel_axis, const Var& vector) {
  return ops::along(ops::cast(vector, computed_as(call.result.dtype)), channel_axis, call.rank());
}

inline Var standardized(const Call& call, i64 channel_axis, const Ints& axes) {
  return ops::standardize(call.working(), axes, epsilon_of(call), per_channel(call, channel_axis, call[2]),
                          call[3] ? per_channel(call, channel_axis, call[3]) : Var());
}

inline Var scaled_and_shifted(const Call& call, i64 channel_axis, const Var& x) {
  const Var scaled = x * per_channel(call, channel_axis, call[2]);
  return call[3] ? scaled + per_channel(call, channel_axis, call[3]) : scaled;
}

TINYGRAD_API Var layer_norm::lower(const Call& call) {
  return standardized(call, channel_axis(call), {call.rank() - 1});
}

TINYGRAD_API Var layer_norm2d::lower(const Call& call) { return standardized(call, 1, {1}); }

TINYGRAD_API Var rms_norm::lower(const Call& call) {
  const Var x = call.working();
  return scaled_and_shifted(call, channel_axis(call),
                            x * ops::rsqrt(ops::mean(ops::square(x), {call.rank() - 1}) + epsilon_of(call)));
}

TINYGRAD_API Var group_norm::lower(const Call& call) {
  const i64 count = call.value(Key::groups);
  const Var grouped = ops::reshape(call.working(), call.shape().with(1, call.shape()[1] / count).inserting(1, count));
  return scaled_and_shifted(
      call, channel_axis(call),
      ops::reshape(ops::standardize(grouped, Ints::counting(2, grouped.rank()), epsilon_of(call)), call.shape()));
}

TINYGRAD_API Var instance_norm::lower(const Call& call) {
  return ops::standardize(call.working(), Ints::counting(2, call.rank()), epsilon_of(call));
}

/// Throws unless at least two real elements lie along `axes`.
inline void require_several(const Var& x, const Ints& axes) {
  i64 fixed = 1;
  Lengths varying;
  for (const i64 axis : axes) {
    if (x.length(axis).varies()) varying.push_back(x.length(axis));
    if (!x.length(axis).varies()) fixed *= x.shape()[axis];
  }
  if (fixed == 1 && varying.size() > 1)
    varying = {length_from(ops::count_over(x, axes), x.shape().picking(axes).product())};
  for (const Length& length : varying) require_at_least(length, fixed == 1 ? 2 : 1);
}

TINYGRAD_API Var batch_norm::lower(const Call& call) {
  const Ints others = row_major(call.rank()).erasing(1);
  if (call.shape().picking(others).product() < 2) {
    fail("BatchNorm", "needs more than one value in each channel to take statistics, got shape ", call.shape());
  }
  require_several(call[0], others);
  return standardized(call, channel_axis(call), others);
}

TINYGRAD_API Var batch_norm_inference::lower(const Call& call) {
  const auto spread = [&](int position) { return per_channel(call, channel_axis(call), call[position]); };
  const int last = call.operands() - 1;
  const Var scale = spread(2) * ops::rsqrt(spread(last) + epsilon_of(call));
  const Var scaled = (call.working() - spread(last - 1)) * scale;
  return last == 5 ? scaled + spread(3) : scaled;
}

}  // namespace tinygrad::detail::calls
TINYGRAD_END_COLD

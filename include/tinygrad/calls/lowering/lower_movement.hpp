// The lowerings of calls/movement.hpp.
#pragma once

#include "tinygrad/calls/lowering/lowered_call.hpp"
#include "tinygrad/calls/movement.hpp"
#include "tinygrad/graph/ops/gather.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::calls {

TINYGRAD_API Var Reshaping::lower(const Call& call) { return ops::reshape(call[0], call.result.shape); }

TINYGRAD_API Var expand::lower(const Call& call) { return ops::expand(call[0], call.result.shape); }

TINYGRAD_API Var repeat::lower(const Call& call) {
  const Ints times = call.values(Key::shape);
  Var x = ops::reshape(call[0], with_rank(call.shape(), times.size()));
  for (int i = 0; i < times.size(); ++i) x = ops::repeat(x, i, times[i], false);
  return x;
}

TINYGRAD_API Var repeat_interleave::lower(const Call& call) {
  return ops::repeat(call.has(Key::axis) ? call[0] : ops::flatten(call[0]), call.axis(), call.value(Key::repeats),
                     true);
}

TINYGRAD_API Var permute::lower(const Call& call) { return ops::permute(call[0], call.axes()); }

TINYGRAD_API Var transpose::lower(const Call& call) {
  return ops::transpose(call[0], call.axes({-2, -1})[0], call.axes({-2, -1})[1]);
}

TINYGRAD_API Var flip::lower(const Call& call) { return ops::flip(call[0], call.axes()); }

TINYGRAD_API Var roll::lower(const Call& call) {
  return ops::reshape(ops::roll(call.has(Key::axis) ? call[0] : ops::flatten(call[0]), call.axis(), call[1]),
                      call.shape());
}

TINYGRAD_API Var tril::lower(const Call& call) { return ops::triangle(call[0], call.value(Key::diagonal), true); }

TINYGRAD_API Var triu::lower(const Call& call) { return ops::triangle(call[0], call.value(Key::diagonal), false); }

TINYGRAD_API Var diagonal::lower(const Call& call) {
  return ops::diagonal(call[0], call.axes({0, 1})[0], call.axes({0, 1})[1], call.value(Key::diagonal));
}

TINYGRAD_API Var diag::lower(const Call& call) {
  return call.rank() > 1 ? diagonal::lower(call) : ops::diagonal_matrix(call[0], call.value(Key::diagonal));
}

TINYGRAD_API Var unfold::lower(const Call& call) {
  return ops::unfold(call[0], call.axis(), call.value(Key::length), call.value(Key::stride, 1));
}

TINYGRAD_API Var pad::lower(const Call& call) {
  constexpr ops::Border borders[] = {ops::Border::reflect, ops::Border::replicate, ops::Border::circular};
  const Ints pairs = call.values(Key::padding);
  if (call.has(Key::border)) return ops::pad_from_inside(call[0], pairs, borders[call.value(Key::border)]);
  return ops::pad(call[0], pairs, call[1] ? stored_as("pad", call[1], call.dtype()) : Var());
}

TINYGRAD_API Var contiguous::lower(const Call& call) {
  return ops::contiguous(call[0], call.has(Key::channels_last) ? channels_last_order(call.rank()) : Ints{});
}

TINYGRAD_API Var contiguous_backward::lower(const Call& call) { return ops::contiguous_backward(call[0]); }

}  // namespace tinygrad::detail::calls
TINYGRAD_END_COLD

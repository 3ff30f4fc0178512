// The lowerings of calls/joining.hpp.
#pragma once

#include "tinygrad/calls/joining.hpp"
#include "tinygrad/calls/lowering/lowered_call.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::calls {

TINYGRAD_API Var cat::lower(const Call& call) {
  Vector<Var> pieces = call.x;
  for (Var& each : pieces) each = ops::cast(each, call.result.dtype);
  return ops::cat(pieces, call.axis());
}

TINYGRAD_API Var stack::lower(const Call& call) {
  Vector<Var> pieces = call.x;
  for (Var& each : pieces) each = ops::unsqueeze(ops::cast(each, call.result.dtype), call.axis(0, 1));
  return ops::cat(pieces, call.axis(0, 1));
}

TINYGRAD_API Var grid_coordinate::lower(const Call& call) {
  return ops::expand(ops::along(call[0], grid_axis(call), call.result.shape.size()), call.result.shape);
}

}  // namespace tinygrad::detail::calls
TINYGRAD_END_COLD

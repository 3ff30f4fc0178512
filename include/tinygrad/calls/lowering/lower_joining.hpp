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
  const i64 along = call.axis(0, 1);
  Vector<Var> pieces = call.x;
  for (Var& each : pieces) each = ops::unsqueeze(ops::cast(each, call.result.dtype), along);
  return ops::cat(pieces, along);
}

TINYGRAD_API Var lower_array(const Recipe& recipe, Span<const Var> pieces) {
  Vector<Argument> arguments(pieces.size(), recipe.signature.operand(0));
  arguments.push_back(recipe.signature.find(Key::axis));
  Vector<Var> values(pieces);
  values.push_back({});
  return lower_call({recipe.name, {arguments.begin(), arguments.end()}, recipe.outcome, recipe.lower},
                    thread_context().no_grad, values);
}

TINYGRAD_API Var grid_coordinate::lower(const Call& call) {
  return ops::expand(ops::along(call[0], grid_axis(call), call.result.shape.size()), call.result.shape);
}

}  // namespace tinygrad::detail::calls
TINYGRAD_END_COLD

// The lowerings of calls/rearrange.hpp.
#pragma once

#include "tinygrad/calls/lowering/lowered_call.hpp"
#include "tinygrad/calls/rearrange.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::calls {

TINYGRAD_API Var rearrange::lower(const Call& call) {
  const Rearrangement steps(call);
  return ops::reshape(ops::permute(ops::reshape(call[0], steps.extents), steps.order), call.result.shape);
}

}  // namespace tinygrad::detail::calls
TINYGRAD_END_COLD

// The lowerings of calls/einsum.hpp.
#pragma once

#include "tinygrad/calls/einsum.hpp"
#include "tinygrad/calls/lowering/lowered_call.hpp"
#include "tinygrad/graph/ops/contract.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::calls {

TINYGRAD_API Var einsum::lower(const Call& call) {
  const Formula formula(call);
  Vector<ops::Labelled> operands;
  operands.reserve(call.x.size());
  for (int i = 0; i < call.operands(); ++i) operands.push_back({call.working(i), formula.operand_labels(i)});
  return ops::einsum(operands, formula.result_labels());
}

}  // namespace tinygrad::detail::calls
TINYGRAD_END_COLD

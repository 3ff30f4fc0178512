// The lowerings of calls/reductions.hpp.
#pragma once

#include "tinygrad/calls/lowering/lowered_call.hpp"
#include "tinygrad/calls/reductions.hpp"
#include "tinygrad/graph/ops/gather.hpp"
#include "tinygrad/graph/ops/neural.hpp"
#include "tinygrad/graph/ops/ranking.hpp"
#include "tinygrad/graph/ops/scan.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::calls {

TINYGRAD_API Var sum::lower(const Call& call) { return ops::sum(call[0], call.axes(), call.has(Key::keepdim)); }

TINYGRAD_API Var prod::lower(const Call& call) { return ops::prod(call[0], call.axes(), call.has(Key::keepdim)); }

TINYGRAD_API Var mean::lower(const Call& call) {
  return ops::mean(call.working(), call.axes(), call.has(Key::keepdim));
}

TINYGRAD_API Var logsumexp::lower(const Call& call) {
  return ops::logsumexp(call.working(), call.axes(), call.has(Key::keepdim));
}

TINYGRAD_API Var any::lower(const Call& call) { return ops::any(call[0], call.axes(), call.has(Key::keepdim)); }

TINYGRAD_API Var all::lower(const Call& call) { return ops::all(call[0], call.axes(), call.has(Key::keepdim)); }

/// No elements have no extreme.
inline Var extreme(const Call& call, decltype(&ops::max) find) {
  for (const i64 axis : call.axes()) require_at_least(call[0].length(axis), 1);
  return find(call[0], call.axes(), call.has(Key::keepdim));
}

TINYGRAD_API Var max::lower(const Call& call) { return extreme(call, ops::max); }

TINYGRAD_API Var min::lower(const Call& call) { return extreme(call, ops::min); }

TINYGRAD_API Var argmax::lower(const Call& call) { return extreme(call, ops::argmax); }

TINYGRAD_API Var argmin::lower(const Call& call) { return extreme(call, ops::argmin); }

TINYGRAD_API Var var::lower(const Call& call) {
  return ops::variance(call.working(), call.axes(), call.has(Key::keepdim), call.value(Key::correction, 1));
}

TINYGRAD_API Var standard_deviation::lower(const Call& call) { return ops::root(var::lower(call)); }

TINYGRAD_API Var mean_beside_variance::lower(const Call& call) { return mean::lower(call); }

TINYGRAD_API Var norm::lower(const Call& call) {
  return ops::norm(call.working(), call.axes(), call.has(Key::keepdim), call[1] ? call[1] : 2);
}

TINYGRAD_API Var normalize::lower(const Call& call) {
  const Var x = call.working();
  return x / ops::maximum(ops::norm(x, call.axes({1}), true, call[1] ? call[1] : 2), call[2] ? call[2] : 1e-12);
}

TINYGRAD_API Var softmax::lower(const Call& call) { return ops::softmax(call.working(), call.axis(-1)); }

TINYGRAD_API Var softmin::lower(const Call& call) { return ops::softmax(-call.working(), call.axis(-1)); }

TINYGRAD_API Var log_softmax::lower(const Call& call) { return ops::log_softmax(call.working(), call.axis(-1)); }

TINYGRAD_API Var cumsum::lower(const Call& call) { return ops::cumsum(call[0], call.axis()); }

TINYGRAD_API Var cumprod::lower(const Call& call) { return ops::cumprod(call[0], call.axis()); }

TINYGRAD_API Var logcumsumexp::lower(const Call& call) { return ops::logcumsumexp(call.working(), call.axis()); }

TINYGRAD_API Var cummax::lower(const Call& call) {
  return ops::running_extreme_position(Op::max, call[0], call.axis());
}

TINYGRAD_API Var cummin::lower(const Call& call) {
  return ops::running_extreme_position(Op::min, call[0], call.axis());
}

TINYGRAD_API Var sort::lower(const Call& call) {
  return ops::argsort(call[0], call.axis(-1), call.has(Key::descending));
}

TINYGRAD_API Var topk::lower(const Call& call) {
  require_at_least(call[0].length(call.axis(-1)), call.value(Key::top));
  return ops::positions_of_least(ops::sort_keys(call[0], true), call.axis(-1), call.value(Key::top));
}

}  // namespace tinygrad::detail::calls
TINYGRAD_END_COLD

// The lowerings of calls/windows.hpp.
#pragma once

#include "tinygrad/calls/lowering/lowered_call.hpp"
#include "tinygrad/calls/windows.hpp"
#include "tinygrad/graph/ops/convolution.hpp"
#include "tinygrad/graph/ops/gather.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::calls {

/// The rule has already reported what is wrong with it.
template <class Operation>
ops::Sliding window_of(const Call& call) {
  Outcome unused;
  return Operation::sliding(call, unused);
}

inline Var convolved(const Call& call, decltype(&ops::conv) convolve) {
  const Var sums =
      convolve(call[0], call[1], window_of<Convolving>(call), call.value(Key::groups, 1), call.result.shape);
  return call[2] ? sums + ops::along(call.working(2), 1, call.rank()) : sums;
}

inline Var resize(const Call& call, Var x, Var (*resize_axis)(const Var&, i64, i64)) {
  for (int i = call.rank() - call.values(Key::shape).size(); i < call.rank(); ++i)
    x = resize_axis(x, i, call.result.shape[i]);
  return x;
}

TINYGRAD_API Var conv2d::lower(const Call& call) { return convolved(call, ops::conv); }

TINYGRAD_API Var conv_transpose2d::lower(const Call& call) { return convolved(call, ops::conv_transpose); }

TINYGRAD_API Var max_pool1d::lower(const Call& call) {
  return ops::max_pool(call[0], window_of<max_pool1d>(call), call.result.shape);
}

TINYGRAD_API Var max_pool2d::lower(const Call& call) {
  return ops::max_pool(call[0], window_of<max_pool2d>(call), call.result.shape);
}

TINYGRAD_API Var avg_pool1d::lower(const Call& call) {
  return ops::avg_pool(call.working(), window_of<avg_pool1d>(call), call.result.shape);
}

TINYGRAD_API Var avg_pool2d::lower(const Call& call) {
  return ops::avg_pool(call.working(), window_of<avg_pool2d>(call), call.result.shape);
}

TINYGRAD_API Var interpolate::lower(const Call& call) {
  return blends(call) ? resize(call, call.working(), ops::resize_linear) : resize(call, call[0], ops::resize_nearest);
}

TINYGRAD_API Var adaptive_avg_pool2d::lower(const Call& call) {
  return resize(call, call.working(), ops::adaptive_average);
}

}  // namespace tinygrad::detail::calls
TINYGRAD_END_COLD

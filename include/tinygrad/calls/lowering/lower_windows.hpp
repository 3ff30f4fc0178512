// The lowerings of calls/windows.hpp.
#pragma once

#include <algorithm>

#include "tinygrad/calls/lowering/lowered_call.hpp"
#include "tinygrad/calls/windows.hpp"
#include "tinygrad/graph/ops/convolution.hpp"
#include "tinygrad/graph/ops/gather.hpp"
#include "tinygrad/graph/ops/resampling.hpp"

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

/// Linear unless the call says otherwise.
inline ops::Interpolation interpolation_of(const Call& call) {
  using ops::Interpolation;
  constexpr Interpolation by_tag[] = {Interpolation::nearest, Interpolation::linear, Interpolation::cubic};
  return by_tag[call.value(Key::interpolation, tag::linear)];
}

/// Where the `size` elements of a resized axis lie among the `extent` old ones. Only the division rounds.
inline Var resized_places(i64 extent, i64 size, bool aligns_corners, DType dtype) {
  const Var positions = ops::iota(size, DType::i64);
  if (aligns_corners) return ops::cast(positions * (extent - 1), dtype) / std::max<i64>(size - 1, 1);
  return ops::cast((positions * 2 + 1) * extent - size, dtype) / (2 * size);
}

/// The axes that change. Inner axes cost the most for each element, so they are resized while the tensor is smallest.
inline Ints resizing_order(const Ints& from, const Ints& to) {
  Ints shrinking;
  Ints growing;
  for (int axis = 0; axis < from.size(); ++axis) {
    if (to[axis] < from[axis]) shrinking.push_back(axis);
    if (to[axis] > from[axis]) growing = growing.inserting(0, axis);
  }
  return shrinking + growing;
}

TINYGRAD_API Var conv2d::lower(const Call& call) { return convolved(call, ops::conv); }

TINYGRAD_API Var conv_transpose2d::lower(const Call& call) { return convolved(call, ops::conv_transpose); }

TINYGRAD_API Var max_pool1d::lower(const Call& call) {
  return ops::max_pool(call[0], window_of<max_pool1d>(call), call.result.shape);
}

TINYGRAD_API Var max_pool2d::lower(const Call& call) {
  return ops::max_pool(call[0], window_of<max_pool2d>(call), call.result.shape);
}

TINYGRAD_API Var max_pool2d_with_indices::lower(const Call& call) {
  return ops::max_pool_positions(call[0], window_of<max_pool2d>(call), call.result.shape);
}

TINYGRAD_API Var avg_pool1d::lower(const Call& call) {
  return ops::avg_pool(call.working(), window_of<avg_pool1d>(call), call.result.shape);
}

TINYGRAD_API Var avg_pool2d::lower(const Call& call) {
  return ops::avg_pool(call.working(), window_of<avg_pool2d>(call), call.result.shape);
}

TINYGRAD_API Var interpolate::lower(const Call& call) {
  if (!blends(call)) return resize(call, call[0], ops::resize_nearest);
  const ops::Filter filter{.interpolation = interpolation_of(call)};
  const bool aligns_corners = call.has(Key::align_corners);
  if (filter.interpolation == ops::Interpolation::linear && !aligns_corners)
    return resize(call, call.working(), ops::resize_linear);
  Var x = call.working();
  for (const i64 axis : resizing_order(x.shape(), call.result.shape)) {
    const i64 extent = x.shape()[axis];
    const i64 size = call.result.shape[axis];
    x = ops::resampled(x, axis, resized_places(extent, size, aligns_corners, x.dtype()), filter);
  }
  return x;
}

TINYGRAD_API Var adaptive_avg_pool2d::lower(const Call& call) {
  return resize(call, call.working(), ops::adaptive_average);
}

TINYGRAD_API Var max_unpool2d::lower(const Call& call) {
  const Ints image = call.values(Key::shape);
  check_indices(name, call[1], 0, image.product());
  return ops::unpool(call[0], call[1], image);
}

TINYGRAD_API Var grid_sample::lower(const Call& call) {
  ops::Sampling sampling{.interpolation = interpolation_of(call), .aligns_corners = call.has(Key::align_corners)};
  if (call.has(Key::border))
    sampling.outside = call.value(Key::border) == tag::mirrored ? ops::Outside::reflection : ops::Outside::border;
  return ops::grid_sample(call.working(0), call.working(1), sampling);
}

}  // namespace tinygrad::detail::calls
TINYGRAD_END_COLD

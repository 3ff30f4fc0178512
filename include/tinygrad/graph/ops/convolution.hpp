// Convolution and pooling over the last one to three axes.
#pragma once

#include <utility>

#include "tinygrad/graph/ops/conventions.hpp"
#include "tinygrad/graph/ops/gather.hpp"
#include "tinygrad/graph/ops/overlap_add.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::ops {

/// The three tensors of a convolution, in the order image, filter, result.
TINYGRAD_OUTLINE inline Contraction convolution(const Ints& filter, const Ints& result, const Sliding& sliding,
                                                i64 groups) {
  enum Loop : i64 { batch, group, out_channel, in_channel, first_position };
  const i64 outputs = filter[0] / groups;
  const Subscript output_channel{group, outputs, out_channel};
  Contraction contraction{Ints{result[0], groups, outputs, filter[1]} + result.slice(2) + sliding.taps, {}};
  auto& [of_image, of_filter, of_result] = contraction.subscripts;
  of_image = {{batch}, {group, filter[1], in_channel}};
  of_filter = {output_channel, {in_channel}};
  of_result = {{batch}, output_channel};
  for (int axis = 0; axis < sliding.rank(); ++axis) {
    const i64 position = first_position + axis;
    const i64 tap = position + sliding.rank();
    of_image.push_back({position, sliding.steps[axis], tap, sliding.dilations[axis], -sliding.before[axis], 1});
    of_filter.push_back({tap});
    of_result.push_back({position});
  }
  return contraction;
}

/// The input gradient of `conv`.
inline Var conv_transpose(const Var& x, const Var& filter, const Sliding& sliding, i64 groups, const Ints& shape) {
  Contraction contraction = convolution(filter.shape(), x.shape(), sliding, groups);
  std::swap(contraction.subscripts[0], contraction.subscripts[Contraction::result]);
  return contract_or_fold(x, filter, contraction, shape);
}

/// With steps of 1 it is the transposed convolution with the flipped filter, which has a way for few channels.
inline Var conv(const Var& x, const Var& filter, const Sliding& sliding, i64 groups, const Ints& shape) {
  Var direct = contract(x, filter, convolution(filter.shape(), shape, sliding, groups), shape);
  const bool slides_by_one = sliding.steps.product() == 1 && sliding.taps.product() > 1;
  if (groups > 1 || !slides_by_one || !narrows(x.shape()[1], shape[1])) return direct;
  Sliding backward = sliding;
  for (int axis = 0; axis < sliding.rank(); ++axis)
    backward.before[axis] = sliding.reach(axis) - 1 - sliding.before[axis];
  const Var flipped = flip(transpose(detach(filter), 0, 1), Ints::counting(2, filter.rank()));
  return in_place_of(direct, conv_transpose(detach(x), flipped, backward, 1, shape));
}

/// The windows of a pooling whose result has `shape`, along new last axes. Padding reads 0.
inline Var pool_windows(const Var& x, const Sliding& sliding, const Ints& shape) {
  Vector<Window> windows = whole_axes(x.rank() - sliding.rank());
  for (int axis = 0; axis < sliding.rank(); ++axis) {
    windows.push_back({-sliding.before[axis], sliding.steps[axis], sliding.taps[axis], sliding.dilations[axis]});
  }
  return window(x, windows, shape);
}

/// Which taps of the windows of a pooling are not padding.
inline Var taps_inside(const Var& x, const Sliding& sliding, const Ints& shape) {
  return pool_windows(full(x.shape(), true, DType::boolean), sliding, shape);
}

/// The windows with padding that no element is less than.
inline Var max_pool_windows(const Var& x, const Var& inside, const Sliding& sliding, const Ints& shape) {
  return where(inside, pool_windows(x, sliding, shape), cast(literal(lowest_of(x.dtype())), x.dtype()));
}

/// The gradient goes to the first of equal elements, and never to the padding.
inline Var max_pool(const Var& x, const Sliding& sliding, const Ints& shape) {
  const Ints taps = Ints::counting(x.rank(), x.rank() + sliding.rank());
  const Var inside = taps_inside(x, sliding, shape);
  const Var windows = max_pool_windows(x, inside, sliding, shape);
  const auto to_winner = [](const Backward& step) {
    const Ints axes(step.attributes);
    const Var positions = position_among(step.x[0], axes);
    const DType small = positions.numel() < 256 ? DType::u8 : DType::i32;
    const Var winner = contiguous(cast(first_true(reaches(step.x[0], step.y) & step.x[1], axes, true), small));
    return where(equal(winner, positions), step.dy, 0);
  };
  return reshape(with_gradient(max(detach(windows), taps), {windows, inside}, to_winner, attributes_of(taps)), shape);
}

/// The position of each winner of `max_pool` in its own image, counted row-major over the pooled axes. A window that
/// has only padding gives the size of the image.
inline Var max_pool_positions(const Var& x, const Sliding& sliding, const Ints& shape) {
  const Ints taps = Ints::counting(x.rank(), x.rank() + sliding.rank());
  const Var inside = taps_inside(x, sliding, shape);
  const Var windows = max_pool_windows(detach(x), inside, sliding, shape);
  const Ints image = x.shape().slice(x.rank() - sliding.rank());
  const Var positions = pool_windows(real_positions(image, {}), sliding, shape.slice(x.rank() - sliding.rank()));
  return min(where(reaches(windows, max(windows, taps)) & inside, positions, image.product()), taps, false);
}

/// Padding counts toward the average; what a partial window has beyond it does not.
inline Var avg_pool(const Var& x, const Sliding& sliding, const Ints& shape) {
  const Var totals = sum(pool_windows(x, sliding, shape), Ints::counting(x.rank(), x.rank() + sliding.rank()), false);
  Var count = cast(1, DType::i32);
  for (int i = 0; i < sliding.rank(); ++i) {
    const int axis = x.rank() - sliding.rank() + i;
    const i64 padded = x.shape()[axis] + sliding.before[i] + sliding.after[i];
    const bool all_whole = sliding.positions(i, x.shape()[axis]) == shape[axis];
    count = count * (all_whole ? Var(sliding.taps[i])
                               : minimum(padded - coordinate(totals, axis) * sliding.steps[i], sliding.taps[i]));
  }
  return totals / count;
}

}  // namespace tinygrad::detail::ops
TINYGRAD_END_COLD

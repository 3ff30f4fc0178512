// Overlap-add, which undoes a window, and the transposed convolutions that are quickest by way of it.
#pragma once

#include "tinygrad/graph/ops/contract.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::ops {

/// Adds each element of `windows` to the element of a tensor of `shape` that it was read from.
inline Var fold(const Var& windows, const Attributes& attributes, const Ints& shape) {
  Ints with_overlaps = shape;
  for (const Window& axis : decode_windows(attributes)) {
    if (axis.taps > 0) with_overlaps.push_back(axis.overlap());
  }
  const Var terms = primitive(Op::fold, windows.dtype(), with_overlaps, {detach(windows)}, attributes);
  const Ints overlaps = Ints::counting(shape.size(), with_overlaps.size());
  return with_history((overlaps.empty() ? terms : sum(terms, overlaps, false)).value, Op::fold, {windows}, attributes);
}

/// A transposed convolution as a plain product that gives each position's window, and then a `fold` of those.
inline Var folded_product(const Var& a, const Var& b, Contraction contraction, const Ints& shape) {
  const Vector<Subscript> wanted = contraction.subscripts[Contraction::result];
  Vector<Window> windows(wanted.size());
  Vector<Subscript> subscripts = wanted;
  Ints extents = shape;
  Ints covered = shape;  // In whole steps from the first tap on, so that the fold's kernel divides no index.
  Ints positions;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const Subscript& sliding = wanted[axis];
    if (sliding.slides == 0) continue;
    const Window& window = windows[axis] = {0, sliding.step, contraction.loops[sliding.minor], sliding.dilation};
    subscripts[axis] = {sliding.major};
    subscripts.push_back({sliding.minor});
    extents[axis] = contraction.loops[sliding.major];
    extents.push_back(window.taps);
    covered[axis] = round_up((extents[axis] - 1) * window.step + (window.taps - 1) * window.dilation + 1, window.step);
    positions.push_back(axis);
  }
  // The product's columns are the channels and the taps, so those lie together.
  const Ints order = Ints{0} + positions + Ints{1} + Ints::counting(shape.size(), extents.size());
  Ints inverse = order;
  contraction.subscripts[Contraction::result].clear();
  for (int place = 0; place < order.size(); ++place) {
    contraction.subscripts[Contraction::result].push_back(subscripts[order[place]]);
    inverse[order[place]] = place;
  }
  const Var products = permute(contract(a, b, contraction, extents.picking(order)), inverse);
  Var result = contiguous(fold(products, encode(windows), covered), row_major(shape.size()));
  for (const i64 axis : positions) result = slice(result, axis, -wanted[axis].offset, shape[axis]);
  return result;
}

/// The value of `quicker`, with the gradient of the contraction `direct`, which it equals.
inline Var in_place_of(const Var& direct, const Var& quicker) {
  if (!direct.history) return quicker;
  return with_history(quicker.value, Op::contract, direct.history->inputs, direct.history->attributes);
}

/// Whether a convolution has so few channels in its result that a kernel with those as columns would waste most of each
/// vector, and sums over enough to pay for a second pass.
constexpr bool narrows(i64 summed_channels, i64 result_channels) {
  return summed_channels >= 16 && result_channels < 8;
}

/// `contract`, for a result that may be an image under a sliding window. The compiler would give each phase of its
/// strides a kernel, which is slow if they are many.
inline Var contract_or_fold(const Var& a, const Var& b, const Contraction& contraction, const Ints& shape) {
  constexpr i64 most_phases = 16;
  i64 phases = 1;
  i64 taps = 1;
  for (const Subscript& subscript : contraction.subscripts[Contraction::result]) {
    if (subscript.slides == 0) continue;
    phases *= subscript.step;
    taps *= contraction.loops[subscript.minor];
  }
  Var direct = contract(a, b, contraction, shape);
  const bool folds = phases > most_phases || (taps > 1 && narrows(a.shape()[1], shape[1]));
  if (!folds || a.numel() == 0 || b.numel() == 0 || direct.numel() == 0) return direct;
  return in_place_of(direct, folded_product(detach(a), detach(b), contraction, shape));
}

}  // namespace tinygrad::detail::ops
TINYGRAD_END_COLD

// Fills up the few channels of a network's input, where matrix units would otherwise be fed two bytes at a time.
#pragma once

#include <utility>

#include "tinygrad/compiler/schedule/layout.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// `x` with zeros after its elements along `axis`, or with only the first of them. A narrow float stays narrow.
inline Node with_extent(Node x, int axis, i64 extent) {
  const Ints shape = x->shape.with(axis, extent);
  const bool is_widened = x->op == Op::cast && is_narrow_float(x[0].dtype());
  if (is_widened)
    return x.graph().make(Op::cast, x->type, {with_extent(x[0], axis, extent)}, {}, shape, x->region, x->lengths);
  return x.graph().make(Op::window, x->type, {x}, encode(Vector<Window>(shape.size())), shape, x->region, x->lengths);
}

/// The loop over the channels of an image that has too few for a vector, if they form no groups. Else `none`.
inline i64 loop_of_few_channels(Node node, const Contraction& contraction) {
  for (int i = 0; i < 2; ++i) {
    const Vector<Subscript>& image = contraction.subscripts[i];
    if (image.size() < 3 || !names_window_loop(contraction, image.back(), &Subscript::major)) continue;
    const i64 channels = node[i]->shape[1];
    const bool is_whole = image[1].minor != Subscript::none && contraction.loops[image[1].major] == 1;
    if (channels > 1 && channels < few_channels && is_whole) return image[1].minor;
  }
  return Subscript::none;
}

/// `node`, or for such a convolution of narrow floats the same over eight channels, of which the new ones are zeros.
inline Node with_channels_filled_up(Node node, const Target& target) {
  const auto is_narrow = [](Node x) { return x->op == Op::cast && is_narrow_float(x[0].dtype()); };
  if (node->op != Op::contract || target.matrix_units != MatrixUnits::mma_sync || !all_of(node->operands, is_narrow))
    return node;
  Contraction contraction = decode_contraction(node->attributes);
  const i64 loop = loop_of_few_channels(node, contraction);
  if (loop == Subscript::none) return node;

  const i64 channels = std::exchange(contraction.loops[loop], few_channels);
  const auto axis_in = [&](int role) {
    return position_where(contraction.subscripts[role],
                          [&](const Subscript& each) { return each.major == loop || each.minor == loop; });
  };
  Nodes operands = node->operands;
  for (int i = 0; i < operands.size(); ++i) {
    if (axis_in(i) >= 0) operands[i] = with_extent(operands[i], axis_in(i), few_channels);
  }
  const int axis = axis_in(Contraction::result);
  const Ints shape = axis < 0 ? node->shape : node->shape.with(axis, few_channels);
  const Node wider = with_convolution_layouts(
      node.graph().make(Op::contract, node->type, operands, encode(contraction), shape, node->region, node->lengths),
      target);
  return axis < 0 ? wider : with_extent(wider, axis, channels);
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

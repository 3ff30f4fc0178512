// Chooses the order of each stored tensor's axes in memory. Convolutions ask for channels last; every other tensor
// follows what it is made from, so the choice spreads through a network without copies.
#pragma once

#include "tinygrad/base/target.hpp"
#include "tinygrad/ir/geometry.hpp"
#include "tinygrad/ir/kernel.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// Fewer channels than this do not fill a vector, as in the first layer of an image network.
inline constexpr i64 few_channels = 8;

/// Whether `subscript` names a loop that is the position, or else the tap, of a sliding window.
inline bool names_window_loop(const Contraction& contraction, const Subscript& subscript, i64 Subscript::*part) {
  for (const auto& tensor : contraction.subscripts) {
    for (const Subscript& other : tensor) {
      if (other.slides != 0 && other.*part == subscript.major) return true;
    }
  }
  return false;
}

/// Row-major, except that the axes of a window move outward, so that channels become the vector axis.
inline Ints contraction_order(const Contraction& contraction, const Ints& shape) {
  Ints windows;
  Ints others;
  bool is_filter = false;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const Subscript& subscript = contraction.subscripts[Contraction::result][axis];
    const bool is_tap = names_window_loop(contraction, subscript, &Subscript::minor);
    is_filter = is_filter || is_tap;
    const bool is_position = names_window_loop(contraction, subscript, &Subscript::major);
    Ints& axes = is_tap || is_position ? windows : others;
    axes.push_back(axis);
  }
  if (windows.empty()) return others;
  if (is_filter && shape[1] < few_channels && shape[0] > shape[1]) return windows + Ints{1, 0};
  return channels_last_order(shape.size());
}

constexpr Ints filters_last_order(int rank) { return Ints::counting(2, rank) + Ints{1, 0}; }

/// Whether `subscripts` are those of a filter with one input channel for each of many groups.
inline bool is_depthwise_filter(const Contraction& contraction, const Vector<Subscript>& subscripts) {
  return names_window_loop(contraction, subscripts.back(), &Subscript::minor) &&
         contraction.loops[subscripts[1].major] == 1 && contraction.loops[subscripts[0].major] >= few_channels;
}

inline bool widens_bytes(Node x) { return x->op == Op::cast && x.dtype() == DType::i32 && bytes_of(x[0].dtype()) == 1; }

/// `x` stored in `order`. Bytes and narrow floats stay narrow.
inline Node in_order(Node x, const Ints& order) {
  if (widens_bytes(x) || (x->op == Op::cast && is_narrow_float(x[0].dtype())))
    return remade(x, Op::cast, {in_order(x[0], order)});
  return remade(x, Op::contiguous, {x}, {order.begin(), order.end()});
}

/// A copy of `image` with its padding written out; `subscripts` then need none.
inline Node padded_image(Node image, const Ints& loops, Vector<Subscript>& subscripts) {
  if (widens_bytes(image)) {
    const Node bytes = padded_image(image[0], loops, subscripts);
    return image.graph().make(Op::cast, image->type, {bytes}, {}, bytes->shape, image->region, image->lengths);
  }
  Ints shape = image->shape;
  Vector<Window> windows(subscripts.size());
  for (int axis = 0; axis < shape.size(); ++axis) {
    Subscript& subscript = subscripts[axis];
    if (subscript.slides == 0) continue;
    const i64 span =
        (loops[subscript.major] - 1) * subscript.step + (loops[subscript.minor] - 1) * subscript.dilation + 1;
    if (subscript.offset >= 0 && subscript.offset + span <= shape[axis]) continue;
    shape[axis] = span;
    windows[axis].start = std::exchange(subscript.offset, 0);
  }
  if (shape == image->shape && encode(windows) == encode(Vector<Window>(windows.size()))) return image;
  const Node padded =
      image.graph().make(Op::window, image->type, {image}, encode(windows), shape, image->region, image->lengths);
  return remade(padded, Op::contiguous, {padded});
}

/// Tiles read an image in place if the padding mask is constant along its last axis. So images are asked for with
/// channels last, which costs nothing where they already are, or are padded in memory if they have too few channels.
/// A GPU packs nothing, so it wants the channels of filters last too.
inline Node with_convolution_layouts(Node node, const Target& target) {
  if (node->op != Op::contract) return node;
  Contraction contraction = decode_contraction(node->attributes);
  Nodes operands = node->operands;
  for (int i = 0; i < operands.size(); ++i) {
    Node& image = operands[i];
    Vector<Subscript>& subscripts = contraction.subscripts[i];
    if (subscripts.empty()) continue;
    const int rank = image->shape.size();
    if (is_depthwise_filter(contraction, subscripts)) {
      image = in_order(image, filters_last_order(rank));
    } else if (target.is_gpu() && names_window_loop(contraction, subscripts.back(), &Subscript::minor) &&
               image->shape[1] >= few_channels) {
      image = in_order(image, channels_last_order(rank));
    }
    if (!names_window_loop(contraction, subscripts.back(), &Subscript::major)) continue;
    image = image->shape[1] < few_channels ? padded_image(image, contraction.loops, subscripts)
                                           : in_order(image, channels_last_order(rank));
  }
  return remade(node, Op::contract, operands, encode(contraction));
}

/// The order in which `value` reads its leading operand. `coordinates` holds an axis, or 0, for each tensor axis.
inline Ints following_order(Node value, const Nodes& coordinates) {
  Nodes axes = coordinates;
  axes.erase_if(is_constant);
  if (const Node leader = leading_load(find_in(value, Op::load), axis_set(axes)))
    sort_by_stride(axes, leader.address());
  Ints order = row_major(coordinates.size());
  auto next = axes.begin();
  for (int place = 0; place < order.size(); ++place) {
    if (is_constant(coordinates[place])) continue;
    order[place] = coordinates.find(*next++);
  }
  return order;
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

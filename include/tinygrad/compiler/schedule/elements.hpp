// Turns "this tensor at these coordinates" into a scalar expression over stored tensors. Views only rewrite the
// coordinates and elementwise operations pass them on, which is all that fusing a producer into its reader takes.
#pragma once

#include "tinygrad/ir/geometry.hpp"
#include "tinygrad/ir/scalar.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

struct StoredTensor {
  Node buffer;  ///< nothing until the tensor has been given one
  Ints order;
};

/// Where a view reads its operand, and whether there is anything there.
struct MaskedCoordinates {
  Nodes coordinates;
  Node valid;
};

/// How many elements along `axis` of `tensor` are not padding, as an index in `graph`.
inline Node length_along(Graph& graph, Node tensor, i64 axis) {
  const i64 position = length_position(tensor, axis);
  if (position == no_length) return index_constant(graph, tensor->shape[axis]);
  const Node number = graph.make(Op::number, {DType::i64}, {}, {position});
  return as_index(number, tensor->shape[axis] + 1);
}

/// Only the axes that a reshape really regroups meet in a division. Reading (6, 5) at (i, j) reads the
/// (2, 3, 5) that it was made from at (i / 3, i % 3, j).
inline Nodes through_reshape(Graph& graph, const Nodes& coordinates, const Ints& from, const Ints& to) {
  Nodes result;
  int next = 0;
  for (int first = 0; first < to.size();) {
    Ints group{to[first++]};
    Node flat = index_constant(graph, 0);
    for (i64 size = 1; size != group.product();) {
      if (size > group.product()) {
        group.push_back(to[first++]);
        continue;
      }
      if (from[next] > 1) flat = flat * from[next] + coordinates[next];
      size *= from[next++];
    }
    result = joined(result, delinearize(flat, group, strides_of(group, row_major(group.size()))));
  }
  return result;
}

inline MaskedCoordinates through_window(Node view, const Nodes& at) {
  const Ints& shape = view[0]->shape;
  MaskedCoordinates place{{}, truth(at[0].graph(), true)};
  int tap = shape.size();
  for (const Window& window : decode_windows(view->attributes)) {
    const int axis = place.coordinates.size();
    Node coordinate = at[axis] * window.step + window.start;
    if (window.taps > 0) coordinate = coordinate + at[tap++] * window.dilation;
    place.coordinates.push_back(coordinate);
    place.valid = place.valid & within(coordinate, shape[axis]);
    // Along an axis that stays bounded, padding is read only into padding.
    if (length_position(view, axis) == no_length && length_position(view[0], axis) != no_length)
      place.valid = place.valid & (coordinate < length_along(coordinate.graph(), view[0], axis));
  }
  return place;
}

/// Each extra axis of a fold counts the (position, tap) pairs that may have read an element.
inline MaskedCoordinates through_fold(Node view, const Nodes& at) {
  const Vector<Window> windows = decode_windows(view->attributes);
  MaskedCoordinates place{{}, truth(at[0].graph(), true)};
  Nodes taps;
  for (const Window& window : windows) {
    const int axis = place.coordinates.size();
    const i64 step = std::abs(window.step);
    Node distance = (at[axis] - window.start) * (window.step / step);
    if (window.taps > 0) {
      const Node pair = at[windows.size() + taps.size()];
      taps.push_back(window.dilation == 1 ? distance % step + pair * step : pair);
      place.valid = place.valid & (taps.back() < window.taps);
    }
    if (window.taps > 0 && window.dilation == 1) {
      place.coordinates.push_back(distance / step - at[windows.size() + taps.size() - 1]);
    } else {
      if (window.taps > 0) distance = distance - taps.back() * window.dilation;
      place.coordinates.push_back(distance / step);
      place.valid = place.valid & equal(distance % step, 0);
    }
    place.valid = place.valid & within(place.coordinates.back(), view[0]->shape[axis]);
  }
  place.coordinates = joined(place.coordinates, taps);
  return place;
}

/// Uses an integer that was read from a tensor as the coordinate along `axis` of `indexed`.
inline MaskedCoordinates with_data_coordinate(Nodes coordinates, i64 axis, Node integer, Node indexed) {
  Graph& graph = integer.graph();
  // Positions that come straight from an `iota` stay affine.
  if (integer.dtype() == DType::i64 &&
      (is_constant(integer) || (integer->op == Op::cast && integer[0].dtype() == DType::index))) {
    const Node index = is_constant(integer) ? index_constant(graph, number_of(integer).bits) : integer[0];
    if (index->bounds.low >= 0 && index->bounds.high < indexed->shape[axis]) {
      coordinates[axis] = index;
      return {coordinates, index < length_along(graph, indexed, axis)};
    }
  }
  const Node wide = cast(cast(integer, DType::i64), DType::u64);
  const Node valid = wide < cast(length_along(graph, indexed, axis), DType::u64);
  coordinates[axis] = as_index(select(valid, wide, 0), indexed->shape[axis]);
  return {coordinates, valid};
}

class ElementReader {
 public:
  /// `stored` is indexed by the ids of tensor nodes. Expressions are made in `scalars`.
  ElementReader(Graph& scalars, const Vector<StoredTensor>& stored) : graph_(scalars), stored_(stored) {}

  Node read(Node tensor, const Nodes& at) { return read(tensor, at, truth(graph_, true)); }

  /// 0 where the place is not valid.
  Node read(Node tensor, const MaskedCoordinates& place) { return read_if_valid(tensor, place, truth(graph_, true)); }

  /// The element of a stored tensor, as a load or a store's target.
  static Node element(const StoredTensor& tensor, const Ints& shape, Nodes at, Node mask = {}) {
    Graph& graph = tensor.buffer.graph();
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == 1) at[axis] = index_constant(graph, 0);
    }
    return load(tensor.buffer, linearize(graph, at, strides_of(shape, tensor.order)), mask);
  }

 private:
  /// Where `mask` is false the coordinates may lie outside, so loads are masked and the result means nothing.
  Node read(Node tensor, const Nodes& at, Node mask) {
    Vector<i64> key{tensor->id, mask->id};
    for (const Node coordinate : at) key.push_back(coordinate->id);
    if (const Node* const known = known_.find(key)) return *known;
    const Node value = evaluate(tensor, at, mask);
    known_[key] = value;
    return value;
  }

  Node read_if_valid(Node tensor, const MaskedCoordinates& place, Node mask) {
    const Node both = mask & place.valid;
    if (is_literal(both, false)) return constant(graph_, Number(0).as(tensor.dtype()));
    const Node value = read(tensor, place.coordinates, both);
    const bool already_zero = value->op == Op::load && value.mask() == both;
    return already_zero ? value : select(place.valid, value, 0);
  }

  Node evaluate(Node tensor, const Nodes& at, Node mask) {
    if (const StoredTensor& stored = stored_[tensor->id]; stored.buffer) {
      return element(stored, tensor->shape, at, mask);
    }
    Nodes moved = at;
    switch (tensor->op) {
      case Op::constant:
      case Op::number: return graph_.make(tensor->op, tensor->type, {}, tensor->attributes);
      case Op::iota: return cast(at[0], tensor.dtype());
      case Op::cast:
      case Op::bitcast: return convert(tensor->op, read(tensor[0], at, mask), tensor.dtype());
      case Op::contiguous: return read(tensor[0], at, mask);
      case Op::reshape: return read(tensor[0], through_reshape(graph_, at, tensor->shape, tensor[0]->shape), mask);
      case Op::permute:
        for (int axis = 0; axis < at.size(); ++axis) moved[tensor->attributes[axis]] = at[axis];
        return read(tensor[0], moved, mask);
      case Op::expand:
        for (int axis = 0; axis < at.size(); ++axis) {
          if (tensor[0]->shape[axis] == 1) moved[axis] = index_constant(graph_, 0);
        }
        return read(tensor[0], moved, mask);
      case Op::window: return read_if_valid(tensor[0], through_window(tensor, at), mask);
      case Op::fold: return read_if_valid(tensor[0], through_fold(tensor, at), mask);
      case Op::gather: {
        const i64 axis = axis_of(tensor);
        const MaskedCoordinates place = with_data_coordinate(at, axis, read(tensor[1], at, mask), tensor[0]);
        return read_if_valid(tensor[0], place, mask);
      }
      default: break;
    }
    ensure(info(tensor->op).family == Family::elementwise, "a tensor that is not stored can be read in place");
    Nodes operands;
    for (const Node operand : tensor->operands) operands.push_back(read(operand, at, mask));
    return apply(tensor->op, std::move(operands));
  }

  Graph& graph_;
  const Vector<StoredTensor>& stored_;
  HashMap<Vector<i64>, Node> known_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

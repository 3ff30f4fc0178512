// ONNX's operators that read or write at the positions that a tensor gives.
#pragma once

#include "tinygrad/onnx/operators/slicing_operators.hpp"

namespace tinygrad::detail::onnx {

/// `x` with `axis` replaced by the axes of `indices`, which are counted from the front.
inline Var taken(const Var& x, i64 axis, const Var& indices) {
  if (axis == 0 && !x.is_bounded()) return ops::rows(x, indices);
  const int rank = std::max(indices.rank(), 1);
  const Ints before = x.shape().slice(0, axis);
  const Ints after = x.shape().slice(axis + 1);
  const Var table = ops::reshape(x, before + Ints{x.shape()[axis]} + Ints::filled(rank - 1, 1) + after);
  const Var places = ops::reshape(
      indices, Ints::filled(before.size(), 1) + with_rank(indices.shape(), rank) + Ints::filled(after.size(), 1));
  Vector<Element> of_table = extents_of(table);
  Vector<Element> of_result = of_table;
  for (i64 own = axis; own < axis + rank; ++own) of_result[own] = Element::of(places.length(own));
  for (i64 own = axis + 1; own < axis + rank; ++own) of_table[own] = of_result[own];
  return ops::reshape(ops::gather(expanded(table, of_table), axis, expanded(places, of_result)),
                      before + indices.shape() + after);
}

/// Input 1 counts through the real elements of the first `count` axes, which lie farther apart in memory.
inline Var taken_from_joined(const NodeCall& call, Var x, int count) {
  require(is_integer(call[1].dtype()), "needs integers as indices, got ", call[1].dtype());
  Var total = ops::full({}, 1, DType::i64);
  for (int axis = 0; axis < count; ++axis) total = total * ops::extent_along(x, axis);
  Var rest = ops::where(call[1] < 0, call[1] + total, call[1]);
  call.run.check((rest >= 0) & (rest < total), "an index lies outside axis 0");
  Var place = 0;
  for (int axis = count - 1; axis >= 0; --axis) {
    const Var extent = ops::cast(ops::extent_along(x, axis), rest.dtype());
    place = place + ops::binary(Op::rem, rest, extent) * x.shape().slice(axis + 1, count).product();
    rest = ops::binary(Op::div, rest, extent);
  }
  for (int axis = 0; axis < count; ++axis) x = ops::padded_along(x, axis, x.shape()[axis]);
  return taken(ops::reshape(x, Ints{x.shape().slice(0, count).product()} + x.shape().slice(count)), 0, place);
}

inline Var gather(NodeCall& call) {
  const Var x = call[0];
  if (const auto [first, count] = joined_axes_of(call, x); count > 1) {
    require(first == 0 && call.integer("axis", 0) == 0, takes_joined_axes);
    return taken_from_joined(call, x, count);
  }
  const i64 axis = axis_from_front(call.integer("axis", 0), x.rank());
  const Var indices = call.positions(call[1], x, axis);
  // One known position is a slice, which reads whole vectors.
  if (const Ref<const Known> known = call.run.folder.known(indices);
      known && indices.rank() == 0 && !known->varies() && !x.length(axis).varies())
    return ops::reshape(ops::slice(x, axis, known->elements[0].number.bits, 1), x.shape().erasing(axis));
  return taken(x, axis, indices);
}

inline Var gather_elements(NodeCall& call) {
  const i64 axis = axis_from_front(call.integer("axis", 0), call[0].rank());
  return checked<calls::gather>(call[0], call.positions(call[1], call[0], axis), along(axis));
}

/// The last axis of input 1 has a coordinate for each of some axes of `x` from `first` on. Gives their flat position.
inline Var flat_positions(const NodeCall& call, const Var& x, i64 first) {
  const Var indices = call.ranked(1, 1);
  const int last = indices.rank() - 1;
  const i64 count = indices.shape()[last];
  require(!indices.length(last).varies() && count >= 1 && first + count <= x.rank(), "has indices of ", count,
          " coordinates for shape ", x.shape());
  Var flat;
  for (i64 i = 0; i < count; ++i) {
    const Var own =
        call.positions(ops::reshape(ops::slice(indices, last, i, 1), indices.shape().erasing(last)), x, first + i);
    flat = i == 0 ? ops::cast(own, DType::i64) : flat * x.shape()[first + i] + own;
  }
  return flat;
}

inline Var gather_nd(NodeCall& call) {
  const i64 batch_axes = call.integer("batch_dims", 0);
  const Ints batch = call[0].shape().slice(0, batch_axes);
  require(batch_axes >= 0 && batch_axes < call[1].rank() && batch == call[1].shape().slice(0, batch_axes),
          "has batch_dims that its inputs do not share");
  require(batch_axes == 0 || (!call[0].is_bounded() && !call[1].is_bounded()),
          "cannot take bounded axes with batch_dims");
  Var flat = flat_positions(call, call[0], batch_axes);
  const i64 indexed = batch_axes + call[1].shape().back();
  const Ints& extents = call[0].shape();
  if (batch_axes > 0) {
    const Ints spread = batch + Ints::filled(flat.rank() - batch.size(), 1);
    flat = flat +
           ops::reshape(ops::iota(batch.product(), DType::i64), spread) * extents.slice(batch_axes, indexed).product();
  }
  // The positions are those in memory, so padding on the indexed axes changes none.
  Var x = call[0];
  for (int axis = 0; axis < indexed; ++axis) x = ops::padded_along(x, axis, extents[axis]);
  return taken(ops::reshape(x, Ints{extents.slice(0, indexed).product()} + extents.slice(indexed)), 0, flat);
}

inline Var scattered(const NodeCall& call, const Var& base, i64 axis, const Var& indices, const Var& updates) {
  const std::string_view reduction = call.text("reduction", "none");
  require(updates.shape() == indices.shape() && updates.dtype() == base.dtype(),
          "needs an update of its data's type for each index");
  if (reduction == "none") return checked<calls::scatter>(base, indices, updates, along(axis));
  const i64 combination = reduction == "add"   ? tag::total
                          : reduction == "mul" ? tag::product
                          : reduction == "max" ? tag::greatest
                                               : tag::least;
  return checked<calls::scatter_reduce>(base, indices, updates, along(axis), Given(Key::reduction, {combination}));
}

inline Var scatter_elements(NodeCall& call) {
  const i64 axis = axis_from_front(call.integer("axis", 0), call[0].rank());
  return scattered(call, call[0], axis, call.positions(call[1], call[0], axis), call[2]);
}

inline Var scatter_nd(NodeCall& call) {
  const Var flat = flat_positions(call, call[0], 0);
  const Ints& extents = call[0].shape();
  const Ints each = extents.slice(call[1].shape().back());
  require(call[2].shape() == flat.shape() + each, "needs updates of shape ", flat.shape() + each, ", got ",
          call[2].shape());
  const Var rows = ops::reshape(call[0], Ints{extents.slice(0, call[1].shape().back()).product()} + each);
  const Var updates = ops::reshape(call[2], Ints{flat.numel()} + each);
  return ops::reshape(scattered(call, rows, 0, ops::spread_indices(rows, 0, ops::flatten(flat)), updates), extents);
}

inline Var tensor_scatter(NodeCall& call) {
  const Var past = call.ranked(0, 2);
  const Var update = call.ranked(1, past.rank(), past.rank());
  const i64 axis = axis_from_front(call.integer("axis", -2), past.rank());
  Var places = ops::coordinate(update, axis);
  if (call[2]) places = checked<calls::add>(places, ops::along(call[2], 0, past.rank()));
  if (call.text("mode", "linear") == "circular") places = ops::mod(places, past.shape()[axis]);
  return scattered(call, past, axis, expanded(call.positions(places, past, axis), extents_of(update)), update);
}

inline Var one_hot(NodeCall& call) {
  const i64 depth = checked_shape(Ints{call.whole_number(1)})[0];
  const i64 axis = axis_from_front(call.integer("axis", -1), call[0].rank() + 1);
  require(call[2].shape() == Ints{2}, "needs two values, for off and on");
  const Var indices = ops::unsqueeze(ops::cast(call[0], DType::i64), axis);
  const Var is_on =
      ops::equal(ops::where(indices < 0, indices + depth, indices), ops::along(ops::iota(depth), axis, indices.rank()));
  return ops::where(is_on, ops::slice(call[2], 0, 1, 1), ops::slice(call[2], 0, 0, 1));
}

inline Var reverse_sequence(NodeCall& call) {
  const Var x = call.ranked(0, 2);
  const i64 time = axis_from_front(call.integer("time_axis", 0), 2);
  require(call.integer("batch_axis", 1) == 1 - time, "needs its time and its batch on the first two axes");
  require(call[1].shape() == Ints{x.shape()[1 - time]}, "needs a length for each of the batch");
  const Var lengths = ops::along(call[1], 1 - time, x.rank());
  const Var place = ops::coordinate(x, time);
  return ops::gather(
      x, time,
      ops::expand(call.positions(ops::where(place < lengths, lengths - 1 - place, place), x, time), x.shape()));
}

// clang-format off
inline constexpr Operator indexing_operators[] = {
    {"Gather", 1, 2, 2, 1, Bounded::joined, "axis:i", gather},
    {"GatherElements", 11, 2, 2, 1, Bounded::any, "axis:i", gather_elements},
    {"GatherND", 11, 2, 2, 1, Bounded::any, "batch_dims:i@12", gather_nd},
    {"OneHot", 9, 3, 3, 1, Bounded::any, "axis:i", one_hot, inputs_from(1)},
    {"ReverseSequence", 10, 2, 2, 1, Bounded::none, "batch_axis:i time_axis:i", reverse_sequence},
    {"Scatter", 9, 3, 3, 1, Bounded::any, "axis:i", scatter_elements},
    {"ScatterElements", 11, 3, 3, 1, Bounded::any, "axis:i reduction:s=none|add|mul|max|min@16", scatter_elements},
    {"ScatterND", 11, 3, 3, 1, Bounded::none, "reduction:s=none|add|mul|max|min@16", scatter_nd},
    {"TensorScatter", 24, 2, 3, 1, Bounded::none, "axis:i mode:s=linear|circular", tensor_scatter},
};
// clang-format on

}  // namespace tinygrad::detail::onnx

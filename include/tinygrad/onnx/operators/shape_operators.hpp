// ONNX's operators that read shapes, change them, or make tensors of them. This is where lengths pass or are stopped.
#pragma once

#include <cmath>

#include "tinygrad/onnx/joined_axes.hpp"

namespace tinygrad::detail::onnx {

/// A vector of int64.
inline Var tensor_of_extents(const NodeCall& call, const Vector<Element>& extents) {
  const auto known = Ref<const Known>::make(Known{DType::i64, {extents.size()}, extents});
  if (!known->varies()) return call.run.folder.constant(known);
  Vector<Var> parts;
  for (const Element& extent : extents) {
    Var product = ops::full({1}, extent.number.bits, DType::i64);
    for (const Length& length : extent.lengths) product = product * ops::cast(scalar_of(length), DType::i64);
    parts.push_back(product);
  }
  return ops::cat(parts, 0);
}

/// Each extent must be a number or a single length.
inline Lengths lengths_for(const Vector<Element>& extents) {
  Lengths lengths;
  Vector<i64> bounds;
  for (const Element& extent : extents) {
    require(!extent.varies() || extent.is_one_length(), joins_a_bounded_axis);
    lengths.push_back(extent.varies() ? extent.lengths[0] : Length::fixed(extent.number.as(DType::i64).bits));
    bounds.push_back(lengths.back().bound);
  }
  checked_shape(bounds);
  return lengths;
}

inline Var reshaped(const NodeCall& call, const Var& x, Vector<Element> wanted) {
  const JoinedAxes joined = take_apart(wanted, extents_of(x));
  const Lengths lengths = lengths_for(wanted);
  Ints extents;
  for (const Length& length : lengths) extents.push_back(length.varies() ? bound_mark + length.bound : length.bound);
  const Var result = checked<calls::reshape>(x, Given(Key::shape, extents));
  for (int axis = 0; axis < result.rank(); ++axis)
    require(result.length(axis).serial == lengths[axis].serial, "gives a bounded axis another's length");
  return with_joined_axes(call, result, joined);
}

inline Var reshape(NodeCall& call) {
  const Vector<Element> own = seen_extents(call, call[0]);
  Vector<Element> wanted = call.extents(call[1]);
  int open = -1;
  for (int axis = 0; axis < wanted.size(); ++axis) {
    if (wanted[axis].number.bits == 0 && !call.flag("allowzero")) wanted[axis] = own[axis_from_front(axis, own.size())];
    if (wanted[axis].number.bits == -1 && !wanted[axis].varies() && open < 0) wanted[open = axis] = {1};
  }
  if (open >= 0) {
    const Optional<Element> rest = exact_quotient(product_of(own, 0, own.size()), product_of(wanted, 0, wanted.size()));
    require(static_cast<bool>(rest), "finds no extent for its -1 in shape ",
            shape_in_words(shape_with_bounds(call[0])));
    wanted[open] = *rest;
  }
  return reshaped(call, call[0], wanted);
}

inline Var flatten(NodeCall& call) {
  const Vector<Element> own = seen_extents(call, call[0]);
  const i64 written = call.integer("axis", 1);
  const auto axis = static_cast<int>(written == own.size() ? written : axis_from_front(written, own.size()));
  return reshaped(call, call[0], {product_of(own, 0, axis), product_of(own, axis, own.size())});
}

inline Var squeeze(NodeCall& call) {
  const Var x = call[0];
  Ints dropped = axes_from_front(call.list("axes", 1), x.rank());
  if (dropped.empty()) {
    require(!x.is_bounded(), "would drop a bounded axis whenever its length is 1");
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (x.shape()[axis] == 1) dropped.push_back(axis);
    }
  }
  for (const i64 axis : dropped)
    require(x.shape()[axis] == 1, "cannot drop axis ", axis, " of shape ", shape_in_words(shape_with_bounds(x)));
  return ops::reshape(x, reduced_shape(x.shape(), dropped, false));
}

inline Var unsqueeze(NodeCall& call) {
  const Vector<i64> written = call.list("axes", 1);
  const Ints added = axes_from_front(written, call[0].rank() + written.size());
  Ints extents = call[0].shape();
  for (int axis = 0; axis < call[0].rank() + added.size(); ++axis) {
    if (added.contains(axis)) extents = extents.inserting(axis, 1);
  }
  return ops::reshape(call[0], extents);
}

inline Var transpose(NodeCall& call) {
  const JoinedAxes joined = joined_axes_of(call, call[0]);
  Vector<i64> reversed;
  for (int axis = call[0].rank() - joined.count; axis >= 0; --axis) reversed.push_back(axis);
  Ints order;
  JoinedAxes moved = joined;
  for (const i64 axis : axes_from_front(call.integers("perm", reversed), reversed.size())) {
    if (axis == joined.first) moved.first = order.size();
    order = order + Ints::counting(axis > joined.first ? axis + joined.count - 1 : axis,
                                   axis < joined.first ? axis + 1 : axis + joined.count);
  }
  return with_joined_axes(call, checked<calls::permute>(call[0], Given(Key::axis, order)), moved);
}

inline Var shape(NodeCall& call) {
  const Vector<Element> extents = seen_extents(call, call[0]);
  const auto place = [&](i64 written) {
    return std::clamp<i64>(written < 0 ? written + extents.size() : written, 0, extents.size());
  };
  const i64 start = place(call.integer("start", 0));
  const i64 end = std::max(start, place(call.integer("end", extents.size())));
  return tensor_of_extents(call, {extents.begin() + start, extents.begin() + end});
}

/// Broadcasts `x` and `extents` against each other.
inline Var expanded(const Var& x, const Vector<Element>& extents) {
  Lengths lengths = lengths_for(extents);
  while (lengths.size() < x.rank()) lengths.insert(0, Length::fixed(1));
  const Var source = ops::reshape(x, with_rank(x.shape(), lengths.size()));
  Ints shape;
  for (int axis = 0; axis < lengths.size(); ++axis) {
    const Length own = source.length(axis);
    Length& wanted = lengths[axis];
    if (!wanted.varies() && wanted.bound == 1) wanted = own;
    require(source.shape()[axis] == 1 || (own.bound == wanted.bound && own.varies() == wanted.varies()),
            "cannot expand axis ", axis, " of shape ", shape_in_words(shape_with_bounds(source)), " to ", wanted.bound);
    if (own.varies()) meet(wanted, own);
    shape.push_back(wanted.varies() ? room_for(bound_mark + wanted.bound) : wanted.bound);
  }
  return ops::expand(source, checked_shape(shape), LengthRule::without_fixed(std::move(lengths)));
}

inline Var constant_of_shape(NodeCall& call) {
  if (!call.has("value")) return expanded(ops::zeros({}, DType::f32), call.extents(call[0]));
  const io::Array& value = call.attribute("value").tensor;
  require(io::byte_count(value) == io::element_size(value.dtype), "needs a value of one element");
  return expanded(ops::cast(ops::literal(element_at(value.data.get(), value.dtype, 0)), value.dtype),
                  call.extents(call[0]));
}

inline Var constant(NodeCall& call) {
  require(call.node.attributes.size() == 1, "needs one value");
  const AttributeProto& value = *call.node.attributes[0].proto;
  switch (value.kind) {
    case AttributeKind::real: return call.constant(DType::f32, {}, value.reals);
    case AttributeKind::integer: return call.constant(DType::i64, {}, value.integers);
    case AttributeKind::reals: return call.constant(DType::f32, {value.reals.size()}, value.reals);
    default: return call.constant(DType::i64, {value.integers.size()}, value.integers);
  }
}

inline Var range(NodeCall& call) {
  const DType dtype = call[0].dtype();
  const Number start = call.number(call[0]);
  const Number step = call.number(call[2]);
  const Vector<Element> end = call.extents(call[1]);
  if (end.size() == 1 && end[0].is_one_length() && start.bits == 0 && step.bits == 1) {
    const Length& length = end[0].lengths[0];
    return ops::cast(ops::with_length(ops::iota(room_for(bound_mark + length.bound), DType::i64), 0, length), dtype);
  }
  const double span = call.number(call[1]).real() - start.real();
  const double count = std::ceil(Number(span / step.real()).as(dtype == DType::f32 ? dtype : DType::f64).real());
  require(step.real() != 0 && count <= max_elements, "cannot count from ", start.real(), " in ", count, " steps of ",
          step.real());
  const Var steps = ops::cast(ops::iota(static_cast<i64>(std::max(count, 0.0)), DType::i64), dtype);
  return ops::cast(steps * ops::literal(step) + ops::literal(start), dtype);
}

inline Var eye_like(NodeCall& call) {
  const Var x = call.ranked(0, 2, 2);
  return ops::cast(ops::equal(ops::coordinate(x, 1) - ops::coordinate(x, 0), call.integer("k", 0)),
                   call.type("dtype", x.dtype()));
}

// clang-format off
inline constexpr Operator shape_operators[] = {
    {"Constant", 1, 0, 0, 1, Bounded::any, "value_float:f@12 value_floats:F@12 value_int:i@12 value_ints:I@12", constant},
    {"ConstantOfShape", 9, 1, 1, 1, Bounded::any, "value:t", constant_of_shape},
    {"Expand", 8, 2, 2, 1, Bounded::any, "", [](NodeCall& call) { return expanded(call[0], call.extents(call[1])); }},
    {"EyeLike", 9, 1, 1, 1, Bounded::any, "dtype:T k:i", eye_like},
    {"Flatten", 1, 1, 1, 1, Bounded::joined, "axis:i", flatten},
    {"Range", 11, 3, 3, 1, Bounded::any, "", range, inputs_from(0)},
    {"Reshape", 5, 2, 2, 1, Bounded::joined, "allowzero:i@14", reshape},
    {"Shape", 1, 1, 1, 1, Bounded::joined, "start:i@15 end:i@15", shape},
    {"Size", 1, 1, 1, 1, Bounded::any, "", [](NodeCall& call) {
       return ops::reshape(tensor_of_extents(call, {product_of(extents_of(call[0]), 0, call[0].rank())}), {});
     }},
    {"Squeeze", 1, 1, 2, 1, Bounded::any, "axes:I@1-12", squeeze},
    {"Transpose", 1, 1, 1, 1, Bounded::joined, "perm:I", transpose},
    {"Unsqueeze", 1, 1, 2, 1, Bounded::any, "axes:I@1-12", unsqueeze},
};
// clang-format on

}  // namespace tinygrad::detail::onnx

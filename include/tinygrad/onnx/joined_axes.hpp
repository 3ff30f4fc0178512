// A bounded axis cannot be made one with another, as a Reshape to (batch * heads, ...) asks. So the axes stay apart,
// and the run notes which of them the model sees as one.
#pragma once

#include <algorithm>

#include "tinygrad/onnx/node_call.hpp"

namespace tinygrad::detail::onnx {

inline constexpr std::string_view joins_a_bounded_axis = "makes one axis of a bounded axis and another";
inline constexpr std::string_view takes_joined_axes = "cannot take an axis that joins a bounded one and another";

inline Element product_of(const Vector<Element>& extents, int first, int last) {
  Element product{1};
  for (int i = first; i < last; ++i) product = product * extents[i];
  return product;
}

inline Vector<Element> extents_of(const Var& x) {
  Vector<Element> extents;
  for (int axis = 0; axis < x.rank(); ++axis) extents.push_back(Element::of(x.length(axis)));
  return extents;
}

inline JoinedAxes joined_axes_of(const NodeCall& call, const Var& x) {
  const JoinedAxes* const joined = x ? call.run.joined_axes.find(x.value.get()) : nullptr;
  return joined != nullptr ? *joined : JoinedAxes();
}

inline Var with_joined_axes(const NodeCall& call, const Var& x, JoinedAxes joined) {
  if (joined.count == 1 && joined_axes_of(call, x).count == 1) return x;
  Var own = primitive(Op::reshape, x.dtype(), x.shape(), {x});
  call.run.folder.note(own, {});  // That keeps it alive, and its address its own.
  if (joined.count > 1) call.run.joined_axes[own.value.get()] = joined;
  return own;
}

/// As the model sees them.
inline Vector<Element> seen_extents(const NodeCall& call, const Var& x) {
  Vector<Element> extents = extents_of(x);
  for (auto [first, count] = joined_axes_of(call, x); count > 1; --count) {
    extents[first] = extents[first] * extents[first + 1];
    extents.erase(first + 1);
  }
  return extents;
}

/// Takes apart the first of `wanted` that is a product with a length, into the extents of `own` that it comes from.
inline JoinedAxes take_apart(Vector<Element>& wanted, const Vector<Element>& own) {
  const int first =
      position_where(wanted, [](const Element& extent) { return extent.varies() && !extent.is_one_length(); });
  if (first < 0) return {};
  int next = 0;
  while (next < own.size() && !is_same(product_of(own, 0, next), product_of(wanted, 0, first))) ++next;
  Element rest = wanted[first];
  wanted.erase(first);
  int count = 0;
  for (; rest.varies(); ++next) {
    const Optional<Element> quotient = next < own.size() ? exact_quotient(rest, own[next]) : Optional<Element>();
    require(static_cast<bool>(quotient), joins_a_bounded_axis);
    rest = *quotient;
    wanted.insert(first + count++, own[next]);
  }
  if (rest.number.bits != 1) wanted.insert(first + count++, rest);
  return {first, count};
}

/// For a node that treats each position of the first axis alike: the axes that are joined there in its inputs, and so
/// in its result.
inline JoinedAxes joined_batch_of(const NodeCall& call) {
  const int leader = position_where(call.inputs, [&](const Var& x) { return joined_axes_of(call, x).count > 1; });
  if (leader < 0) return {};
  const Var x = call[leader];
  const JoinedAxes joined = joined_axes_of(call, x);
  const int seen_rank = x.rank() - joined.count + 1;
  const auto fits = [&](const Var& other) {
    if (!other) return true;
    if (joined_axes_of(call, other).count == 1)
      return other.rank() < seen_rank || (other.rank() == seen_rank && other.shape()[0] == 1);
    return joined_axes_of(call, other) == joined && other.rank() == x.rank();
  };
  const std::string_view type = call.node.type;
  const i64 axis = call.integer("axis", call.node.opset < 13 ? 1 : -1);
  const bool is_along_rows = (type == "Softmax" || type == "LayerNormalization") && axis < 0 && axis > -seen_rank &&
                             !call.wants(1) && !call.wants(2);
  const bool is_product = type == "MatMul" && seen_rank > 2 && call[0].rank() > 1 && call[1].rank() > 1;
  const bool is_linear =
      type == "MatMul" && leader == 0 && seen_rank == 2 && call[1].rank() == 2 && !call[1].is_bounded();
  const bool passes =
      is_linear || (all_of(call.inputs, fits) &&
                    (call.node.definition->bounded == Bounded::elementwise || is_along_rows || is_product));
  require(joined.first == 0 && passes, takes_joined_axes);
  return joined;
}

}  // namespace tinygrad::detail::onnx

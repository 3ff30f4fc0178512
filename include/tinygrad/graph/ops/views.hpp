// Operations that only move elements. Axes are not negative and shapes are right: the typed layer has checked them.
#pragma once

#include <utility>

#include "tinygrad/graph/lengths.hpp"
#include "tinygrad/graph/ops/conventions.hpp"
#include "tinygrad/graph/ops/promotion.hpp"
#include "tinygrad/ir/geometry.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::ops {

TINYGRAD_OUTLINE inline Var reshape(const Var& x, const Ints& shape) {
  ensure(shape.product() == x.numel(), "a reshape keeps the number of elements");
  return shape == x.shape() ? Var(x.value, x.history) : primitive(Op::reshape, x.dtype(), shape, {x});
}

/// The same elements in memory, of which `lengths` are real. Those must not be padding in `x`.
TINYGRAD_OUTLINE inline Var with_lengths(const Var& x, Lengths lengths) {
  lengths = LengthRule::without_fixed(std::move(lengths));
  return lengths == x.lengths() ? x : primitive(Op::reshape, x.dtype(), x.shape(), {x}, {}, std::move(lengths));
}

/// One for each axis, also if none is bounded.
inline Lengths all_lengths(const Var& x) {
  Lengths lengths;
  for (int axis = 0; axis < x.rank(); ++axis) lengths.push_back(x.length(axis));
  return lengths;
}

inline Var with_length(const Var& x, i64 axis, const Length& length) {
  if (!length.varies()) return x;
  Lengths lengths = all_lengths(x);
  lengths[axis] = length;
  return with_lengths(x, std::move(lengths));
}

/// The axes that it widens take their lengths from `lengths`.
TINYGRAD_OUTLINE inline Var expand(const Var& x, const Ints& shape, const Lengths& lengths = {}) {
  if (shape == x.shape()) return Var(x.value, x.history);
  ensure(broadcasts_to(x.shape(), shape), "only axes of extent 1 are expanded");
  if (x.value->op == Op::constant && !x.history && !x.is_bounded() && (lengths.empty() || x.numel() == 1)) {
    Var larger(make_value(Op::constant, x.dtype(), shape, {}, x.value->attributes));
    larger.value->device = x.value->device;
    larger.value->lengths = lengths;
    return larger;
  }
  const Var source = reshape(x, with_rank(x.shape(), shape.size()));
  if (lengths.empty()) return primitive(Op::expand, x.dtype(), shape, {source});
  Lengths own = lengths;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (source.shape()[axis] != 1) own[axis] = source.length(axis);
  }
  return primitive(Op::expand, x.dtype(), shape, {source}, {}, LengthRule::without_fixed(std::move(own)));
}

inline Var expand_like(const Var& x, const Var& model) { return expand(x, model.shape(), model.lengths()); }

/// The lengths that broadcasting `operands` to `shape` gives: on each axis, the first that is bounded.
TINYGRAD_OUTLINE inline Lengths broadcast_lengths(const Vector<Var>& operands, const Ints& shape) {
  Lengths lengths;
  for (const Var& x : operands) {
    for (int axis = 0; axis < x.lengths().size(); ++axis) {
      while (lengths.size() < shape.size()) lengths.push_back(Length::fixed(shape[lengths.size()]));
      Length& common = lengths[shape.size() - x.rank() + axis];
      if (!common.varies() && x.length(axis).varies()) common = x.length(axis);
    }
  }
  return lengths;
}

TINYGRAD_OUTLINE inline Var permute(const Var& x, const Ints& order) {
  if (order == row_major(x.rank())) return x;
  return primitive(Op::permute, x.dtype(), x.shape().picking(order), {x}, attributes_of(order));
}

inline Var transpose(const Var& x, i64 a, i64 b) { return permute(x, row_major(x.rank()).with(a, b).with(b, a)); }
inline Var transpose(const Var& x) { return transpose(x, x.rank() - 2, x.rank() - 1); }
inline Var unsqueeze(const Var& x, i64 axis) { return reshape(x, x.shape().inserting(axis, 1)); }
inline Var flatten(const Var& x) { return reshape(x, {x.numel()}); }

/// A vector, shaped to broadcast along `axis` of a tensor of `rank` axes.
inline Var along(const Var& vector, i64 axis, int rank) {
  return reshape(vector, Ints::filled(rank, 1).with(axis, vector.numel()));
}

/// `positions` has an extent for each axis of `x`.
TINYGRAD_OUTLINE inline Var window(const Var& x, const Vector<Window>& windows, Ints positions) {
  for (const Window& axis : windows) {
    if (axis.taps > 0) positions.push_back(axis.taps);
  }
  return primitive(Op::window, x.dtype(), positions, {x}, encode(windows));
}

inline Vector<Window> whole_axes(int rank) { return Vector<Window>(rank); }

/// What lies outside `x` reads 0.
TINYGRAD_OUTLINE inline Var slice(const Var& x, i64 axis, i64 start, i64 length, i64 step = 1) {
  if (start == 0 && step == 1 && length == x.shape()[axis]) return x;
  Vector<Window> windows = whole_axes(x.rank());
  windows[axis] = {start, step};
  return window(x, windows, x.shape().with(axis, length));
}

/// `x` with the fixed extent `extent` along `axis`, and zeros beyond its length.
inline Var padded_along(const Var& x, i64 axis, i64 extent) {
  if (!x.length(axis).varies()) return slice(x, axis, 0, extent);
  Lengths lengths = x.lengths();
  lengths[axis] = Length::fixed(extent);
  return primitive(Op::window, x.dtype(), x.shape().with(axis, extent), {x}, encode(whole_axes(x.rank())),
                   LengthRule::without_fixed(std::move(lengths)));
}

/// `x` with each bounded axis at its bound, and zeros beyond the lengths.
inline Var padded(Var x) {
  for (int axis = 0; axis < x.rank(); ++axis) x = padded_along(x, axis, x.length(axis).bound);
  return x;
}

/// The first elements along `axis`, which has room for `length`.
inline Var first(const Var& x, i64 axis, const Length& length) {
  return with_length(padded_along(x, axis, room_for(bound_mark + length.bound)), axis, length);
}

/// `axis` counts positions, and a new last axis runs over `size` neighbours.
inline Var unfold(const Var& x, i64 axis, i64 size, i64 step) {
  Vector<Window> windows = whole_axes(x.rank());
  windows[axis] = {0, step, size};
  return window(x, windows, x.shape().with(axis, (x.shape()[axis] - size) / step + 1));
}

/// Repeats each element along `axis` in place, or else the whole axis.
inline Var repeat(const Var& x, i64 axis, i64 times, bool each_element) {
  const i64 place = each_element ? axis + 1 : axis;
  return reshape(expand(unsqueeze(x, place), x.shape().inserting(place, times)),
                 x.shape().with(axis, x.shape()[axis] * times));
}

/// The parts have one type.
TINYGRAD_OUTLINE inline Var cat(const Vector<Var>& parts, i64 axis) {
  if (parts.size() == 1) return parts[0];
  Ints shape = parts[0].shape().with(axis, 0);
  for (const Var& part : parts) shape[axis] += part.shape()[axis];
  return primitive(Op::cat, parts[0].dtype(), shape, parts, {axis});
}

/// Stores `x`, in the axis order `order` if one is given.
inline Var contiguous(const Var& x, const Ints& order = {}) {
  return primitive(Op::contiguous, x.dtype(), x.shape(), {x}, attributes_of(order));
}

/// `x`, or a copy of it if it is memory that the user may change once what depends on it is realized.
inline Var unshared(const Var& x) { return x.value->is_borrowed ? contiguous(x) : x; }

/// The same value with a history of its own, so that it can be differentiated by apart from `x`.
inline Var alias(const Var& x) { return with_history(x.value, Op::contiguous, {x}, {}); }

inline Var contiguous_backward(const Var& x) {
  return with_gradient(x, {x}, [](const Backward& step) { return contiguous(step.dy); });
}

}  // namespace tinygrad::detail::ops
TINYGRAD_END_COLD

// Reads a slice past the writes to other slices. A loop that collects its outputs with `with_slice` then never reads an
// older state of them, so each write happens in place, and the gradient of each output is a slice of one tensor.
#pragma once

#include "tinygrad/ir/geometry.hpp"
#include "tinygrad/ir/node.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// The positions that `indices` name, if a `with_slice` at a fixed start made them for `indexed`.
inline Optional<AxisRange> range_named_by(Node indices, i64 axis, Node indexed) {
  if (indices->shape.with(axis, 0) != indexed->shape.with(axis, 0)) return std::nullopt;
  Node vector = indices->op == Op::expand ? indices[0] : indices;
  if (vector->shape.product() != indices->shape[axis] || vector->shape[axis] != indices->shape[axis])
    return std::nullopt;
  if (vector->op == Op::reshape) vector = vector[0];
  if (vector->op != Op::window || vector[0]->op != Op::iota) return std::nullopt;
  const Optional<AxisRange> range = range_of_slice(decode_windows(vector->attributes), vector[0]->shape, vector->shape);
  if (!range) return std::nullopt;
  return AxisRange{axis, range->start, range->count};
}

/// Whether the integers `x` differ all along `axis`, as those of a slice at any start do.
inline bool never_repeats(Node x, i64 axis) {
  const auto is_level = [&](Node y) {
    return y->op == Op::constant || (y->op == Op::expand && y[0]->shape[axis] == 1);
  };
  switch (x->op) {
    case Op::iota: return true;
    case Op::expand: return !is_level(x) && never_repeats(x[0], axis);
    case Op::reshape:
      if (x[0]->shape == x->shape) return never_repeats(x[0], axis);
      return x[0]->shape == Ints{x->shape[axis]} && never_repeats(x[0], 0);
    case Op::window:
      return range_of_slice(decode_windows(x->attributes), x[0]->shape, x->shape) && never_repeats(x[0], axis);
    case Op::add: return is_level(x[1]) ? never_repeats(x[0], axis) : is_level(x[0]) && never_repeats(x[1], axis);
    default: return false;
  }
}

/// `read`, or the same read from an earlier tensor.
inline Node past_other_slices(Node read) {
  if ((read->op != Op::window && read->op != Op::gather) || read[0]->op != Op::scatter) return read;
  const Optional<AxisRange> wanted =
      read->op == Op::gather ? range_named_by(read[1], axis_of(read), read[0])
                             : range_of_slice(decode_windows(read->attributes), read[0]->shape, read->shape);
  if (!wanted) return read;
  Nodes operands = read->operands;
  for (Node& source = operands[0]; source->op == Op::scatter && axis_of(source) == wanted->axis; source = source[0]) {
    const Optional<AxisRange> written = range_named_by(source[1], wanted->axis, source);
    if (!written) break;
    const bool is_whole_update = combiner_of(source) == Op::where && *written == *wanted &&
                                 source->lengths == read->lengths && source[1]->lengths == read->lengths &&
                                 source[2]->lengths == read->lengths;
    if (is_whole_update) return source[2];
    if (written->overlaps(*wanted)) break;
  }
  return remade(read, read->op, std::move(operands), read->attributes);
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

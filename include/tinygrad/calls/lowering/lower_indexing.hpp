// The lowerings of calls/indexing.hpp.
#pragma once

#include "tinygrad/calls/indexing.hpp"
#include "tinygrad/calls/lowering/lowered_call.hpp"
#include "tinygrad/graph/ops/gather.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::calls {

/// Throws unless `part` is no longer than `whole` on any axis but `exempt`.
inline void require_within(const Var& part, const Var& whole, i64 exempt) {
  for (int axis = 0; axis < part.rank(); ++axis) {
    if (axis != exempt) require_at_most(part.length(axis), whole.length(axis));
  }
}

/// The second operand, counted from the front of the chosen axis.
inline Var checked_indices(const char* operation, const Call& call) {
  const i64 extent = call.shape()[call.axis()];
  check_indices(operation, call[1], -extent, extent);
  Var indices = ops::from_end(call[1], call[0], call.axis());
  if (call[0].length(call.axis()).varies()) {
    const Var is_inside = (indices >= 0) & (indices < ops::extent_along(call[0], call.axis()));
    check_all(is_inside, text_of(operation, ": an index lies beyond the length of its axis").c_str());
  }
  if (call.has(Key::axis)) require_within(indices, call[0], call.axis());
  return indices;
}

/// The corner of the source that the indices cover.
inline Var scattered_updates(const Call& call) {
  Var source = stored_as("scatter", call[2], call.dtype());
  if (source.rank() == 0) return ops::expand_like(source, call[1]);
  require_within(call[1], source, -1);
  for (int axis = 0; axis < source.rank(); ++axis) {
    if (source.length(axis) != call[1].length(axis)) source = ops::padded_along(source, axis, call.shape(1)[axis]);
  }
  return ops::with_lengths(source, call[1].lengths());
}

TINYGRAD_API Var subscript::lower(const Call& call) { return ops::rows(call[0], checked_indices("operator[]", call)); }

TINYGRAD_API Var gather::lower(const Call& call) {
  return ops::gather(call[0], call.axis(), checked_indices("gather", call));
}

TINYGRAD_API Var scatter::lower(const Call& call) {
  return ops::scatter(Op::where, call[0], call.axis(), checked_indices("scatter", call), scattered_updates(call));
}

TINYGRAD_API Var scatter_add::lower(const Call& call) {
  return ops::scatter(Op::add, call[0], call.axis(), checked_indices("scatter_add", call), scattered_updates(call));
}

TINYGRAD_API Var scatter_reduce::lower(const Call& call) {
  constexpr Op combiners[] = {Op::where, Op::add, Op::add, Op::mul, Op::max, Op::min};  // by tag::Combination
  const Var indices = checked_indices("scatter_reduce", call);
  const auto combined = [&](const Var& base, const Var& source) {
    const auto scattered = call.has(Key::exclude_self) ? ops::scatter_excluding_base : ops::scatter;
    return scattered(combiners[call.value(Key::reduction)], base, call.axis(), indices, source);
  };
  Var total = combined(call.working(), ops::cast(scattered_updates(call), computed_as(call.dtype())));
  if (call.value(Key::reduction) != tag::average) return total;
  const Var count = combined(ops::full_like(call[0], 1, DType::i32), ops::full_like(call[1], 1, DType::i32));
  return is_float(call.dtype()) ? total / count : ops::floor_div(total, count);
}

TINYGRAD_API Var one_hot::lower(const Call& call) {
  check_indices("one_hot", call[0], 0, call.value(Key::classes));
  return ops::one_hot(call[0], call.value(Key::classes));
}

}  // namespace tinygrad::detail::calls
TINYGRAD_END_COLD

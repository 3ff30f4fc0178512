// The lowerings of calls/bounding.hpp.
#pragma once

#include "tinygrad/base/element.hpp"
#include "tinygrad/calls/bounding.hpp"
#include "tinygrad/calls/lowering/lowered_call.hpp"
#include "tinygrad/graph/ops/gather.hpp"
#include "tinygrad/graph/ops/scan.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::calls {

/// The length that the scalar integer `count` holds, which must be from 0 to `bound`. Outside a recording a tensor is
/// read at once.
inline Length length_from(const Var& count, i64 bound) {
  Length length;
  if (count.value->op == Op::length) {
    length = length_in(*count.value);
  } else if (count.weak || count.value->op == Op::constant) {
    length = known_length(ops::number_of(count).bits, bound);
  } else if (LengthLog* const log = thread_context().lengths) {
    const int earlier = position_where(log->computed, [&](const auto& each) { return each.source == count.value; });
    length = (earlier >= 0 ? log->computed[earlier] : log->computed.push_back({log->add_unknown(bound), count.value}))
                 .length;
  } else {
    u64 element = 0;
    to_host(count, &element);
    length = known_length(element_at(&element, count.dtype(), 0).bits, bound);
  }
  require_at_least(length, 0);
  require_at_most(length, Length::fixed(bound));
  length.bound = bound;
  return length;
}

TINYGRAD_API Var first::lower(const Call& call) {
  const Length whole = call[0].length(call.axis());
  const Length length = length_from(call[1], whole.bound);
  require_at_most(length, whole);
  return ops::first(call[0], call.axis(), length);
}

TINYGRAD_API Var padded::lower(const Call& call) {
  return call[1] ? ops::padded(call[0], stored_as("padded", call[1], call.dtype())) : ops::padded(call[0]);
}

/// Where `flags` are true, counted row-major as if each bounded axis were at its bound.
inline Var true_positions(const Var& flags) {
  const Var all = ops::flatten(ops::padded(flags));
  const Var ones = ops::cast(all, DType::i32);
  const Var places = ops::where(all, ops::cast(ops::cumsum(ones, 0), DType::i32) - 1, -1);
  const Var positions = ops::scatter(Op::where, ops::zeros_like(ones), 0, places, ops::iota(all.numel()));
  return ops::first(positions, 0, length_from(ops::sum(ones), all.numel()));
}

TINYGRAD_API Var nonzero::lower(const Call& call) {
  const Var positions = true_positions(ops::cast(detail::detach(call[0]), DType::boolean));
  if (call.rank() == 0) return ops::expand(ops::unsqueeze(positions, 1), call.result.shape);
  Vector<Var> coordinates;
  i64 stride = positions.length(0).bound;
  for (int axis = 0; axis < call.rank(); ++axis) {
    const i64 extent = call[0].length(axis).bound;
    stride /= extent;
    coordinates.push_back(ops::unsqueeze(ops::fmod(ops::binary(Op::div, positions, stride), extent), 1));
  }
  return ops::cat(coordinates, 1);
}

TINYGRAD_API Var masked_select::lower(const Call& call) {
  const Var both = ops::where(call[1], call[0], ops::zeros({}, call.dtype()));  // Broadcasts, and compares the lengths.
  const Var mask = ops::with_lengths(ops::expand_like(call[1], both), both.lengths());
  return ops::take(ops::flatten(ops::padded(both)), 0, true_positions(mask));
}

TINYGRAD_API Var extent::lower(const Call& call) { return scalar_of(call[0].length(call.axis())); }

TINYGRAD_API Var positions::lower(const Call& call) { return ops::positions_along(call[0], call.axis()); }

}  // namespace tinygrad::detail::calls
TINYGRAD_END_COLD

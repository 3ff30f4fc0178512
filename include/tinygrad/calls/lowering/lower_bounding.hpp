// The lowerings of calls/bounding.hpp.
#pragma once

#include "tinygrad/base/element.hpp"
#include "tinygrad/calls/bounding.hpp"
#include "tinygrad/calls/lowering/lowered_call.hpp"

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

TINYGRAD_API Var extent::lower(const Call& call) { return scalar_of(call[0].length(call.axis())); }

TINYGRAD_API Var positions::lower(const Call& call) { return ops::positions_along(call[0], call.axis()); }

}  // namespace tinygrad::detail::calls
TINYGRAD_END_COLD

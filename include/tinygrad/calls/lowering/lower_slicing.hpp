// The lowerings of calls/slicing.hpp.
#pragma once

#include "tinygrad/calls/lowering/lower_bounding.hpp"
#include "tinygrad/calls/lowering/lowered_call.hpp"
#include "tinygrad/calls/slicing.hpp"
#include "tinygrad/graph/ops/gather.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::calls {

/// Throws unless `count` elements from `start` on fit in an axis of `length`, of which at least one is bounded.
inline void require_room(i64 start, const Length& count, const Length& length) {
  if (start < 0) {
    require_at_least(length, -start);
    require_at_most(count, Length::fixed(-start));
  } else if (!count.varies()) {
    require_at_least(length, start + count.value);
  } else if (!length.varies()) {
    require_at_most(count, Length::fixed(length.value - start));
  } else {
    require_at_most(length_from(scalar_of(count) + ops::number(start), length.bound), length);
  }
}

/// Where `count` elements start along `axis` of `x`. An integer must fit; a tensor is treated like an index.
inline Var checked_start(const char* operation, const Var& start, const Length& count, const Var& x, i64 axis) {
  const Length length = x.length(axis);
  const bool varies = count.varies() || length.varies();
  if (!start.weak) {
    const Var first = ops::from_end(start, x, axis);
    if (varies) {
      const Var fits = (first >= 0) & (first <= scalar_of(length) - scalar_of(count));
      check_all(fits, text_of(operation, ": the elements do not fit in their axis").c_str());
    } else {
      check_indices(operation, first, 0, length.bound - count.bound + 1);
    }
    return start;
  }
  const Number written = ops::number_of(start);
  const i64 first = written.bits < 0 ? written.bits + length.bound : written.bits;
  const i64 least = count.varies() ? 0 : count.value;
  if (!written.fits(DType::i64) || first < 0 || first > length.bound - least) {
    fail(operation, least, " elements from position ", written.bits, " do not fit in an axis of extent ", length.bound);
  }
  if (varies) require_room(written.bits, count, length);
  return ops::number(length.varies() ? written.bits : first);
}

TINYGRAD_API Var slice::lower(const Call& call) {
  Var x = call[0];
  int along = 0;
  for (const Argument& argument : call) {
    if (argument.key != Key::slice) continue;
    const int axis = along++;
    if (argument.values[0] == tag::one_position && x.length(axis).varies()) {
      x = ops::narrow(x, axis, checked_start("slice", argument.values[1], Length::fixed(1), x, axis), 1);
      continue;
    }
    const Selection selection = select_positions(argument.values, call.shape()[axis]);
    x = ops::slice(x, axis, selection.start, selection.count, selection.step);
  }
  return ops::reshape(x, call.result.shape);
}

TINYGRAD_API Var narrow::lower(const Call& call) {
  const i64 count = call.value(Key::length);
  const Var start = checked_start("narrow", call[1], Length::fixed(count), call[0], call.axis());
  return ops::narrow(call[0], call.axis(), start, count);
}

TINYGRAD_API Var with_slice::lower(const Call& call) {
  const i64 along = call.axis();
  for (int axis = 0; axis < call.rank(); ++axis) {
    if (axis != along) require_lengths(call[0].length(axis), LengthCondition::Relation::equal, call[2].length(axis));
  }
  return ops::with_slice(call[0], along, checked_start("with_slice", call[1], call[2].length(along), call[0], along),
                         call[2]);
}

TINYGRAD_API Var piece::lower(const Call& call) {
  const Selection chosen = selection(call);
  return ops::slice(call[0], call.axis(), chosen.start, chosen.count, chosen.step);
}

}  // namespace tinygrad::detail::calls
TINYGRAD_END_COLD

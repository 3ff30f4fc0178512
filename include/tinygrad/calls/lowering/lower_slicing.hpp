// The lowerings of calls/slicing.hpp.
#pragma once

#include "tinygrad/calls/lowering/lowered_call.hpp"
#include "tinygrad/calls/slicing.hpp"
#include "tinygrad/graph/ops/gather.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::calls {

/// An integer start must fit; a tensor is treated like an index.
inline Var checked_start(const char* operation, const Var& start, i64 count, i64 extent) {
  if (!start.weak) {
    check_indices(operation, ops::from_end(start, extent), 0, extent - count + 1);
    return start;
  }
  const Number written = ops::number_of(start);
  const i64 first = written.bits < 0 ? written.bits + extent : written.bits;
  if (!written.fits(DType::i64) || first < 0 || first > extent - count) {
    fail(operation, count, " elements from position ", written.bits, " do not fit in an axis of extent ", extent);
  }
  return ops::number(first);
}

TINYGRAD_API Var slice::lower(const Call& call) {
  Var x = call[0];
  int along = 0;
  for (const Argument& argument : call) {
    if (argument.key != Key::slice) continue;
    const Selection selection = select_positions(argument.values, call.shape()[along]);
    x = ops::slice(x, along++, selection.start, selection.count, selection.step);
  }
  return ops::reshape(x, call.result.shape);
}

TINYGRAD_API Var narrow::lower(const Call& call) {
  const i64 count = call.value(Key::length);
  return ops::narrow(call[0], call.axis(), checked_start("narrow", call[1], count, call.shape()[call.axis()]), count);
}

TINYGRAD_API Var with_slice::lower(const Call& call) {
  const i64 along = call.axis();
  return ops::with_slice(call[0], along,
                         checked_start("with_slice", call[1], call.shape(2)[along], call.shape()[along]), call[2]);
}

TINYGRAD_API Var piece::lower(const Call& call) {
  const Selection chosen = selection(call);
  return ops::slice(call[0], call.axis(), chosen.start, chosen.count, chosen.step);
}

}  // namespace tinygrad::detail::calls
TINYGRAD_END_COLD

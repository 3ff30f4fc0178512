// The lowerings of calls/fourier.hpp.
#pragma once

#include "tinygrad/calls/fourier.hpp"
#include "tinygrad/calls/lowering/lowered_call.hpp"
#include "tinygrad/routines/fourier_ops.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::calls {

TINYGRAD_API Var complex_transform(const Var& x, i64 bins, bool is_inverse) {
  return ops::dft(x, {.length = x.shape()[x.rank() - 2], .bins = bins, .is_inverse = is_inverse});
}

TINYGRAD_API Var rfft::lower(const Call& call) { return ops::rfft(call.working()); }

TINYGRAD_API Var irfft::lower(const Call& call) { return ops::irfft(call.working(), call.result.shape.back()); }

TINYGRAD_API Var stft::lower(const Call& call) { return ops::stft(call.working(), call.working(1), hop(call)); }

TINYGRAD_API Var istft::lower(const Call& call) {
  return ops::istft(call.working(), call.working(1), stft::hop(call), call.result.shape.back());
}

}  // namespace tinygrad::detail::calls
TINYGRAD_END_COLD

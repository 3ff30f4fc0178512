// Random tensors. Each element is a function of a key and its position alone, so it is the same on every device,
// for any number of threads and however often it is recomputed.
#pragma once

#include <cmath>
#include <numbers>

#include "tinygrad/graph/ops/reduce.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::ops {

/// 64 bits for each real element, from position `first` of the key's sequence on.
inline Var random_bits(const Var& key, const Ints& shape, i64 first = 0, const Lengths& lengths = {}) {
  return binary(Op::random_bits, key, real_positions(shape, lengths, DType::u64) + first);
}

/// In [0, 1), from the low `digits` of `bits`.
inline Var fraction(const Var& bits, int digits, DType dtype) {
  const Var whole = cast(bits, digits < 32 ? DType::i32 : DType::i64) & ((i64{1} << digits) - 1);
  return cast(whole, dtype) * std::ldexp(1.0, -digits);
}

constexpr int digits_in(DType dtype) {
  return dtype == DType::f64 ? 53 : dtype == DType::f32 ? 24 : dtype == DType::f16 ? 11 : 8;
}

/// In [0, 1) also after rounding to `dtype`, but still in the type that `dtype` is computed in.
inline Var rand(const Var& key, const Ints& shape, DType dtype, const Lengths& lengths = {}) {
  return fraction(random_bits(key, shape, 0, lengths), digits_in(dtype), computed_as(dtype));
}

/// By the Box-Muller transform, in the type that `dtype` is computed in.
inline Var randn(const Var& key, const Ints& shape, DType dtype) {
  const DType real = computed_as(dtype);
  const Var bits = random_bits(key, shape);
  const Var more_bits = real == DType::f64 ? random_bits(key, shape, shape.product()) : bits >> 32;
  const Var radius = sqrt(log(1 - fraction(bits, digits_in(real), real)) * -2);
  return radius * function<Op::cos>(fraction(more_bits, digits_in(real), real) * (2 * std::numbers::pi));
}

inline Var randint(const Var& key, const Ints& shape, i64 low, i64 high) {
  const Var span = number(static_cast<u64>(high) - static_cast<u64>(low));
  return cast(fmod(random_bits(key, shape), span), DType::i64) + number(low);
}

inline Var dropout(const Var& x, const Var& probability, const Var& key) {
  const double p = number_of(probability).real();
  return where(rand(key, x.shape(), DType::f32, x.lengths()) >= probability, x, 0) * number(p < 1 ? 1 / (1 - p) : 0);
}

/// One index along the last axis for each row: the first of exponential clocks that run at the rates in `weights`.
/// A row that is no distribution gives its length, which is no position in it.
inline Var multinomial(const Var& weights, const Var& key) {
  const Ints last{weights.rank() - 1};
  const Var peak = max(detach(weights), last);
  const Var is_distribution = (min(detach(weights), last) >= 0) & (peak > 0) & (peak < infinity);
  const Var wait = -log1p(-(rand(key, weights.shape(), DType::f32, weights.lengths()) * (1 - 0x1p-23) + 0x1p-25));
  // As shares of the largest, no weights overflow or vanish in the division.
  return where(is_distribution, argmax(weights / peak / wait, last, true), extent_along(weights, last[0]));
}

}  // namespace tinygrad::detail::ops
TINYGRAD_END_COLD

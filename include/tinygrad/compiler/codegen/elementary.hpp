// Functions spelled out in arithmetic, so that they vectorise and give the same bits in every kernel and lane.
// The float32 ones are within 4 units in the last place, unless said.
#pragma once

#include <initializer_list>
#include <numbers>

#include "tinygrad/ir/scalar.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

inline Node fused(Node a, const Operand& b, const Operand& c) {
  return apply(Op::fma, Nodes{a, b.beside(a), c.beside(a)});
}

/// Coefficients come lowest power first.
inline Node polynomial(Node x, std::initializer_list<double> coefficients) {
  const double* next = coefficients.end();
  Node sum = constant_like(x, *--next);
  while (next != coefficients.begin()) sum = fused(x, sum, *--next);
  return sum;
}

inline Node bits_of(Node x) { return bitcast(x, integer_of(bytes_of(x.dtype()), true)); }
inline Node magnitude(Node x) { return bitcast(bits_of(x) & highest_of(bits_of(x).dtype()), x.dtype()); }

/// `size` is not negative.
inline Node with_sign_of(Node size, Node x) {
  return bitcast(bits_of(size) | (bits_of(x) & lowest_of(bits_of(x).dtype())), x.dtype());
}

/// NaN passes through.
inline Node at_most(Node x, double limit) { return select(x > limit, limit, x); }

// ln 2 in two parts. The first has few bits, so that its product with an exponent is exact.
inline constexpr double ln2_high = 0x1.63p-1;
inline constexpr double ln2_low = std::numbers::ln2 - ln2_high;

/// e^x = 2^exponent * (1 + excess)
struct Exponential {
  Node exponent;
  Node excess;
};

inline Exponential split_exponential(Node x) {
  constexpr double rounder = 0x1.8p23;  // Adding it leaves the nearest integer in the low bits.
  const Node shifted = fused(x, std::numbers::log2e, rounder);
  const Node whole = shifted - rounder;
  const Node r = fused(whole, -ln2_low, fused(whole, -ln2_high, x));
  const Node tail = polynomial(r, {0.500000001, 0.16666577, 0.0416664649, 0.00836318012, 0.00139336504});
  return {bits_of(shifted) - 0x4b400000, fused(r * r, tail, r)};
}

inline Node power_of_two(Node exponent) { return bitcast((exponent + 127) << 23, DType::f32); }

inline Node exp_f32(Node x) {
  // Computing a result that underflows is slow on some processors, and masked attention asks for many.
  const Node vanishes = x < -104.0;
  const auto [exponent, excess] = split_exponential(select(vanishes, 0.0, at_most(x, 89)));
  const Node half_of_it = exponent >> 1;  // Two factors reach subnormals and infinity.
  return select(vanishes, 0.0, (excess + 1.0) * power_of_two(half_of_it) * power_of_two(exponent - half_of_it));
}

/// e^x for x <= 0, as a softmax needs it. What is lost beside its largest term is 0, so that no product is subnormal.
inline Node softmax_exp_f32(Node x) {
  const auto [exponent, excess] = split_exponential(x);
  const Node scale = power_of_two(exponent);
  return select(x < -70.0, 0.0, fused(excess, scale, scale));
}

/// 1 + e^-x, the reciprocal of the sigmoid, in half the instructions: a tiny power is lost in the sum, and a huge one
/// may have a relative error of 2e-6 and overflow from x = -88.4 on.
inline Node one_plus_exp_of_minus_f32(Node x) {
  constexpr double rounder = 0x1.8p23 + 127;  // Adding it leaves a biased exponent in the low bits.
  const Node bounded = at_most(select(x < -88.7, -88.7, x), 30);
  const Node shifted = fused(bounded, -std::numbers::log2e, rounder);
  const Node rest = fused(bounded, -std::numbers::log2e, constant_like(x, rounder) - shifted);
  const Node power = polynomial(rest, {1, 0.693146978, 0.240222421, 0.0555073374, 0.00967151281, 0.00132647272});
  return fused(bitcast(bits_of(shifted) << 23, DType::f32), power, 1.0);
}

/// For x in [-20, 40].
inline Node small_expm1(Node x) {
  const auto [exponent, excess] = split_exponential(x);
  const Node scale = power_of_two(exponent);
  return select(equal(x, 0.0), x, fused(scale, excess, scale - 1.0));
}

inline Node expm1_f32(Node x) {
  return select(x > 40.0, exp_f32(x), small_expm1(select(x < -20.0, -20.0, at_most(x, 40))));
}

inline Node tanh_f32(Node x) {
  const Node grown = small_expm1(at_most(magnitude(x), 10) * 2.0);
  return with_sign_of(divide(grown, grown + 2.0), x);
}

/// x = 2^exponent * e^rest, with `rest` between -0.35 and 0.35, if x is positive and finite.
struct Logarithm {
  Node exponent;
  Node rest;
};

inline Logarithm split_logarithm(Node x) {
  constexpr int root_half = 0x3f3504f3;
  const Node subnormal = x < 0x1p-126;
  const Node bits = bits_of(select(subnormal, x * 0x1p24, x)) - root_half;
  const Node exponent = cast(bits >> 23, DType::f32) - select(subnormal, constant_like(x, 24), 0.0);
  // With the mantissa 1 + f in [sqrt(1/2), sqrt(2)) and s = f / (2 + f): log(1 + f) = 2 atanh(s), and 2 s = f - s f.
  const Node f = bitcast((bits & 0x7fffff) + root_half, DType::f32) - 1.0;
  const Node s = divide(f, f + 2.0);
  const Node series = s * s * polynomial(s * s, {2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9});
  return {exponent, fused(s, series - f, f)};
}

/// `logarithm` where x has a finite one.
inline Node with_ends_of_log(Node x, Node logarithm) {
  const Node special = select(equal(x, 0.0), -infinity, select(x < 0.0, not_a_number, x));
  return select((x > 0.0) & (x < infinity), logarithm, special);
}

inline Node log_f32(Node x) {
  const auto [exponent, rest] = split_logarithm(x);
  return with_ends_of_log(x, fused(exponent, ln2_high, fused(exponent, ln2_low, rest)));
}

/// Exact for powers of two.
inline Node log2_f32(Node x) {
  const auto [exponent, rest] = split_logarithm(x);
  return with_ends_of_log(x, fused(rest, std::numbers::log2e, exponent));
}

/// Only the last sum rounds by much, which makes it exact for powers of ten.
inline Node log10_f32(Node x) {
  constexpr double of_two_high = 0x1.344p-2;
  constexpr double of_two_low = std::numbers::ln2 * std::numbers::log10e - of_two_high;
  const auto [exponent, rest] = split_logarithm(x);
  return with_ends_of_log(x, fused(exponent, of_two_high, fused(rest, std::numbers::log10e, exponent * of_two_low)));
}

/// Corrects for the rounding of 1 + x.
inline Node log1p_f32(Node x) {
  const Node sum = x + 1.0;
  return select(equal(sum, 1.0) | equal(x, infinity), x, log_f32(sum) * divide(x, sum - 1.0));
}

/// Least-squares fits of erf(x) / x on [0, 1], and of log(erfc(x)) on [1, 4].
inline Node erf_f32(Node x) {
  const Node size = at_most(magnitude(x), 4);
  const Node near = size * polynomial(size * size, {1.12837917, -0.376126269, 0.112835975, -0.0268543288, 0.00518931194,
                                                    -0.000801885499, 7.88249712e-05});
  const auto [exponent, excess] =
      split_exponential(polynomial(size - 1.0, {-1.84960554, -2.63896483, -0.843144031, -0.0413908257, 0.00969686491,
                                                -0.00168084647, 0.000147872583}));
  const Node far = constant_like(x, 1) - (excess + 1.0) * power_of_two(exponent);
  return with_sign_of(select(size >= 1.0, far, near), x);
}

/// Threefry-2x32 with 20 rounds (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3", 2011).
inline Node threefry(Node key, Node counter) {
  constexpr int rotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  const auto low = [](Node word) { return cast(word, DType::u32); };
  const Node keys[] = {low(key), low(key >> 32), low(key) ^ low(key >> 32) ^ 0x1bd11bda};
  Node a = low(counter) + keys[0];
  Node b = low(counter >> 32) + keys[1];
  for (int round = 0; round < 20; ++round) {
    const int rotation = rotations[round % 8];
    a = a + b;
    b = ((b << rotation) | (b >> (32 - rotation))) ^ a;
    if (round % 4 < 3) continue;
    const int injection = round / 4 + 1;
    a = a + keys[injection % 3];
    b = b + (keys[(injection + 1) % 3] + injection);
  }
  return (cast(b, DType::u64) << 32) | cast(a, DType::u64);
}

/// The same conversions as base/half.hpp.
inline Node widen(Node narrow) {
  const Node bits = cast(bitcast(narrow, DType::u16), DType::i32);
  if (narrow.dtype() == DType::bf16) return bitcast(bits << 16, DType::f32);
  const Node size = bits & 0x7fff;
  const Node normal = (size << 13) + select(size >= 0x7c00, constant_like(size, 0x70000000), 0x38000000);
  const Node unsigned_bits = select(size < 0x400, bits_of(cast(size, DType::f32) * 0x1p-24), normal);
  return bitcast(unsigned_bits | ((bits & 0x8000) << 16), DType::f32);
}

inline Node narrow(Node x, DType dtype) {
  const Node word = bits_of(x);
  const Node size = word & 0x7fffffff;
  const Node is_nan = size > 0x7f800000;
  if (dtype == DType::bf16) {
    return bitcast(cast(select(is_nan, 0x7fc0, (word + 0x7fff + ((word >> 16) & 1)) >> 16), DType::u16), dtype);
  }
  const Node subnormal = bits_of(bitcast(size, DType::f32) + 0.5) - 0x3f000000;
  const Node normal = (size - 0x38000000 + 0xfff + ((size >> 13) & 1)) >> 13;
  const Node beyond = select(is_nan, constant_like(size, 0x7e00), 0x7c00);
  const Node rounded = select(size >= 0x47800000, beyond, select(size < 0x38800000, subnormal, normal));
  return bitcast(cast(rounded | ((word >> 16) & 0x8000), DType::u16), dtype);
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

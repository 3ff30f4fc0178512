// The C library's functions, which it has for scalars only, spelled out in arithmetic for a CPU's vectors. A formula
// serves the usual arguments, and gives NaN for the rest, which `Op::or_library` then leaves to the library.
// Coefficients are least-squares fits. Every result is within 4 units in the last place.
#pragma once

#include <initializer_list>
#include <numbers>

#include "tinygrad/compiler/codegen/elementary.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::usual {

inline bool is_single(Node x) { return x.dtype() == DType::f32; }
inline Node only_if(Node condition, Node value) { return select(condition, value, not_a_number); }

/// The nearest integer to a number of modest size, as a float and in the low bits of an integer as wide.
struct Rounded {
  Node whole;
  Node low_bits;
};

inline Rounded rounded(Node x) {
  const double rounder = is_single(x) ? 0x1.8p23 : 0x1.8p52;
  return {(x + rounder) - rounder, bits_of(x + rounder)};
}

// Exponentials and logarithms.

inline Node two_to_the(const Rounded& exponent) {
  return is_single(exponent.whole) ? power_of_two(exponent.low_bits)
                                   : bitcast((exponent.low_bits + 1023) << 52, DType::f64);
}

// ln 2 in two parts, the first of 32 bits.
inline constexpr double wide_ln2_high = 0x1.62e42feep-1;
inline constexpr double wide_ln2_low = 0x1.a39ef35793c76p-33;

/// e^x = scale * (1 + excess)
struct Power {
  Node scale;
  Node excess;
};

/// For an x whose power is a normal number.
inline Power split_power(Node x) {
  if (is_single(x)) {
    const auto [exponent, excess] = split_exponential(x);
    return {power_of_two(exponent), excess};
  }
  const Rounded exponent = rounded(x * std::numbers::log2e);
  const Node r = fused(exponent.whole, -wide_ln2_low, fused(exponent.whole, -wide_ln2_high, x));
  const Node tail =
      polynomial(r, {0.5, 0.16666666666666677, 0.04166666666666668, 0.008333333333321438, 0.001388888888887744,
                     0.00019841269886592484, 2.4801587340638526e-05, 2.7557243748122972e-06, 2.7557259175141023e-07,
                     2.5109197234105762e-08, 2.0919514554191514e-09});
  return {two_to_the(exponent), fused(r * r, tail, r)};
}

inline Node has_normal_power(Node x) { return magnitude(x) < (is_single(x) ? 87 : 708); }

/// Masks ask for many results of 0, so those are usual too.
inline Node exp(Node x) {
  const auto [scale, excess] = split_power(x);
  return select(x < -746.0, 0.0, only_if(has_normal_power(x), fused(excess, scale, scale)));
}

inline Node expm1(Node x) {
  const auto [scale, excess] = split_power(x);
  return select(equal(x, 0.0), x, only_if(has_normal_power(x), fused(excess, scale, scale - 1.0)));
}

/// Exact for whole numbers.
inline Node exp2(Node x) {
  const Rounded exponent = rounded(x);
  const auto [scale, excess] = split_power((x - exponent.whole) * std::numbers::ln2);
  const Node power = fused(excess, scale, scale) * two_to_the(exponent);
  return select(x < -1076.0, 0.0, only_if(magnitude(x) < (is_single(x) ? 125 : 1021), power));
}

inline Node log(Node x) {
  if (is_single(x)) return log_f32(x);
  constexpr i64 root_half = 0x3fe6a09e667f3bcd;
  constexpr i64 bits_of_one = i64{1023} << 52;
  // As in `split_logarithm`. The exponent becomes a double by lying in the low bits of 2^52.
  const Node bits = bitcast(x, DType::u64) + (bits_of_one - root_half);
  const Node exponent = bitcast((bits >> 52) | (i64{0x433} << 52), DType::f64) - (0x1p52 + 1023);
  const Node f = bitcast((bits & ((i64{1} << 52) - 1)) + root_half, DType::f64) - 1.0;
  const Node s = divide(f, f + 2.0);
  const Node series = s * s *
                      polynomial(s * s, {0.6666666666666725, 0.39999999999462227, 0.2857142873368712, 0.222221993327319,
                                         0.18183530062350892, 0.15314821253489347, 0.14789113686223437});
  const Node logarithm = fused(exponent, wide_ln2_high, fused(exponent, wide_ln2_low, fused(s, series - f, f)));
  return only_if((x >= 0x1p-1022) & (x < infinity), logarithm);
}

/// Adds what the rounding of 1 + x has lost.
inline Node log1p(Node x) {
  const Node sum = x + 1.0;
  return select(equal(sum, 1.0), x, log(sum) + divide(x - (sum - 1.0), sum));
}

/// For float32, by way of float64, as the exponent multiplies the logarithm's error.
inline Node pow(Node base, Node exponent) {
  return cast(exp(log(cast(base, DType::f64)) * cast(exponent, DType::f64)), DType::f32);
}

/// For float64, in the way of `erf_f32`.
inline Node erf(Node x) {
  const Node size = at_most(magnitude(x), 6);
  const Node near =
      size * polynomial(size * size, {1.1283791670955126, -0.37612638903183454, 0.11283791670942442,
                                      -0.02686617064289931, 0.005223977604689966, -0.0008548325870703971,
                                      0.00012055292035174393, -1.4924685750072198e-05, 1.6446833684025832e-06,
                                      -1.6204216644959769e-07, 1.370256913134439e-08, -7.764805895007783e-10});
  const Node log_of_rest = polynomial(
      size - 1.0, {-1.8496055099332482, -2.6389675142347886, -0.8431072563587313, -0.04156109803984376,
                   0.010033825346646178, -0.0019779023534827866, 0.0002373214495591093, 2.6281199600814773e-05,
                   -2.7166609509699406e-05, 9.62107994057386e-06, -2.0742835896663624e-06, 1.5567823816993102e-07,
                   8.916648336521601e-08, -4.799140860729681e-08, 1.3493134228676486e-08, -2.513933300683208e-09,
                   3.1067114966103573e-10, -2.316390721918692e-11, 7.890419981731615e-13});
  return with_sign_of(select(size >= 1.0, constant_like(x, 1) - exp(log_of_rest), near), x);
}

// Hyperbolic functions.

inline Node sinh(Node x) {
  const Node grown = expm1(magnitude(x));
  return with_sign_of((grown + divide(grown, grown + 1.0)) * 0.5, x);
}

inline Node cosh(Node x) {
  const Node power = exp(magnitude(x));
  return fused(power, 0.5, divide(0.5, power));
}

inline Node tanh(Node x) {
  const Node grown = expm1(at_most(magnitude(x), 20) * 2.0);
  return with_sign_of(divide(grown, grown + 2.0), x);
}

/// A square that overflows makes the quotient NaN.
inline Node asinh(Node x) {
  return with_sign_of(log1p(magnitude(x) + divide(x * x, square_root(x * x + 1.0) + 1.0)), x);
}

inline Node acosh(Node x) {
  const Node excess = x - 1.0;
  return only_if(x >= 1.0, log1p(excess + square_root(excess * (x + 1.0))));
}

inline Node atanh(Node x) {
  const Node size = magnitude(x);
  return only_if(size < 1.0, with_sign_of(log1p(divide(size * 2.0, constant_like(x, 1) - size)) * 0.5, x));
}

// Trigonometry.

/// x + x^3 * (the polynomial in x^2), which keeps the sign of a zero.
inline Node odd_polynomial(Node x, std::initializer_list<double> coefficients) {
  return select(equal(x, 0.0), x, fused(x * (x * x), polynomial(x * x, coefficients), x));
}

/// An angle is a number of right angles, and a rest of at most half of one.
struct Angle {
  Node right_angles;  ///< in its low bits
  Node sine;          ///< of the rest
  Node cosine;
  Node is_usual;
};

/// Subtracts in float64, and a right angle in parts of 33 bits, whose products with a count below 2^20 are exact.
inline Angle split_angle(Node x) {
  const Node wide = cast(x, DType::f64);
  const Rounded count = rounded(wide * (2 * std::numbers::inv_pi));
  Node rest = fused(count.whole, -0x1.0b4611a6p-34, fused(count.whole, -0x1.921fb544p+0, wide));
  if (is_single(x)) {
    rest = cast(rest, DType::f32);
    return {cast(count.low_bits, DType::i32), odd_polynomial(rest, {-0.166666538, 0.00833212025, -0.000195108267}),
            polynomial(rest * rest, {1, -0.5, 0.0416666456, -0.00138873106, 2.44325529e-05}), magnitude(x) < 0x1p20};
  }
  rest = fused(count.whole, -0x1.3198a2e037073p-69, rest);
  const Node has_all_digits = magnitude(rest) >= magnitude(x) * 0x1p-60;
  return {count.low_bits,
          odd_polynomial(rest, {-0.1666666666666663, 0.008333333333321903, -0.0001984126982943917,
                                2.755731357400289e-06, -2.505074084968086e-08, 1.5895850296066635e-10}),
          polynomial(rest * rest, {1.0, -0.5, 0.04166666666666659, -0.0013888888888872334, 2.48015872884534e-05,
                                   -2.755731407532637e-07, 2.087568785168629e-09, -1.1357910264424929e-11}),
          (magnitude(x) < 0x1p20) & has_all_digits};
}

/// The sine of `x` and so many right angles more.
inline Node turned_sine(Node x, int more) {
  const Angle angle = split_angle(x);
  const Node turns = angle.right_angles + more;
  const Node size = select(equal(turns & 1, 0), angle.sine, angle.cosine);
  const Node sign_bit = (turns & 2) << (8 * bytes_of(x.dtype()) - 2);
  return only_if(angle.is_usual, bitcast(bits_of(size) ^ sign_bit, x.dtype()));
}

/// For float32. In float64 the rest has been rounded twice, and the quotient would come too near the bound.
inline Node tan(Node x) {
  const Angle angle = split_angle(x);
  const Node is_even = equal(angle.right_angles & 1, 0);
  const Node rise = select(is_even, angle.sine, angle.cosine * -1.0);
  return only_if(angle.is_usual, divide(rise, select(is_even, angle.cosine, angle.sine)));
}

/// The arc tangent of rise / run, neither of which is negative.
inline Node angle_of_slope(Node rise, Node run) {
  const Node is_steep = rise > run;
  const Node slope = divide(select(is_steep, run, rise), select(is_steep, rise, run));
  const Node gentle =
      is_single(rise)
          ? odd_polynomial(slope, {-0.333332986, 0.199985281, -0.14264001, 0.10950847, -0.083993949, 0.0578865893,
                                   -0.0311060715, 0.0108757121, -0.00178487471})
          : odd_polynomial(
                slope, {-0.33333333333333104,  0.19999999999955434,   -0.14285714282744041,    0.11111111010877768,
                        -0.09090907057553181,  0.07692280361254776,   -0.06666407612759002,    0.05880545678973267,
                        -0.05253586409947306,  0.047225202892425155,  -0.04219627843195766,    0.036649848784964516,
                        -0.029914810668820947, 0.021996579433223837,  -0.013910186009619152,   0.007202436010291938,
                        -0.002887569914969593, 0.0008321313399837703, -0.00015231151364224744, 1.3237928322601228e-05});
  return select(is_steep, constant_like(rise, std::numbers::pi / 2) - gentle, gentle);
}

/// The root of 1 - x^2, from whichever form loses less.
inline Node other_side(Node x) {
  const Node one = constant_like(x, 1);
  const Node gap = one - magnitude(x);
  return square_root(select(gap < 0.5, gap * 2.0 - gap * gap, one - x * x));
}

inline Node atan(Node x) { return with_sign_of(angle_of_slope(magnitude(x), constant_like(x, 1)), x); }
inline Node asin(Node x) { return with_sign_of(angle_of_slope(magnitude(x), other_side(x)), x); }

inline Node acos(Node x) {
  const Node acute = angle_of_slope(other_side(x), magnitude(x));
  return select(x < 0.0, constant_like(x, std::numbers::pi) - acute, acute);
}

/// For float32. In float64 a quotient below 2^28 has the right whole part, and the remainder is exact.
inline Node fmod(Node dividend, Node divisor) {
  const Node a = cast(magnitude(dividend), DType::f64);
  const Node b = cast(magnitude(divisor), DType::f64);
  const Node quotient = divide(a, b);
  const Node nearest = rounded(quotient).whole;
  const Node rest = fused(nearest * -1.0, b, a);
  const Node remainder = only_if(quotient < 0x1p28, select(rest < 0.0, rest + b, rest));
  return with_sign_of(cast(remainder, DType::f32), dividend);
}

/// Nothing if `x` has no formula here.
inline Node formula_for(Node x) {
  const bool single = is_single(x);
  switch (x->op) {
    case Op::exp: return exp(x[0]);
    case Op::exp2: return exp2(x[0]);
    case Op::expm1: return expm1(x[0]);
    case Op::log: return log(x[0]);
    case Op::log1p: return log1p(x[0]);
    case Op::erf: return erf(x[0]);
    case Op::sin: return turned_sine(x[0], 0);
    case Op::cos: return turned_sine(x[0], 1);
    case Op::tan: return single ? tan(x[0]) : Node();
    case Op::asin: return asin(x[0]);
    case Op::acos: return acos(x[0]);
    case Op::atan: return atan(x[0]);
    case Op::sinh: return sinh(x[0]);
    case Op::cosh: return cosh(x[0]);
    case Op::tanh: return tanh(x[0]);
    case Op::asinh: return asinh(x[0]);
    case Op::acosh: return acosh(x[0]);
    case Op::atanh: return atanh(x[0]);
    case Op::pow: return single ? pow(x[0], x[1]) : Node();
    case Op::rem: return single ? fmod(x[0], x[1]) : Node();
    default: return {};
  }
}

/// `x` is legal, so the float32 functions of elementary.hpp are gone.
inline Node with_formula(Node x) {
  const Node formula = is_float(x.dtype()) && x->type.lanes == 1 ? formula_for(x) : Node();
  if (!formula) return x;
  return x.graph().make(Op::or_library, x->type, joined({formula}, x->operands), {static_cast<i64>(x->op)});
}

}  // namespace tinygrad::detail::usual
TINYGRAD_END_COLD

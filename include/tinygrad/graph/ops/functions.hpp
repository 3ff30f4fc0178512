// Mathematical functions and activations. Unless they say otherwise they take float32 or float64.
#pragma once

#include <cmath>
#include <numbers>

#include "tinygrad/graph/ops/arithmetic.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::ops {

template <Op op>
Var function(const Var& x) {
  return unary(op, x, float_for(x.dtype()));
}

inline Var exp(const Var& x) { return function<Op::exp>(x); }
inline Var expm1(const Var& x) { return function<Op::expm1>(x); }
inline Var log(const Var& x) { return function<Op::log>(x); }
inline Var log1p(const Var& x) { return function<Op::log1p>(x); }
inline Var sqrt(const Var& x) { return function<Op::sqrt>(x); }
inline Var tanh(const Var& x) { return function<Op::tanh>(x); }
inline Var logaddexp(const Var& a, const Var& b) { return binary(Op::logaddexp, a, b); }

inline Var reciprocal(const Var& x) { return 1 / x; }
inline Var rsqrt(const Var& x) { return 1 / sqrt(x); }
inline Var exp2(const Var& x) { return function<Op::exp2>(x); }
inline Var log2(const Var& x) { return function<Op::log2>(x); }
inline Var log10(const Var& x) { return function<Op::log10>(x); }

/// A square root whose gradient at 0 is 0, as norms and standard deviations need.
inline Var root(const Var& x) {
  return with_gradient(sqrt(x), {x}, [](const Backward& step) {
    const Var is_zero = equal(step.y, 0);
    return where(is_zero, 0, step.dy / (where(is_zero, 1, step.y) * 2));
  });
}

// These take any type, and keep it.

/// `op` is `floor`, `ceil`, `trunc` or `round`.
template <Op op>
Var to_whole(const Var& x) {
  return is_float(x.dtype()) ? function<op>(x) : x;
}

inline Var square(const Var& x) { return x * x; }

inline Var abs(const Var& x) {
  if (is_float(x.dtype())) return function<Op::abs>(x);
  return is_signed(x.dtype()) ? where(x < 0, -x, x) : x;
}

inline Var with_zero_gradient(const Var& result, const Var& x) {
  return with_gradient(result, {x}, [](const Backward&) { return Var(); });
}

inline Var sign(const Var& x) { return with_zero_gradient(cast(x > 0, x.dtype()) - cast(x < 0, x.dtype()), x); }

inline Var relu(const Var& x) {
  // Asking the result rather than x leaves x with one reader, so that it need not be stored.
  return with_gradient(maximum(detach(x), zeros({}, x.dtype())), {x},
                       [](const Backward& step) { return where(step.y <= 0, 0, step.dy); });
}

inline Var isnan(const Var& x) { return not_equal(x, x); }
inline Var isinf(const Var& x) { return equal(abs(x), infinity); }
inline Var isfinite(const Var& x) { return abs(x) < infinity; }

inline Var isclose(const Var& a, const Var& b, const Var& rtol, const Var& atol) {
  const DType real = computed_as(float_for(result_type(a, b)));
  const Var gap = abs(cast(a, real) - cast(b, real));
  return equal(a, b) | (isfinite(gap) & (gap <= abs(cast(b, real)) * rtol + atol));
}

inline Var whole_power(const Var& base, u64 exponent) {
  if (exponent == 0) return with_zero_gradient(full_like(base, 1, base.dtype()), base);
  if (exponent == 1) return base;
  const Var half_way = square(whole_power(base, exponent / 2));
  return exponent % 2 == 0 ? half_way : half_way * base;
}

/// The division comes last, so that the power does not multiply its rounding error.
inline Var reciprocal_power(const Var& base, u64 exponent) {
  const auto gradient = [](const Backward& step) { return step.dy * (step.y / step.x[0] * -step.attributes[0]); };
  return with_gradient(reciprocal(whole_power(detach(base), exponent)), {base}, gradient, {static_cast<i64>(exponent)});
}

/// By squaring. A negative exponent gives the true power rounded toward zero.
inline Var integer_power(const Var& base, const Var& exponent) {
  Var result = cast(1, base.dtype());
  Var factor = base;
  for (int bit = 0; bit < 8 * bytes_of(exponent.dtype()); ++bit) {
    result = where((exponent >> bit) & 1, result * factor, result);
    factor = square(factor);
  }
  return where((exponent < 0) & not_equal(abs(base), 1), 0, result);
}

inline Var pow(const Var& a, const Var& b) {
  constexpr double largest_literal = 8;
  const DType result = result_type(a, b);
  const Var base = cast(a, result == DType::boolean ? DType::i32 : computed_as(result));
  if (b.weak && !number_of(b).is_nan()) {
    const double exponent = number_of(b).real();
    if (std::abs(exponent) <= largest_literal && exponent == std::trunc(exponent) &&
        (exponent >= 0 || is_float(result))) {
      const auto size = static_cast<u64>(std::abs(exponent));
      return cast(exponent < 0 ? reciprocal_power(base, size) : whole_power(base, size), result);
    }
  }
  if (is_float(result)) return binary(Op::pow, a, b);
  const DType exponent_type = overflows(b, base.dtype()) ? number_of(b).dtype : base.dtype();
  return cast(integer_power(base, cast(b, exponent_type)), result);
}

inline Var signbit(const Var& x) { return bitcast(x, integer_of(bytes_of(x.dtype()), true)) < 0; }

inline Var copysign(const Var& size, const Var& source) {
  const Var result = where(signbit(source), -abs(size), abs(size));
  return with_gradient(result, {expand_like(size, result), source}, [](const Backward& step) {
    return step.operand == 0 ? step.dy * sign(step.x[0]) * sign(step.y) : Var();
  });
}

/// With C's results for zeros and infinities. At the origin the gradient is 0.
inline Var atan2(const Var& y, const Var& x) {
  const Var rise = abs(detach(y));
  const Var run = abs(detach(x));
  const Var slope = where(equal(rise, run), cast(rise > 0, y.dtype()), minimum(rise, run) / maximum(rise, run));
  const Var shallow = function<Op::atan>(slope);
  const Var acute = where(rise > run, std::numbers::pi / 2 - shallow, shallow);
  const Var angle = copysign(where(signbit(x), std::numbers::pi - acute, acute), detach(y));
  return with_gradient(angle, {expand_like(y, angle), expand_like(x, angle)}, [](const Backward& step) {
    // In units of the larger coordinate, no square overflows or vanishes.
    const Var larger = detach(maximum(abs(step.x[0]), abs(step.x[1])));
    const Var unit = where(equal(larger, 0), 1, larger);
    const Var squares = where(equal(larger, 0), 1, square(step.x[0] / unit) + square(step.x[1] / unit));
    return step.dy * ((step.operand == 0 ? step.x[1] : -step.x[0]) / unit / (squares * unit));
  });
}

/// Exact at both ends.
inline Var lerp(const Var& from, const Var& to, const Var& weight) {
  return where(abs(weight) < 0.5, from + weight * (to - from), to - (to - from) * (1 - weight));
}

/// `x * sigmoid(logit)`. As one primitive it keeps nothing for its gradient, which costs less to recompute than to
/// store.
inline Var gate(const Var& x, const Var& logit) { return binary(Op::gate, x, logit); }

inline Var sigmoid(const Var& x) { return gate(1, x); }
inline Var silu(const Var& x) { return gate(x, x); }
inline Var quick_gelu(const Var& x) { return gate(x, x * 1.702); }
inline Var softsign(const Var& x) { return x / (1 + abs(x)); }
inline Var logsigmoid(const Var& x) { return -logaddexp(-x, 0); }
inline Var mish(const Var& x) { return x * tanh(logaddexp(x, 0)); }
inline Var leaky_relu(const Var& x, const Var& slope) { return where(x > 0, x, x * slope); }

/// From 40 on it is x to the last digit of a float64, and the product may have overflowed.
inline Var softplus(const Var& x, const Var& beta) {
  const Var scaled = x * beta;
  return where(scaled > 40, x, logaddexp(scaled, 0) / beta);
}

/// (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and keeps its precision in the tail.
inline Var gelu(const Var& x) {
  constexpr double scale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return gate(x, x * (square(x) * (0.044715 * scale) + scale));
}

inline Var gelu_erf(const Var& x) { return x * ((function<Op::erf>(x * (1 / std::numbers::sqrt2)) + 1) * 0.5); }

/// Unlike `clamp`, no gradient passes at the bounds.
inline Var hardtanh(const Var& x, const Var& low, const Var& high) {
  return where(x <= low, low, where(x >= high, high, x));
}
inline Var relu6(const Var& x) { return hardtanh(x, 0, 6); }
inline Var hardsigmoid(const Var& x) { return relu6(x + 3) / 6; }
inline Var hardsigmoid(const Var& x, const Var& alpha, const Var& beta) { return hardtanh(x * alpha + beta, 0, 1); }
inline Var hardswish(const Var& x) { return x * hardsigmoid(x); }

/// The inner `where` keeps an overflow in the branch not taken out of the gradient.
inline Var exponential_unit(const Var& x, const Var& height, const Var& width) {
  return where(x > 0, x, expm1(where(x > 0, 0, x) / width) * height);
}
inline Var elu(const Var& x, const Var& alpha) { return exponential_unit(x, alpha, 1); }
inline Var celu(const Var& x, const Var& alpha) { return exponential_unit(x, alpha, alpha); }
inline Var selu(const Var& x, const Var& alpha, const Var& gamma) { return elu(x, alpha) * gamma; }
inline Var selu(const Var& x) { return selu(x, 1.6732632423543772, 1.0507009873554805); }

}  // namespace tinygrad::detail::ops
TINYGRAD_END_COLD

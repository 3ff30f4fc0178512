// What each elementwise primitive means, in plain C++. Every float is held as a double.
#pragma once

#include <cmath>
#include <vector>

#include "tinygrad/base/error.hpp"
#include "tinygrad/base/half.hpp"
#include "tinygrad/ir/op.hpp"

namespace tinygrad::detail::reference {

inline Number precise(Number x, DType dtype) { return x.as(is_float(dtype) ? DType::f64 : dtype); }

inline Number evaluate_real(Op op, double a, double b) {
  switch (op) {
    case Op::neg: return -a;
    case Op::abs: return std::abs(a);
    case Op::sqrt: return std::sqrt(a);
    case Op::exp: return std::exp(a);
    case Op::exp2: return std::exp2(a);
    case Op::expm1: return std::expm1(a);
    case Op::log: return std::log(a);
    case Op::log1p: return std::log1p(a);
    case Op::sin: return std::sin(a);
    case Op::cos: return std::cos(a);
    case Op::tanh: return std::tanh(a);
    case Op::erf: return std::erf(a);
    case Op::floor: return std::floor(a);
    case Op::add: return a + b;
    case Op::sub: return a - b;
    case Op::mul: return a * b;
    case Op::div: return a / b;
    case Op::gate: return a / (1 + std::exp(-b));
    case Op::max: return std::isnan(a) || a > b ? a : b;
    case Op::min: return std::isnan(a) || a < b ? a : b;
    case Op::less: return a < b;
    case Op::less_equal: return a <= b;
    case Op::equal: return a == b;
    default: broken(text_of("the reference has no float ", info(op).name));
  }
}

/// Of bools or integers of one type.
inline bool is_less(Number a, Number b) {
  return is_signed(a.dtype) ? a.bits < b.bits : static_cast<u64>(a.bits) < static_cast<u64>(b.bits);
}

/// `op` is `div` or `rem`.
inline Number divided(Op op, Number a, Number b) {
  const auto x = static_cast<u64>(a.bits);
  const auto y = static_cast<u64>(b.bits);
  if (y == 0) return 0;
  if (!is_signed(a.dtype)) return op == Op::div ? x / y : x % y;
  if (b.bits == -1) return op == Op::div ? 0 - x : 0;
  return op == Op::div ? a.bits / b.bits : a.bits % b.bits;
}

/// For bools and integers. The caller wraps the result.
inline Number evaluate_whole(Op op, Number a, Number b) {
  const auto x = static_cast<u64>(a.bits);
  const auto y = static_cast<u64>(b.bits);
  switch (op) {
    case Op::neg: return 0 - x;
    case Op::add: return x + y;
    case Op::sub: return x - y;
    case Op::mul: return x * y;
    case Op::div:
    case Op::rem: return divided(op, a, b);
    case Op::max: return is_less(a, b) ? b : a;
    case Op::min: return is_less(a, b) ? a : b;
    case Op::bit_not: return ~x;
    case Op::bit_and: return x & y;
    case Op::bit_or: return x | y;
    case Op::bit_xor: return x ^ y;
    case Op::shl: return y < 64 ? x << y : 0;
    case Op::shr: return is_signed(a.dtype) ? Number(a.bits >> std::min<u64>(y, 63)) : Number(y < 64 ? x >> y : 0);
    case Op::less: return is_less(a, b);
    case Op::less_equal: return !is_less(b, a);
    case Op::equal: return x == y;
    default: broken(text_of("the reference has no integer ", info(op).name));
  }
}

/// Only narrow floats round, as they do after each operation.
inline Number converted(Number x, DType dtype) {
  const auto single = static_cast<float>(x.real());
  if (dtype == DType::f16) return static_cast<float>(half(single));
  return dtype == DType::bf16 ? Number(static_cast<float>(bfloat16(single))) : precise(x, dtype);
}

inline Number evaluate_scalar(Op op, DType dtype, const std::vector<Number>& x) {
  if (op == Op::cast) return converted(x[0], dtype);
  if (op == Op::fma) return x[0].real() * x[1].real() + x[2].real();
  if (op == Op::where) return x[x[0].bits != 0 ? 1 : 2];
  if (op == Op::bit_not && dtype == DType::boolean) return x[0].bits == 0;
  if (op == Op::bitcast && bytes_of(dtype) == 8) return {dtype, x[0].bits};
  if (op == Op::bitcast) return Number(std::bit_cast<std::int32_t>(static_cast<float>(x[0].real()))).as(dtype);
  return precise(
      is_float(x[0].dtype) ? evaluate_real(op, x[0].real(), x.back().real()) : evaluate_whole(op, x[0], x.back()),
      dtype);
}

}  // namespace tinygrad::detail::reference

// What each elementwise primitive means, in plain C++. Every float is held as a double.
#pragma once

#include <cmath>
#include <vector>

#include "tinygrad/base/error.hpp"
#include "tinygrad/ir/op.hpp"

namespace tinygrad::detail::reference {

inline Number precise(Number x, DType dtype) { return x.as(is_float(dtype) ? DType::f64 : dtype); }

inline Number evaluate_real(Op op, double a, double b) {
  switch (op) {
    case Op::neg: return -a;
    case Op::abs: return std::abs(a);
    case Op::sqrt: return std::sqrt(a);
    case Op::exp: return std::exp(a);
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

/// For bools and signed integers. The caller wraps the result.
inline Number evaluate_whole(Op op, i64 a, i64 b) {
  switch (op) {
    case Op::neg: return 0 - static_cast<u64>(a);
    case Op::add: return static_cast<u64>(a) + static_cast<u64>(b);
    case Op::sub: return static_cast<u64>(a) - static_cast<u64>(b);
    case Op::mul: return static_cast<u64>(a) * static_cast<u64>(b);
    case Op::div: return b == 0 ? 0 : a / b;
    case Op::rem: return b == 0 ? 0 : a % b;
    case Op::max: return std::max(a, b);
    case Op::min: return std::min(a, b);
    case Op::bit_not: return ~a;
    case Op::bit_and: return a & b;
    case Op::bit_or: return a | b;
    case Op::bit_xor: return a ^ b;
    case Op::less: return a < b;
    case Op::less_equal: return a <= b;
    case Op::equal: return a == b;
    default: broken(text_of("the reference has no integer ", info(op).name));
  }
}

inline Number evaluate_scalar(Op op, DType dtype, const std::vector<Number>& x) {
  if (op == Op::cast) return precise(x[0], dtype);
  if (op == Op::fma) return x[0].real() * x[1].real() + x[2].real();
  if (op == Op::where) return x[x[0].bits != 0 ? 1 : 2];
  if (op == Op::bit_not && dtype == DType::boolean) return x[0].bits == 0;
  if (op == Op::bitcast) return Number(std::bit_cast<std::int32_t>(static_cast<float>(x[0].real()))).as(dtype);
  return precise(is_float(x[0].dtype) ? evaluate_real(op, x[0].real(), x.back().real())
                                      : evaluate_whole(op, x[0].bits, x.back().bits),
                 dtype);
}

}  // namespace tinygrad::detail::reference

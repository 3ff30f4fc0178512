// One element of a tensor that is known on the host, and the elementwise primitives on such elements.
#pragma once

#include <cmath>

#include "tinygrad/base/bounds.hpp"
#include "tinygrad/base/half.hpp"
#include "tinygrad/base/number.hpp"
#include "tinygrad/ir/op.hpp"

namespace tinygrad::detail::onnx {

/// A number, times the lengths of any bounded axes. Those are at least 1, and are not known until a run.
struct Element {
  Number number;
  Lengths lengths = {};

  static Element of(const Length& length) { return length.varies() ? Element{1, {length}} : Element{length.bound}; }

  [[nodiscard]] bool varies() const { return !lengths.empty(); }
  [[nodiscard]] bool is_one_length() const { return lengths.size() == 1 && number.bits == 1; }

  /// The most that it can be.
  [[nodiscard]] double bound() const {
    double most = number.real();
    for (const Length& length : lengths) most *= static_cast<double>(length.bound);
    return most;
  }
};

inline Element operator*(Element a, const Element& b) {
  a.number =
      Number(a.number.dtype, static_cast<i64>(static_cast<u64>(a.number.bits) * static_cast<u64>(b.number.bits)));
  a.lengths.append(b.lengths);
  if (a.number.bits == 0) a.lengths.clear();
  return a;
}

/// Nothing unless `b` divides `a`, whatever the lengths are.
inline Optional<Element> exact_quotient(Element a, const Element& b) {
  if (b.number.bits <= 0 || a.number.bits % b.number.bits != 0) return std::nullopt;
  a.number.bits /= b.number.bits;
  for (const Length& length : b.lengths) {
    const int place = position_where(a.lengths, [&](const Length& own) { return own.serial == length.serial; });
    if (place < 0) return std::nullopt;
    a.lengths.erase(place);
  }
  return a;
}

inline bool is_same(const Element& a, const Element& b) {
  return a.number.bits == b.number.bits && a.lengths.size() == b.lengths.size() &&
         (!a.varies() || exact_quotient(a, b));
}

/// Whether a < b, if that holds or fails for all lengths.
inline Optional<bool> is_less(const Element& a, const Element& b) {
  if (is_same(a, b)) return false;
  if (a.number.bits < 0 && a.varies()) return std::nullopt;
  if (b.number.bits < 0 && b.varies()) return std::nullopt;
  if (a.bound() < b.number.real()) return true;
  if (b.bound() <= a.number.real()) return false;
  return std::nullopt;
}

/// The arithmetic of shapes. Anything else is left to kernels, which are given the lengths.
inline Optional<Element> with_lengths(Op op, const Element& a, const Element& b) {
  const Optional<bool> less = is_less(a, b);
  const Optional<bool> greater = is_less(b, a);
  switch (op) {
    case Op::mul: return a * b;
    case Op::div: return exact_quotient(a, b);
    case Op::add:
    case Op::sub: return b.number.bits == 0 ? a : op == Op::add && a.number.bits == 0 ? b : Optional<Element>();
    case Op::less: return less ? Element{*less} : Optional<Element>();
    case Op::less_equal: return greater ? Element{!*greater} : Optional<Element>();
    case Op::equal:
      return is_same(a, b) ? Element{true} : less == true || greater == true ? Element{false} : Optional<Element>();
    case Op::min: return greater == false ? a : less == false ? b : Optional<Element>();
    case Op::max: return less == false ? a : greater == false ? b : Optional<Element>();
    default: return std::nullopt;
  }
}

inline Optional<Number> of_reals(Op op, double a, double b) {
  switch (op) {
    case Op::neg: return Number(-a);
    case Op::abs: return Number(std::abs(a));
    case Op::sqrt: return Number(std::sqrt(a));
    case Op::floor: return Number(std::floor(a));
    case Op::ceil: return Number(std::ceil(a));
    case Op::round: return Number(std::nearbyint(a));
    case Op::add: return Number(a + b);
    case Op::sub: return Number(a - b);
    case Op::mul: return Number(a * b);
    case Op::div: return Number(a / b);
    case Op::pow: return Number(std::pow(a, b));
    case Op::max: return Number(a < b || Number(b).is_nan() ? b : a);
    case Op::min: return Number(b < a || Number(b).is_nan() ? b : a);
    case Op::less: return Number(a < b);
    case Op::less_equal: return Number(a <= b);
    case Op::equal: return Number(a == b);
    default: return std::nullopt;
  }
}

/// As kernels do it: sums wrap, and dividing by zero gives zero.
inline Optional<Number> of_integers(Op op, i64 a, i64 b) {
  const auto x = static_cast<u64>(a);
  const auto y = static_cast<u64>(b);
  switch (op) {
    case Op::neg: return Number(0 - x);
    case Op::add: return Number(x + y);
    case Op::sub: return Number(x - y);
    case Op::mul: return Number(x * y);
    case Op::div: return b == 0 || b == -1 ? Number(x * y) : Number(a / b);
    case Op::rem: return Number(b == 0 || b == -1 ? 0 : a % b);
    case Op::max: return Number(std::max(a, b));
    case Op::min: return Number(std::min(a, b));
    case Op::bit_and: return Number(x & y);
    case Op::bit_or: return Number(x | y);
    case Op::bit_xor: return Number(x ^ y);
    case Op::less: return Number(a < b);
    case Op::less_equal: return Number(a <= b);
    case Op::equal: return Number(a == b);
    default: return std::nullopt;
  }
}

/// `op` of `x`, as an element of `result`. Nothing if it is left to kernels.
inline Optional<Element> evaluated(Op op, const Vector<Element>& x, DType result) {
  const Element& a = x[0];
  const Element& b = x.back();
  if (op == Op::where) return x[a.number.bits != 0 ? 1 : 2];
  if (op == Op::cast && a.varies())
    return is_integer(result) && bytes_of(result) >= 4 ? Element{a.number.as(result), a.lengths} : Optional<Element>();
  if (op == Op::cast && result == DType::f16)
    return Element{static_cast<float>(half(static_cast<float>(a.number.real())))};
  if (op == Op::cast) return result == DType::bf16 ? Optional<Element>() : Element{a.number.as(result)};
  if (op == Op::bit_not && result == DType::boolean) return Element{a.number.bits == 0};
  if (x.size() > 2 || a.number.dtype == DType::u64) return std::nullopt;
  if (a.varies() || b.varies()) return x.size() == 2 ? with_lengths(op, a, b) : std::nullopt;
  const Optional<Number> value = is_float(a.number.dtype) ? of_reals(op, a.number.real(), b.number.real())
                                                          : of_integers(op, a.number.bits, b.number.bits);
  return value ? Element{value->as(result)} : Optional<Element>();
}

}  // namespace tinygrad::detail::onnx

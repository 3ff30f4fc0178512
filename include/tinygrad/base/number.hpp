// A C++ number of any type, held without loss, and its conversion to an element type.
#pragma once

#include <bit>
#include <cstring>
#include <limits>
#include <type_traits>

#include "tinygrad/base/dtype.hpp"

namespace tinygrad::detail {

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

constexpr i64 lowest_integer(DType dtype) {
  return is_signed(dtype) ? std::numeric_limits<i64>::min() >> (64 - 8 * bytes_of(dtype)) : 0;
}

constexpr u64 highest_integer(DType dtype) {
  if (dtype == DType::boolean) return 1;
  return ~u64{0} >> (64 - 8 * bytes_of(dtype) + (is_signed(dtype) ? 1 : 0));
}

/// Floats are held as the bits of a double, integers as themselves. Narrow floats have no literals but zero.
struct Number {
  DType dtype = DType::i64;
  i64 bits = 0;

  constexpr Number() = default;
  constexpr Number(DType type, i64 raw) : dtype(type), bits(raw) {}

  template <class T>
  requires std::is_arithmetic_v<T>
  constexpr Number(T value) {
    if constexpr (std::is_floating_point_v<T>) {
      *this = {DType::f64, std::bit_cast<i64>(static_cast<double>(value))};
    } else if constexpr (std::is_same_v<T, bool>) {
      *this = {DType::boolean, value ? 1 : 0};
    } else {
      *this = {std::is_unsigned_v<T> && sizeof(T) == 8 ? DType::u64 : DType::i64, static_cast<i64>(value)};
    }
  }

  [[nodiscard]] constexpr double real() const {
    if (is_float(dtype)) return std::bit_cast<double>(bits);
    return dtype == DType::u64 ? static_cast<double>(static_cast<u64>(bits)) : static_cast<double>(bits);
  }

  /// Tested on the bits, so that they hold in programs built with -ffast-math.
  [[nodiscard]] constexpr bool is_nan() const { return is_float(dtype) && size_bits() > infinity_bits; }
  [[nodiscard]] constexpr bool is_infinite() const { return is_float(dtype) && size_bits() == infinity_bits; }

  /// Converts as kernels do: floats saturate (through int32 for narrower integers) and integers wrap.
  [[nodiscard]] constexpr Number as(DType type) const {
    if (type == dtype) return *this;
    if (type == DType::boolean) return {type, is_nan() || real() != 0 ? 1 : 0};
    if (type == DType::f64) return {type, std::bit_cast<i64>(real())};
    if (is_float(type)) return {type, Number(static_cast<float>(real())).bits};
    const i64 whole = is_float(dtype) ? saturated(bytes_of(type) < 4 ? DType::i32 : type) : bits;
    const int spare = 64 - 8 * bytes_of(type);
    const u64 shifted = static_cast<u64>(whole) << spare;
    return {type, is_signed(type) ? static_cast<i64>(shifted) >> spare : static_cast<i64>(shifted >> spare)};
  }

  /// Whether an integer keeps its value in the integer type `type`.
  [[nodiscard]] constexpr bool fits(DType type) const {
    const bool negative = is_signed(dtype) && bits < 0;
    return negative ? bits >= lowest_integer(type) : static_cast<u64>(bits) <= highest_integer(type);
  }

  /// Writes one element of `dtype`. Hosts are little-endian.
  void write(void* element) const {
    const i64 raw = dtype == DType::f32 ? std::bit_cast<std::uint32_t>(static_cast<float>(real())) : bits;
    std::memcpy(element, &raw, static_cast<std::size_t>(bytes_of(dtype)));
  }

 private:
  static constexpr i64 infinity_bits = std::bit_cast<i64>(infinity);

  [[nodiscard]] constexpr i64 size_bits() const { return bits & std::numeric_limits<i64>::max(); }

  [[nodiscard]] constexpr i64 saturated(DType type) const {
    if (is_nan()) return 0;
    if (real() <= static_cast<double>(lowest_integer(type))) return lowest_integer(type);
    if (real() >= static_cast<double>(highest_integer(type))) return static_cast<i64>(highest_integer(type));
    return is_signed(type) ? static_cast<i64>(real()) : static_cast<i64>(static_cast<u64>(real()));
  }
};

/// The largest finite value of a float type.
constexpr double largest_float(DType dtype) {
  switch (dtype) {
    case DType::f16: return 65504;
    case DType::bf16: return 0x1.fep127;
    case DType::f32: return std::numeric_limits<float>::max();
    default: return std::numeric_limits<double>::max();
  }
}

/// Whether `number` is finite, but beyond the finite values of the float type `dtype`.
constexpr bool exceeds(Number number, DType dtype) {
  if (number.is_nan() || number.is_infinite()) return false;
  return number.real() > largest_float(dtype) || number.real() < -largest_float(dtype);
}

constexpr Number lowest_of(DType dtype) {
  return is_float(dtype) ? Number(-infinity).as(computed_as(dtype)) : Number(dtype, lowest_integer(dtype));
}

constexpr Number highest_of(DType dtype) {
  if (is_float(dtype)) return Number(infinity).as(computed_as(dtype));
  return {dtype, static_cast<i64>(highest_integer(dtype))};
}

}  // namespace tinygrad::detail

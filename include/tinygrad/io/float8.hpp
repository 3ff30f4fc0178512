// The 8-bit floats. No tensor has such a type, so they are widened to bfloat16, which holds every value of each
// exactly.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "tinygrad/base/config.hpp"
#include "tinygrad/base/half.hpp"

namespace tinygrad::detail::io {

struct Float8 {
  /// Which codes are not finite numbers.
  enum class Specials : std::uint8_t {
    as_in_ieee,            ///< the top exponent is for infinities and NaNs
    all_ones_is_nan,       ///< whatever the sign
    negative_zero_is_nan,  ///< and nothing else is
  };

  std::string_view safetensors;
  std::string_view torch;
  int mantissa_bits;  ///< with none, all eight bits are exponent: there is no sign and no zero
  int bias;
  Specials specials;
};

inline constexpr Float8 float8_types[] = {
    {"F8_E4M3", "torch.float8_e4m3fn", 3, 7, Float8::Specials::all_ones_is_nan},
    {"F8_E4M3FNUZ", "torch.float8_e4m3fnuz", 3, 8, Float8::Specials::negative_zero_is_nan},
    {"F8_E5M2", "torch.float8_e5m2", 2, 15, Float8::Specials::as_in_ieee},
    {"F8_E5M2FNUZ", "torch.float8_e5m2fnuz", 2, 16, Float8::Specials::negative_zero_is_nan},
    {"F8_E8M0", "torch.float8_e8m0fnu", 0, 127, Float8::Specials::all_ones_is_nan},
};

/// By either format's name; null if there is none.
inline const Float8* float8_named(std::string_view name) {
  for (const Float8& type : float8_types) {
    if (type.safetensors == name || type.torch == name) return &type;
  }
  return nullptr;
}

/// The bits of the bfloat16 that has the value of `code`.
inline std::uint16_t widened_bits(const Float8& type, int code) {
  constexpr std::uint16_t nan = 0x7fc0;
  constexpr int infinity = 0x7f80;
  if (type.mantissa_bits == 0) {
    constexpr int least_power = 0x0040;  // 2^-127 is subnormal; the other exponents are bfloat16's own
    return code == 0xff ? nan : static_cast<std::uint16_t>(code == 0 ? least_power : code << 7);
  }
  const int sign = (code & 0x80) << 8;
  const int magnitude = code & 0x7f;
  const int exponent = magnitude >> type.mantissa_bits;
  const int leading_one = 1 << type.mantissa_bits;
  const int mantissa = magnitude % leading_one;
  if (type.specials == Float8::Specials::negative_zero_is_nan && code == 0x80) return nan;
  if (type.specials == Float8::Specials::all_ones_is_nan && magnitude == 0x7f) return nan;
  if (type.specials == Float8::Specials::as_in_ieee && exponent == 0x7f >> type.mantissa_bits) {
    return mantissa != 0 ? nan : static_cast<std::uint16_t>(sign | infinity);
  }
  const bool is_subnormal = exponent == 0;
  const auto digits = static_cast<float>(is_subnormal ? mantissa : leading_one + mantissa);
  const int power = (is_subnormal ? 1 : exponent) - type.bias - type.mantissa_bits;
  return static_cast<std::uint16_t>(sign | bfloat16(std::ldexp(digits, power)).bits);
}

/// Writes two bytes for each code.
inline void widen(const Float8& type, std::string_view codes, char* destination) {
  std::uint16_t table[256];
  for (int code = 0; code < 256; ++code) table[code] = widened_bits(type, code);
  for (u64 i = 0; i < codes.size(); ++i) {
    std::memcpy(destination + 2 * i, &table[static_cast<unsigned char>(codes[i])], 2);
  }
}

}  // namespace tinygrad::detail::io

// The 16-bit float types as the host sees them: storage that converts to and from `float`.
#pragma once

#include <bit>
#include <cstdint>

namespace tinygrad {

/// IEEE 754 binary16. Conversion rounds to the nearest value, ties to even.
struct half {
  std::uint16_t bits = 0;

  constexpr half() = default;
  constexpr half(float value) {
    const auto word = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t size = word & 0x7fffffff;
    std::uint32_t rounded = 0;
    if (size >= 0x47800000) {
      rounded = size > 0x7f800000 ? 0x7e00 : 0x7c00;
    } else if (size < 0x38800000) {  // At 0.5 a float's last bit is worth one subnormal step.
      rounded = std::bit_cast<std::uint32_t>(std::bit_cast<float>(size) + 0.5F) - 0x3f000000;
    } else {
      rounded = (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
    }
    bits = static_cast<std::uint16_t>(rounded | (word >> 16 & 0x8000));
  }

  constexpr operator float() const {
    const std::uint32_t size = bits & 0x7fffU;
    const std::uint32_t normal = (size << 13) + (size >= 0x7c00 ? 0x70000000U : 0x38000000U);
    const float magnitude = size < 0x400 ? static_cast<float>(size) * 0x1p-24F : std::bit_cast<float>(normal);
    return std::bit_cast<float>(std::bit_cast<std::uint32_t>(magnitude) | (bits & 0x8000U) << 16);
  }
};

/// The upper half of a `float`. Conversion rounds to the nearest value, ties to even.
struct bfloat16 {
  std::uint16_t bits = 0;

  constexpr bfloat16() = default;
  constexpr bfloat16(float value) {
    const auto word = std::bit_cast<std::uint32_t>(value);
    const bool is_nan = (word & 0x7fffffff) > 0x7f800000;
    bits = static_cast<std::uint16_t>(is_nan ? 0x7fc0 : (word + 0x7fff + (word >> 16 & 1)) >> 16);
  }

  constexpr operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
};

}  // namespace tinygrad

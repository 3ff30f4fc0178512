// Single elements of any type in host memory.
#pragma once

#include <bit>
#include <cstddef>
#include <cstring>

#include "tinygrad/base/half.hpp"
#include "tinygrad/base/number.hpp"

namespace tinygrad::detail {

inline Number element_at(const void* data, DType dtype, i64 position) {
  u64 raw = 0;
  std::memcpy(&raw, static_cast<const std::byte*>(data) + position * bytes_of(dtype),
              static_cast<std::size_t>(bytes_of(dtype)));
  switch (dtype) {
    case DType::f16: return static_cast<float>(std::bit_cast<half>(static_cast<std::uint16_t>(raw)));
    case DType::bf16: return static_cast<float>(std::bit_cast<bfloat16>(static_cast<std::uint16_t>(raw)));
    case DType::f32: return std::bit_cast<float>(static_cast<std::uint32_t>(raw));
    case DType::f64: return std::bit_cast<double>(raw);
    default: return Number(raw).as(dtype);
  }
}

inline bool is_finite(Number x) { return (x.bits & highest_of(DType::i64).bits) < Number(infinity).bits; }

inline void set_element(void* data, DType dtype, i64 position, Number value) {
  const auto single = static_cast<float>(value.real());
  const Number narrow(DType::u16, dtype == DType::f16 ? half(single).bits : bfloat16(single).bits);
  (is_narrow_float(dtype) ? narrow : value.as(dtype)).write(static_cast<std::byte*>(data) + position * bytes_of(dtype));
}

}  // namespace tinygrad::detail

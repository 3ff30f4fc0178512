// The C++ types that tensors hold, and their run-time names.
#pragma once

#include <cstddef>
#include <cstdint>
#include <tuple>
#include <type_traits>

#include "tinygrad/base/half.hpp"
#include "tinygrad/base/number.hpp"

namespace tinygrad::detail {

/// In the order of DType.
using ElementTypes = std::tuple<bool, std::int8_t, std::int16_t, std::int32_t, std::int64_t, std::uint8_t,
                                std::uint16_t, std::uint32_t, std::uint64_t, half, bfloat16, float, double>;

template <DType type>
using ElementOf = std::tuple_element_t<static_cast<std::size_t>(type), ElementTypes>;

template <class T>
concept NarrowFloat = std::is_same_v<T, half> || std::is_same_v<T, bfloat16>;

/// A C++ number.
template <class T>
concept Scalar = std::is_arithmetic_v<T> || NarrowFloat<T>;

/// Means something only for a `Scalar`, but takes any type, so that a tensor of another gives just one error.
template <class T>
constexpr DType dtype_of() {
  if (NarrowFloat<T>) return std::is_same_v<T, half> ? DType::f16 : DType::bf16;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? DType::f32 : DType::f64;
  return std::is_same_v<T, bool> ? DType::boolean : integer_of(sizeof(T), std::is_signed_v<T>);
}

template <class T>
inline constexpr DType nearest_dtype = dtype_of<T>();

/// A type that a tensor can hold. `char` and `long double`, for example, are numbers but not elements.
template <class T>
concept Element = Scalar<T> && std::is_same_v<T, ElementOf<nearest_dtype<T>>>;

template <Scalar T>
constexpr Number number_from(T value) {
  if constexpr (NarrowFloat<T>) {
    return static_cast<float>(value);
  } else {
    return value;
  }
}

}  // namespace tinygrad::detail

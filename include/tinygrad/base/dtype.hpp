// Element types as run-time data, and PyTorch's rules for mixing them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tinygrad/base/config.hpp"

namespace tinygrad::detail {

// GCC takes these scoped names for shadows of the aliases i64 and u64.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wshadow"
/// `index` is the type of addresses inside kernels; no tensor has it.
enum class DType : std::uint8_t { boolean, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64, index };
#pragma GCC diagnostic pop

/// In rising order of promotion.
enum class Category : std::uint8_t { boolean, integer, floating };

struct DTypeInfo {
  std::string_view name;
  int bytes;
  Category category;
  bool is_signed;
};

inline constexpr DTypeInfo dtype_table[] = {
    {"bool", 1, Category::boolean, false},     {"int8", 1, Category::integer, true},
    {"int16", 2, Category::integer, true},     {"int32", 4, Category::integer, true},
    {"int64", 8, Category::integer, true},     {"uint8", 1, Category::integer, false},
    {"uint16", 2, Category::integer, false},   {"uint32", 4, Category::integer, false},
    {"uint64", 8, Category::integer, false},   {"float16", 2, Category::floating, true},
    {"bfloat16", 2, Category::floating, true}, {"float32", 4, Category::floating, true},
    {"float64", 8, Category::floating, true},  {"index", 8, Category::integer, true},
};

constexpr const DTypeInfo& info(DType dtype) { return dtype_table[static_cast<int>(dtype)]; }
constexpr int bytes_of(DType dtype) { return info(dtype).bytes; }
constexpr bool is_float(DType dtype) { return info(dtype).category == Category::floating; }
constexpr bool is_integer(DType dtype) { return info(dtype).category == Category::integer; }
constexpr bool is_signed(DType dtype) { return info(dtype).is_signed; }
constexpr bool is_narrow_float(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

inline void append_text(std::string& text, DType dtype) { text += info(dtype).name; }

constexpr DType integer_of(int bytes, bool with_sign) {
  switch (bytes) {
    case 1: return with_sign ? DType::i8 : DType::u8;
    case 2: return with_sign ? DType::i16 : DType::u16;
    case 4: return with_sign ? DType::i32 : DType::u32;
    default: return with_sign ? DType::i64 : DType::u64;
  }
}

/// The type that arithmetic on `dtype` is carried out in.
constexpr DType computed_as(DType dtype) { return is_narrow_float(dtype) ? DType::f32 : dtype; }

/// The result of a function such as `sqrt` or true division.
constexpr DType float_for(DType dtype) { return is_float(dtype) ? dtype : DType::f32; }

/// The result of a sum or product.
constexpr DType total_for(DType dtype) { return is_float(dtype) ? dtype : DType::i64; }

constexpr DType promote(DType a, DType b) {
  if (a == b) return a;
  if (info(a).category != info(b).category) return info(a).category > info(b).category ? a : b;
  if (is_narrow_float(a) && is_narrow_float(b)) return DType::f32;
  if (is_signed(a) == is_signed(b)) return bytes_of(a) > bytes_of(b) ? a : b;
  const DType with_sign = is_signed(a) ? a : b;
  const DType without_sign = is_signed(a) ? b : a;
  return bytes_of(with_sign) > bytes_of(without_sign) ? with_sign : integer_of(2 * bytes_of(without_sign), true);
}

}  // namespace tinygrad::detail

// What each file format calls each element type.
#pragma once

#include <optional>
#include <string_view>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/base/dtype.hpp"

namespace tinygrad::detail::io {

/// An empty name means that the format has no such type. PyTorch's own dtypes are named as ours are.
struct DTypeNames {
  DType dtype;
  std::string_view safetensors;
  std::string_view npy;
  std::string_view torch_storage;
};

inline constexpr DTypeNames dtype_names[] = {
    {DType::boolean, "BOOL", "b1", "torch.BoolStorage"},
    {DType::i8, "I8", "i1", "torch.CharStorage"},
    {DType::i16, "I16", "i2", "torch.ShortStorage"},
    {DType::i32, "I32", "i4", "torch.IntStorage"},
    {DType::i64, "I64", "i8", "torch.LongStorage"},
    {DType::u8, "U8", "u1", "torch.ByteStorage"},
    {DType::u16, "U16", "u2", ""},
    {DType::u32, "U32", "u4", ""},
    {DType::u64, "U64", "u8", ""},
    {DType::f16, "F16", "f2", "torch.HalfStorage"},
    {DType::bf16, "BF16", "", "torch.BFloat16Storage"},
    {DType::f32, "F32", "f4", "torch.FloatStorage"},
    {DType::f64, "F64", "f8", "torch.DoubleStorage"},
};

using NameColumn = std::string_view DTypeNames::*;

inline Optional<DType> dtype_named(NameColumn format, std::string_view name) {
  for (const DTypeNames& row : dtype_names) {
    if (!name.empty() && row.*format == name) return row.dtype;
  }
  return std::nullopt;
}

inline std::string_view name_in(NameColumn format, DType dtype) {
  for (const DTypeNames& row : dtype_names) {
    if (row.dtype == dtype) return row.*format;
  }
  return {};
}

}  // namespace tinygrad::detail::io

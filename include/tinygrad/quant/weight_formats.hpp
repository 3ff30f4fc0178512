// The ways in which a matrix of weights may be stored. The quantised ones are ggml's, and have its names.
#pragma once

#include <cstdint>
#include <string_view>

#include "tinygrad/base/dtype.hpp"

namespace tinygrad {
namespace nn {

enum class WeightFormat : std::uint8_t { f32, f16, bf16, q4_0, q4_1, q5_0, q5_1, q8_0, q4_k, q5_k, q6_k };

}  // namespace nn

namespace detail::quant {

/// A row is cut into blocks, and a block into groups. Each weight has a code without a sign, and is
/// `scale * code + offset` or, in a format without offsets, `scale * (code - 2^(bits - 1))`. A block has its scale and
/// its offset as halves. Where it has several groups, each has small integers that multiply those.
struct Encoding {
  nn::WeightFormat format;
  std::string_view name;
  int block_bytes;           ///< in a file
  DType dtype = DType::f32;  ///< of the decoded weights
  int bits = 0;              ///< of a code; 0 for plain floats
  int block = 1;             ///< weights
  int group = 1;
  bool has_offsets = false;

  [[nodiscard]] constexpr bool is_quantized() const { return bits > 0; }
  [[nodiscard]] constexpr int groups_per_block() const { return block / group; }
  [[nodiscard]] constexpr int zero() const { return has_offsets ? 0 : 1 << (bits - 1); }

  /// How many numbers a block or a group has: a scale, and perhaps an offset.
  [[nodiscard]] constexpr int factors() const { return has_offsets ? 2 : 1; }
};

inline constexpr Encoding encodings[] = {
    {nn::WeightFormat::f32, "F32", 4},
    {nn::WeightFormat::f16, "F16", 2, DType::f16},
    {nn::WeightFormat::bf16, "BF16", 2, DType::bf16},
    {nn::WeightFormat::q4_0, "Q4_0", 18, DType::f32, 4, 32, 32},
    {nn::WeightFormat::q4_1, "Q4_1", 20, DType::f32, 4, 32, 32, true},
    {nn::WeightFormat::q5_0, "Q5_0", 22, DType::f32, 5, 32, 32},
    {nn::WeightFormat::q5_1, "Q5_1", 24, DType::f32, 5, 32, 32, true},
    {nn::WeightFormat::q8_0, "Q8_0", 34, DType::f32, 8, 32, 32},
    {nn::WeightFormat::q4_k, "Q4_K", 144, DType::f32, 4, 256, 32, true},
    {nn::WeightFormat::q5_k, "Q5_K", 176, DType::f32, 5, 256, 32, true},
    {nn::WeightFormat::q6_k, "Q6_K", 210, DType::f32, 6, 256, 16},
};

constexpr const Encoding& encoding_of(nn::WeightFormat format) { return encodings[static_cast<int>(format)]; }

}  // namespace detail::quant

namespace nn {

/// Such as "Q4_K".
constexpr std::string_view name_of(WeightFormat format) { return detail::quant::encoding_of(format).name; }

}  // namespace nn
}  // namespace tinygrad

// Quantised matrices of any size for tests, and their products worked out in double precision.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <string>
#include <tinygrad/quantized.hpp>
#include <vector>

#include "support/tensors.hpp"

namespace tests {

inline constexpr tinygrad::nn::WeightFormat quantized_formats[] = {
    tinygrad::nn::WeightFormat::q4_0, tinygrad::nn::WeightFormat::q4_1, tinygrad::nn::WeightFormat::q5_0,
    tinygrad::nn::WeightFormat::q5_1, tinygrad::nn::WeightFormat::q8_0, tinygrad::nn::WeightFormat::q4_k,
    tinygrad::nn::WeightFormat::q5_k, tinygrad::nn::WeightFormat::q6_k};

/// Weights of about 1 or less, as from a GGUF file. The first row has the largest codes, for sums that might overflow.
inline tinygrad::AnyTensor random_blocks(tinygrad::nn::WeightFormat format, std::int64_t rows, std::int64_t columns) {
  using namespace tinygrad::detail;
  const quant::Encoding& encoding = quant::encoding_of(format);
  std::mt19937 random(static_cast<unsigned>(rows * columns));
  std::string bytes;
  for (i64 first = 0; first < rows * columns; first += encoding.block) {
    std::string block(static_cast<std::size_t>(encoding.block_bytes), encoding.bits == 8 ? '\x7f' : '\xff');
    if (first >= columns) std::ranges::generate(block, [&] { return static_cast<char>(random()); });
    const int exponent = -10 - encoding.bits - (encoding.groups_per_block() > 1 ? 6 : 0);
    for (int factor = 0; factor < encoding.factors(); ++factor) {
      const tinygrad::half value = std::ldexp(static_cast<float>(random() % 2048) - 700, exponent);
      std::memcpy(block.data() + (format == tinygrad::nn::WeightFormat::q6_k ? 208 : 2 * factor), &value, 2);
    }
    bytes += block;
  }
  const quant::StoredBlocks stored{format, {rows, columns}, io::copy_of(bytes, "test")};
  return tensor_from_file(quant::deferred_array("weight", stored, "test"), "test");
}

/// Each 32 to the nearest multiple of their largest magnitude over 127.
inline Values rounded_to_8_bits(Values x) {
  for (auto block = x.begin(); block != x.end(); block += 32) {
    double peak = 0;
    for (auto each = block; each != block + 32; ++each) peak = std::max(peak, std::abs(*each));
    for (auto each = block; peak > 0 && each != block + 32; ++each) *each = std::round(*each * 127 / peak) * peak / 127;
  }
  return x;
}

/// Rows of `depth` values that lie well between two roundings. The first row has only the largest codes.
inline std::vector<float> activations(std::int64_t rows, std::int64_t depth) {
  std::mt19937 random(static_cast<unsigned>(rows));
  std::vector<float> x;
  for (std::int64_t i = 0; i < rows * depth; ++i) {
    const float code = i < depth || i % 32 == 5 ? -127 : static_cast<float>(random() % 250) - 125.25F;
    x.push_back(i / 32 % 7 == 6 ? 0 : code / static_cast<float>(100 + i / 32 % 11 * 30));
  }
  return x;
}

/// Both have rows of `depth`.
inline Values times_transposed(const Values& x, const Values& weights, std::size_t depth) {
  Values products;
  for (std::size_t row = 0; row < x.size(); row += depth) {
    for (std::size_t column = 0; column < weights.size(); column += depth) {
      double& sum = products.emplace_back(0);
      for (std::size_t k = 0; k < depth; ++k) sum += x[row + k] * weights[column + k];
    }
  }
  return products;
}

/// Of float sums of some hundred such products. Rounding the activations moves them by about 0.01.
inline constexpr Tolerance sum_of_products{.relative = 1e-5, .absolute = 5e-5};

}  // namespace tests

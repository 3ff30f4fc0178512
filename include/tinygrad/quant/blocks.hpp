// One block of quantised weights: read from a file's bytes, made from floats, or decoded to them.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "tinygrad/base/error.hpp"
#include "tinygrad/base/half.hpp"
#include "tinygrad/base/number.hpp"
#include "tinygrad/quant/weight_formats.hpp"

namespace tinygrad::detail::quant {

/// The same for every format. Only as much of each array is used as the format has.
struct Block {
  std::uint32_t words[64];      ///< four codes each, the first in the lowest byte
  half factors[2];              ///< the scale and the offset
  std::int8_t multipliers[16];  ///< for each group in turn, one for each of the factors

  [[nodiscard]] int code(int position) const { return static_cast<int>(words[position / 4] >> position % 4 * 8 & 255); }
};

/// Reads ggml's layouts, four codes at a time.
class BlockReader {
 public:
  static void read(nn::WeightFormat format, const std::byte* bytes, Block& block) {
    const BlockReader reader(bytes, block);
    switch (format) {
      case nn::WeightFormat::q4_0: return reader.small_block(1, false);
      case nn::WeightFormat::q4_1: return reader.small_block(2, false);
      case nn::WeightFormat::q5_0: return reader.small_block(1, true);
      case nn::WeightFormat::q5_1: return reader.small_block(2, true);
      case nn::WeightFormat::q8_0: return reader.q8_0();
      case nn::WeightFormat::q4_k: return reader.large_block(false);
      case nn::WeightFormat::q5_k: return reader.large_block(true);
      case nn::WeightFormat::q6_k: return reader.q6_k();
      default: broken("only quantised formats have blocks");
    }
  }

 private:
  static constexpr std::uint32_t each_byte = 0x01010101;

  BlockReader(const std::byte* bytes, Block& block) : bytes_(bytes), block_(block) {}

  template <class T>
  [[nodiscard]] T at(int offset) const {
    T value;
    std::memcpy(&value, bytes_ + offset, sizeof value);
    return value;
  }

  /// `count` bits from bit `first` on, of each of the four bytes at `offset`.
  [[nodiscard]] std::uint32_t fields(int offset, int first, int count) const {
    return at<std::uint32_t>(offset) >> first & each_byte * ((1U << count) - 1);
  }

  /// The factors; perhaps a fifth bit for each code; and 16 bytes, of which byte i has codes i and i + 16.
  void small_block(int factors, bool has_fifth_bits) const {
    for (int i = 0; i < factors; ++i) block_.factors[i].bits = at<std::uint16_t>(2 * i);
    const std::uint32_t fifth_bits = has_fifth_bits ? at<std::uint32_t>(2 * factors) : 0;
    const int codes = 2 * factors + (has_fifth_bits ? 4 : 0);
    for (int word = 0; word < 8; ++word) {
      const std::uint32_t one_in_each_byte = (fifth_bits >> 4 * word & 15) * 0x00204081 & each_byte;
      block_.words[word] = fields(codes + word % 4 * 4, word / 4 * 4, 4) | one_in_each_byte << 4;
    }
  }

  /// The scale, and 32 bytes with a sign.
  void q8_0() const {
    block_.factors[0].bits = at<std::uint16_t>(0);
    for (int word = 0; word < 8; ++word) block_.words[word] = at<std::uint32_t>(2 + 4 * word) ^ each_byte * 128;
  }

  /// The scale and the negated offset; 16 multipliers of 6 bits; perhaps 32 bytes, in which bit g is the fifth bit of a
  /// code of group g; and 32 bytes for each pair of groups.
  void large_block(bool has_fifth_bits) const {
    block_.factors[0].bits = at<std::uint16_t>(0);
    block_.factors[1].bits = at<std::uint16_t>(2) ^ 0x8000U;
    for (int factor = 0; factor < 2; ++factor) {
      const std::uint32_t early = fields(4 + 4 * factor, 0, 6);
      const std::uint32_t late = fields(12, 4 * factor, 4) | fields(4 + 4 * factor, 6, 2) << 4;
      for (int group = 0; group < 8; ++group)
        block_.multipliers[2 * group + factor] = static_cast<std::int8_t>((group < 4 ? early : late) >> group % 4 * 8);
    }
    const int codes = has_fifth_bits ? 48 : 16;
    for (int group = 0; group < 8; ++group) {
      for (int word = 0; word < 8; ++word) {
        const std::uint32_t fifth_bits = has_fifth_bits ? fields(16 + 4 * word, group, 1) : 0;
        block_.words[8 * group + word] = fields(codes + group / 2 * 32 + 4 * word, group % 2 * 4, 4) | fifth_bits << 4;
      }
    }
  }

  /// For each half of the block, 64 bytes of low bits; for each half, 32 of high bits; 16 multipliers; and the scale.
  void q6_k() const {
    for (int run = 0; run < 8; ++run) {
      for (int word = 0; word < 8; ++word) {
        const std::uint32_t low = fields(run / 4 * 64 + run % 2 * 32 + 4 * word, run % 4 / 2 * 4, 4);
        block_.words[8 * run + word] = low | fields(128 + run / 4 * 32 + 4 * word, run % 4 * 2, 2) << 4;
      }
    }
    std::memcpy(block_.multipliers, bytes_ + 192, 16);
    block_.factors[0].bits = at<std::uint16_t>(208);
  }

  const std::byte* bytes_;
  Block& block_;
};

/// Where there is an offset the product is exact, so a compiler that fuses it with the sum changes no bit.
inline void decode(const Encoding& encoding, const Block& block, float* weights) {
  for (int group = 0; group < encoding.groups_per_block(); ++group) {
    const auto factor = [&](int which) {
      const int multiplier =
          encoding.groups_per_block() > 1 ? block.multipliers[group * encoding.factors() + which] : 1;
      return static_cast<float>(block.factors[which]) * static_cast<float>(multiplier);
    };
    const float scale = factor(0);
    const float offset = encoding.has_offsets ? factor(1) : 0;
    for (int i = group * encoding.group; i < (group + 1) * encoding.group; ++i) {
      const float product = scale * static_cast<float>(block.code(i) - encoding.zero());
      weights[i] = encoding.has_offsets ? product + offset : product;
    }
  }
}

constexpr bool can_encode(nn::WeightFormat format) {
  return format == nn::WeightFormat::q8_0 || format == nn::WeightFormat::q4_0;
}

/// As ggml does it. Q8_0 gives the largest weight the code 127 or -127, and Q4_0 gives it -8.
inline void encode(const Encoding& encoding, const float* weights, Block& block) {
  constexpr float largest_half = 65504;
  const bool is_q8 = encoding.format == nn::WeightFormat::q8_0;
  const float largest =
      *std::max_element(weights, weights + encoding.block, [](float a, float b) { return std::abs(a) < std::abs(b); });
  const float scale = is_q8 ? std::abs(largest) / 127 : largest / -8;
  const float reciprocal = std::abs(scale) < 1e-30F ? 0 : 1 / scale;
  block.factors[0] = scale;
  std::fill_n(block.words, encoding.block / 4, 0);
  for (int i = 0; i < encoding.block; ++i) {
    if (Number(weights[i]).is_nan() || std::abs(scale) > largest_half)
      fail("quantize", encoding.name, " cannot hold the weight ", Number(weights[i]).is_nan() ? weights[i] : largest);
    const float steps = weights[i] * reciprocal;
    const int code = is_q8 ? static_cast<int>(std::lround(steps)) + 128 : std::min(static_cast<int>(steps + 8.5F), 15);
    block.words[i / 4] |= static_cast<std::uint32_t>(code) << i % 4 * 8;
  }
}

}  // namespace tinygrad::detail::quant

// The checksum of zip entries. It is computed here so that archives without compression need no zlib.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

#include "tinygrad/base/config.hpp"

namespace tinygrad::detail::io {

struct CrcTable {
  /// `effect[n][b]` is what the byte `b` adds to the remainder when `n` more bytes follow it.
  std::uint32_t effect[8][256] = {};

  CrcTable() {
    constexpr std::uint32_t reflected_polynomial = 0xedb88320;
    for (std::uint32_t byte = 0; byte < 256; ++byte) {
      std::uint32_t remainder = byte;
      for (auto& row : effect) {
        for (int bit = 0; bit < 8; ++bit) remainder = (remainder >> 1) ^ (remainder % 2 * reflected_polynomial);
        row[byte] = remainder;
      }
    }
  }
};

inline std::uint32_t crc32_of(std::string_view bytes) {
  static const CrcTable table;
  std::uint32_t remainder = 0xffffffff;
  // The eight look-ups for a word do not wait for each other, as those for single bytes must.
  for (; bytes.size() >= 8; bytes.remove_prefix(8)) {
    u64 word = 0;
    std::memcpy(&word, bytes.data(), 8);
    word ^= remainder;
    remainder = 0;
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) remainder ^= table.effect[7 - i][(word >> (8 * i)) & 0xff];
  }
  for (const char byte : bytes) {
    remainder = (remainder >> 8) ^ table.effect[0][(remainder ^ static_cast<unsigned char>(byte)) & 0xff];
  }
  return ~remainder;
}

}  // namespace tinygrad::detail::io

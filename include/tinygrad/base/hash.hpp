// A fast hash for in-memory tables. It never depends on an address, so orders are reproducible.
#pragma once

#include <span>

#include "tinygrad/base/config.hpp"

namespace tinygrad::detail {

inline constexpr u64 golden_ratio = 0x9e3779b97f4a7c15;

/// A bijection in which every input bit affects every output bit (the SplitMix64 finaliser).
constexpr u64 scramble(u64 x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

constexpr u64 hash_combine(u64 seed, u64 word) {
  const u64 product = (seed ^ word) * golden_ratio + 1;
  return product ^ (product >> 29);
}

struct WordsHash {
  u64 operator()(std::span<const i64> words) const {
    u64 hash = words.size();
    for (const i64 word : words) hash = hash_combine(hash, static_cast<u64>(word));
    return hash;
  }
};

}  // namespace tinygrad::detail

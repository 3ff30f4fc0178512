// A fast hash for in-memory tables.
#pragma once

#include <concepts>
#include <cstdint>
#include <string_view>

#include "tinygrad/base/containers/span.hpp"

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

inline u64 hash_of(Span<const i64> words) {
  u64 hash = static_cast<u64>(words.size());
  for (const i64 word : words) hash = hash_combine(hash, static_cast<u64>(word));
  return hash;
}

/// Names come from users' files, so this takes the standard library's stronger hash.
inline u64 hash_of(std::string_view text) { return std::hash<std::string_view>()(text); }

inline u64 hash_of(const void* address) { return reinterpret_cast<std::uintptr_t>(address); }

template <std::integral Integer>
TINYGRAD_INLINE inline u64 hash_of(Integer number) {
  return static_cast<u64>(number);
}

}  // namespace tinygrad::detail

// All that a program depends on besides its computation.
#pragma once

#include "tinygrad/base/ints.hpp"
#include "tinygrad/base/target.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

struct CompileOptions {
  Target target = {};
  bool plain_loops = false;  ///< no vectors, tiles or transforms: what the tuned kernels are compared with
  bool winograd = true;      ///< 3x3 convolutions may take fewer products, and round differently
  bool tf32 = false;         ///< matrix units may round float32 operands to 11 bits
  int beam = 0;              ///< for a generator of kernels that searches: how many tilings it keeps going

  friend bool operator==(const CompileOptions&, const CompileOptions&) = default;
};

struct InputLayout {
  Ints order;                 ///< of the axes in memory, outermost first
  bool is_invariant = false;  ///< it rarely changes, so work on it alone is worth keeping from run to run
};

/// For the caches of kernels and programs. It compares whole options, so a new field cannot be left out of a key.
struct CacheKey {
  CompileOptions options;
  Vector<i64> words;

  friend bool operator==(const CacheKey&, const CacheKey&) = default;
  friend u64 hash_of(const CacheKey& key) { return hash_of(key.words); }
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

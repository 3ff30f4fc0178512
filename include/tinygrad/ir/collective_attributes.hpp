// A Collective as the attributes of `Op::collective`.
#pragma once

#include <cstring>

#include "tinygrad/base/collective.hpp"
#include "tinygrad/ir/op.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// Equal collectives of one recording differ in `position`, so that no rank merges two that another keeps apart.
inline Attributes encode(const Collective& collective, i64 position) {
  Attributes words{position, static_cast<i64>(collective.kind), collective.root,
                   static_cast<i64>(collective.purpose.size())};
  const int start = words.size();
  words.resize(start + static_cast<i64>(collective.purpose.size() / sizeof(i64)) + 1);
  std::memcpy(&words[start], collective.purpose.data(), collective.purpose.size());
  return words;
}

inline Collective decode_collective(const Attributes& words, DType dtype, i64 elements) {
  const std::string purpose(reinterpret_cast<const char*>(&words[4]), static_cast<std::size_t>(words[3]));
  return {static_cast<Collective::Kind>(words[1]), static_cast<int>(words[2]), purpose, dtype, elements};
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

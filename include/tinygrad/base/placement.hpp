// A device, as the graph knows it.
#pragma once

#include <string>
#include <string_view>

#include "tinygrad/base/error.hpp"

namespace tinygrad::detail {

/// There is one for each device, which lives as long as the process. Where a pointer to one is null, the value has no
/// device of its own, as a number has none, and goes wherever it is needed.
struct Placement {
  std::string name;
  bool has_double = true;
  bool multiplies_narrow_floats = false;  ///< and bytes, on matrix units, faster than float32
  bool is_cpu = false;
  i64 attention_channels = 0;  ///< the most that its kernels for attention take
};

/// The device of a result whose operands are on `a` and `b`.
inline const Placement* common_placement(std::string_view operation, const Placement* a, const Placement* b) {
  if (a != nullptr && b != nullptr && a != b)
    fail(operation, "needs tensors on one device, got ", a->name, " and ", b->name, "; move one with to(device)");
  return a != nullptr ? a : b;
}

}  // namespace tinygrad::detail

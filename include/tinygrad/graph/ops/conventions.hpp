// What the compositions share with code that never sees the graph, such as the shape rules.
#pragma once

#include <algorithm>

#include "tinygrad/base/ints.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::ops {

/// How a window slides over an image. Each list has one item for each spatial axis.
struct Sliding {
  Ints taps;
  Ints steps;
  Ints dilations;
  Ints before;  ///< padding
  Ints after;

  [[nodiscard]] constexpr int rank() const { return taps.size(); }
  [[nodiscard]] constexpr i64 reach(int axis) const { return (taps[axis] - 1) * dilations[axis] + 1; }

  /// With `partial`, a last window may stick out past the padding if it starts inside the image.
  [[nodiscard]] constexpr i64 positions(int axis, i64 extent, bool partial = false) const {
    const i64 room = extent + before[axis] + after[axis] - reach(axis);
    if (!partial) return detail::floor_div(room, steps[axis]) + 1;
    const i64 last = ceil_div(room, steps[axis]);
    return last * steps[axis] >= extent + before[axis] ? last : last + 1;
  }
};

constexpr i64 diagonal_length(i64 rows, i64 columns, i64 offset) {
  return std::max<i64>(0, offset >= 0 ? std::min(rows, columns - offset) : std::min(rows + offset, columns));
}

inline constexpr i64 ignored_label = -100;

}  // namespace tinygrad::detail::ops
TINYGRAD_END_COLD

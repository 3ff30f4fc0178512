// Bounded axes: the bound is in a tensor's type, and the length is known only at run time.
#pragma once

#include <algorithm>
#include <cstdint>

#include "tinygrad/base/ints.hpp"

namespace tinygrad {
namespace detail {

/// A type holds `upto<N>` as this plus N. That is no extent of any tensor, and errors still show N.
inline constexpr i64 bound_mark = 1'000'000'000'000'000'000;

constexpr bool is_bounded(i64 extent) { return extent > bound_mark && extent - bound_mark <= INT32_MAX; }

template <i64 Bound>
constexpr i64 marked_bound() {
  static_assert(Bound > 0 && Bound <= INT32_MAX, "upto: a bound is at least 1, and fits in an int");
  return bound_mark + std::clamp<i64>(Bound, 1, INT32_MAX);
}

}  // namespace detail

/// Stands for an extent from 0 to `Bound` that is known only at run time.
template <std::int64_t Bound>
inline constexpr std::int64_t upto = detail::marked_bound<Bound>();

/// N for `upto<N>`. A fixed extent is its own bound.
constexpr std::int64_t bound_of(std::int64_t extent) {
  return detail::is_bounded(extent) ? extent - detail::bound_mark : extent;
}

namespace detail {

/// The extent in memory. One of 1 would broadcast, so a bounded axis has room for two elements at least.
constexpr i64 room_for(i64 extent) { return is_bounded(extent) ? std::max<i64>(bound_of(extent), 2) : extent; }

constexpr Ints room_for(Ints extents) {
  for (i64& extent : extents) extent = room_for(extent);
  return extents;
}

constexpr bool has_bounds(const Ints& extents) {
  bool found = false;
  for (const i64 extent : extents) found = found || is_bounded(extent);
  return found;
}

/// A type's shape, with `upto<N>` spelled out.
TINYGRAD_OUTLINE inline std::string shape_in_words(const Ints& extents) {
  std::string text = "(";
  for (const i64 extent : extents) {
    if (text.size() > 1) text += ", ";
    text += is_bounded(extent) ? text_of("upto<", bound_of(extent), ">") : text_of(extent);
  }
  return text + ")";
}

/// The real extent of one axis of a value.
struct Length {
  static constexpr int known = -1;

  i64 bound = 0;
  i64 value = 0;     ///< if it is known
  u64 serial = 0;    ///< the same for axes that share one length, and 0 for a fixed extent
  int slot = known;  ///< while `jit` records: where each replay will put it

  static Length fixed(i64 extent) { return {extent, extent}; }
  [[nodiscard]] bool varies() const { return serial != 0; }

  friend bool operator==(const Length&, const Length&) = default;
};

/// One for each axis, or none if no axis is bounded.
using Lengths = Vector<Length>;

}  // namespace detail
}  // namespace tinygrad

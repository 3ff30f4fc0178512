// From a run-time length to one of a few compiled sizes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <type_traits>

#include "tinygrad/base/error.hpp"

namespace tinygrad {
namespace detail {

constexpr bool rises(std::initializer_list<i64> sizes) {
  return std::adjacent_find(sizes.begin(), sizes.end(), [](i64 a, i64 b) { return a >= b; }) == sizes.end();
}

template <i64 Size, i64... Larger>
auto with_first_bucket(i64 count, auto& body) {
  if constexpr (sizeof...(Larger) > 0) {
    if (count > Size) return with_first_bucket<Larger...>(count, body);
  } else if (count > Size) {
    fail("with_bucket", "length ", count, " is beyond the largest size, ", Size);
  }
  return body(std::integral_constant<i64, Size>{});
}

}  // namespace detail

/// Calls `body` with the first of the rising sizes that holds `count`, as a `std::integral_constant`, and returns what
/// it returns. Throws if `count` is negative or beyond them all.
template <std::int64_t Size, std::int64_t... Larger>
auto with_bucket(std::int64_t count, auto&& body) {
  static_assert(detail::rises({Size, Larger...}), "with_bucket: list the sizes in rising order");
  if (count < 0) detail::fail("with_bucket", "needs a length of 0 or more, got ", count);
  return detail::with_first_bucket<Size, Larger...>(count, body);
}

}  // namespace tinygrad

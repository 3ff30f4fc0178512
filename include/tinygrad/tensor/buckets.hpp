// From a run-time length to one of a few compiled sizes.
#pragma once

#include <cstdint>
#include <type_traits>

#include "tinygrad/base/error.hpp"

namespace tinygrad {

/// Calls `body` with the first of the rising sizes that holds `count`, as a `std::integral_constant`, and returns what
/// it returns. Throws if `count` is negative or beyond them all.
template <std::int64_t Size, std::int64_t... Larger>
auto with_bucket(std::int64_t count, auto&& body) {
  static_assert(((Size < Larger) && ...), "with_bucket: list the sizes in rising order");
  if (count < 0) detail::fail("with_bucket", "needs a length of 0 or more, got ", count);
  if constexpr (sizeof...(Larger) > 0) {
    if (count > Size) return with_bucket<Larger...>(count, body);
  } else if (count > Size) {
    detail::fail("with_bucket", "length ", count, " is beyond the largest size, ", Size);
  }
  return body(std::integral_constant<std::int64_t, Size>{});
}

}  // namespace tinygrad

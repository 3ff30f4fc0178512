// Seeded choices that are the same with every standard library, and the seeds that a fuzzer runs.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "tinygrad/base/hash.hpp"
#include "tinygrad/base/ints.hpp"
#include "tinygrad/base/settings.hpp"

namespace tinygrad::detail {

class Dice {
 public:
  explicit Dice(i64 seed) : state_(scramble(static_cast<u64>(seed))) {}

  /// Both ends are included.
  i64 between(i64 low, i64 high) {
    return low + static_cast<i64>(scramble(state_ += golden_ratio) % static_cast<u64>(high - low + 1));
  }
  bool one_in(i64 count) { return between(1, count) == 1; }

  template <class T>
  T among(const std::vector<T>& choices) {
    return item(choices, between(0, count_of(choices) - 1));
  }

  Ints order(int count) {
    Ints list = row_major(count);
    for (int i = count - 1; i > 0; --i) std::swap(list[i], list[between(0, i)]);
    return list;
  }

 private:
  u64 state_;
};

/// FUZZ_FIRST and FUZZ_COUNT choose others, for a longer search or to repeat one failure. A fuzzer that checks its own
/// coverage gives the `least_count` that this needs.
inline std::vector<i64> seeds(int usual_count, int least_count = 0) {
  constexpr int most = 1 << 30;
  const int first = environment_number("FUZZ_FIRST", most);
  const int count = environment_number("FUZZ_COUNT", most);
  std::vector<i64> list(static_cast<std::size_t>(count > 0 ? std::max(count, least_count) : usual_count));
  for (int i = 0; i < count_of(list); ++i) item(list, i) = first + i;
  return list;
}

}  // namespace tinygrad::detail

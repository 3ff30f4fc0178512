// The order of the rows in nn/batches.hpp.
#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "tinygrad/base/hash.hpp"
#include "tinygrad/dist/collectives.hpp"
#include "tinygrad/nn/batches.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

TINYGRAD_API void shuffle_rows(std::vector<std::size_t>& order) {
  u64 key = 0;
  to_host(next_random_key(), &key);
  key = scramble(key);
  for (std::size_t left = order.size(); left > 1; --left)
    std::swap(order[left - 1], order[scramble(key + left * golden_ratio) % left]);
}

TINYGRAD_API void agree_on_rows(std::vector<std::size_t>& order, i64 batch_size) {
  static_assert(sizeof(std::size_t) == sizeof(u64));
  const Var own = from_host(DType::u64, {count_of(order)}, order.data(), find_device("CPU"));
  to_host(ops::broadcast(own, 0, text_of("sharding ", order.size(), " rows in batches of ", batch_size)), order.data());
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

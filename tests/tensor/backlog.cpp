// Results that a loop gathers and reads only at its end must not keep what they were made from.
#include <doctest/doctest.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <tinygrad.hpp>
#include <vector>

#include "support/tensors.hpp"

using namespace tinygrad;
using namespace tests;

namespace {

using Megabytes = Tensor<float, 1 << 20>;

constexpr int batch_count = 60;

/// Gives `use` 240 MB in batches, the nth of which is full of n, and checks that most are let go on the way.
void check_batches_are_freed(const std::function<void(const Megabytes&)>& use) {
  reset_counters();
  const std::int64_t before = counters().memory_used;
  for (int batch = 0; batch < batch_count; ++batch)
    use(Megabytes::from(std::vector(1 << 20, static_cast<float>(batch))));
  CHECK(counters().memory_peak - before < 80'000'000);
}

}  // namespace

TEST_CASE("a total that is not read keeps few of its batches") {
  constexpr double wanted = batch_count * (batch_count - 1) / 2.0;
  Tensor<float> assigned;
  check_batches_are_freed([&](const Megabytes& x) { assigned += x.max(); });
  check_values(assigned, {wanted});

  Tensor<float> rebound;
  check_batches_are_freed([&](const Megabytes& x) {
    const Megabytes doubled = x * 2;
    rebound = rebound + doubled.max();
  });
  check_values(rebound, {2 * wanted});

  Megabytes as_large;
  const auto replayed = jit([](const Megabytes& x) { return x * 3; });
  check_batches_are_freed([&](const Megabytes& x) { as_large += replayed(x); });
  check_values(as_large.min(), {3 * wanted});
}

TEST_CASE("so does a list of results, also if the batches were computed") {
  std::vector<Tensor<float>> results;
  check_batches_are_freed([&](const Megabytes& x) { results.emplace_back((x + 1).realize().max()); });
  for (std::size_t i = 0; i < results.size(); ++i) CHECK(results[i].item() == static_cast<float>(i + 1));
}

TEST_CASE("and so does a total over the program's own memory") {
  Tensor<float> total;
  std::vector<std::weak_ptr<std::vector<float>>> batches;
  for (int batch = 0; batch < batch_count; ++batch) {
    const auto memory = std::make_shared<std::vector<float>>(1 << 20, 1);
    batches.emplace_back(memory);
    total += Megabytes::from_blob(memory->data(), memory).max();
  }
  CHECK(batches[batch_count - 20].expired());
  check_values(total, {batch_count});
}

TEST_CASE("a lazy tensor that keeps nothing alive stays lazy") {
  const Megabytes held = ones<1 << 20>().realize();
  const Tensor<float> unread = held.sum();
  reset_counters();
  check_batches_are_freed([](const Megabytes& /*x*/) {});
  CHECK(counters().kernels == 0);
  check_values(unread, {1 << 20});
}

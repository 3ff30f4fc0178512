// Checks that every model must pass.
#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <tinygrad.hpp>
#include <vector>

namespace tests {

template <tinygrad::Expr E>
std::vector<float> floats_of(const E& x) {
  const auto values = x.to_vector();
  return {values.begin(), values.end()};
}

/// The length of the difference, as a part of the length of `expected`. NaN if either holds one.
inline double relative_error(const std::vector<float>& actual, const std::vector<float>& expected) {
  REQUIRE(actual.size() == expected.size());
  double error = 0;
  double length = 0;
  for (std::size_t at = 0; at < actual.size(); ++at) {
    error = std::hypot(error, actual[at] - expected[at]);
    length = std::hypot(length, expected[at]);
  }
  return error / length;
}

using Step = std::function<tinygrad::Tensor<float>()>;

inline Step training_step(const tinygrad::nn::optim::Optimizer& optimizer, const Step& loss_of_batch) {
  return [optimizer, loss_of_batch] {
    const tinygrad::Training training;
    optimizer.zero_grad();
    tinygrad::Tensor<float> loss = loss_of_batch();
    loss.backward();
    optimizer.step();
    return loss;
  };
}

/// Over 100 steps the loss must halve, and after the first few nothing may pile up or be compiled.
inline void check_trains_in_flat_memory(const Step& step) {
  const float first_loss = step().item();
  for (int warm_up = 0; warm_up < 2; ++warm_up) step().realize();
  const tinygrad::Counters before = tinygrad::counters();
  float loss = first_loss;
  for (int count = 0; count < 100; ++count) loss = step().item();
  const tinygrad::Counters after = tinygrad::counters();
  CHECK(loss < first_loss / 2);
  CHECK(after.kernels > before.kernels);
  CHECK(after.tensors == before.tensors);
  CHECK(after.memory_used == before.memory_used);
  CHECK(after.compiles == before.compiles);
}

}  // namespace tests

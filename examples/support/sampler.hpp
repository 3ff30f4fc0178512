// From a language model's logits to its next token.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <random>
#include <vector>

#include "files.hpp"

namespace examples {

/// The positions of the `count` highest scores, highest first, and the earlier first among equals.
inline std::vector<std::size_t> highest(const std::vector<float>& scores, std::size_t count) {
  if (!std::ranges::all_of(scores, [](float score) { return std::isfinite(score); })) {
    fail("the model's output is not finite, so its weights are damaged");
  }
  std::vector<std::size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  const auto end = order.begin() + static_cast<std::ptrdiff_t>(std::min(count, order.size()));
  std::partial_sort(order.begin(), end, order.end(), [&](std::size_t a, std::size_t b) {
    return scores[a] != scores[b] ? scores[a] > scores[b] : a < b;
  });
  order.erase(end, order.end());
  return order;
}

class Sampler {
 public:
  /// A temperature of 0 always takes the likeliest token. A `top_k` of 0 allows every token.
  Sampler(double temperature, std::int64_t top_k, std::int64_t seed)
      : temperature_(temperature), top_k_(static_cast<std::size_t>(top_k)), random_(static_cast<std::uint64_t>(seed)) {}

  int operator()(const std::vector<float>& logits) {
    if (temperature_ == 0) return static_cast<int>(highest(logits, 1)[0]);
    const std::vector<std::size_t> allowed = highest(logits, top_k_ == 0 ? logits.size() : top_k_);
    std::vector<double> weights;
    weights.reserve(allowed.size());
    for (const std::size_t token : allowed)
      weights.push_back(std::exp((logits[token] - logits[allowed[0]]) / temperature_));
    return static_cast<int>(allowed[std::discrete_distribution<std::size_t>(weights.begin(), weights.end())(random_)]);
  }

 private:
  double temperature_;
  std::size_t top_k_;
  std::mt19937_64 random_;
};

}  // namespace examples

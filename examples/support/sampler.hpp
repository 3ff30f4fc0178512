// From a language model's logits to its next token.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <random>
#include <span>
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

/// Applies the temperature, then top-k, then top-p, as Hugging Face's transformers does.
class Sampler {
 public:
  /// A temperature of 0 always takes the likeliest token. A `top_k` of 0 allows every token. `top_p` keeps the fewest
  /// of the likeliest tokens whose chances add up to at least that much.
  Sampler(double temperature, std::int64_t top_k, std::int64_t seed, double top_p = 1);

  /// Throws unless all the logits are finite.
  int operator()(std::span<const float> logits);

 private:
  struct Candidate {
    float logit;
    int token;

    /// The likelier comes first, and the earlier among equals.
    bool operator<(const Candidate& other) const {
      return logit != other.logit ? logit > other.logit : token < other.token;
    }
  };
  class Ranking;

  void find_peaks(std::span<const float> logits);
  std::span<Candidate> gather(std::span<const float> logits, float least);
  std::span<Candidate> likeliest(std::span<const float> logits, std::size_t count);
  double weigh(std::span<const float> logits, float peak);
  int draw_among_top_k(std::span<const float> logits);
  int draw_among_all(std::span<const float> logits);

  double temperature_;
  std::size_t top_k_;
  double top_p_;
  std::mt19937_64 random_;

  // Kept between calls only to save allocating them.
  std::vector<float> peaks_;    ///< the highest logit of each block
  std::vector<float> weights_;  ///< by token
  std::vector<Candidate> candidates_;
};

}  // namespace examples

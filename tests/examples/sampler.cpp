#include "../../examples/support/sampler.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <numeric>
#include <random>
#include <set>
#include <stdexcept>
#include <vector>

#include "support/messages.hpp"

namespace {

/// Sorts all the tokens, and weighs them in double precision.
class PlainSampler {
 public:
  PlainSampler(const std::vector<float>& logits, double temperature, std::size_t top_k, double top_p)
      : order_(examples::highest(logits, top_k == 0 ? logits.size() : top_k)) {
    std::vector<double> weights;
    weights.reserve(order_.size());
    for (const std::size_t token : order_)
      weights.push_back(std::exp((logits[token] - logits[order_[0]]) / temperature));
    double missing = top_p * std::accumulate(weights.begin(), weights.end(), 0.0);
    auto end = weights.begin();
    while (end != weights.end() && missing > 0) missing -= *end++;
    ranks_ = std::discrete_distribution<std::size_t>(weights.begin(), end);
  }

  int operator()(std::mt19937_64& random) { return static_cast<int>(order_[ranks_(random)]); }

 private:
  std::vector<std::size_t> order_;
  std::discrete_distribution<std::size_t> ranks_;
};

std::set<int> tokens_drawn(examples::Sampler sample, const std::vector<float>& logits) {
  std::set<int> tokens;
  for (int draw = 0; draw < 300; ++draw) tokens.insert(sample(logits));
  return tokens;
}

}  // namespace

TEST_CASE("sampler: a seed gives the tokens that sorting the whole vocabulary gives") {
  std::mt19937 noise(1);
  std::vector<float> logits(1003);  // The last block is not full.
  for (float& logit : logits) logit = static_cast<float>(noise() % 64 + noise() % 64 + noise() % 64) / 8 - 30;
  logits.back() = -9;
  for (const double temperature : {0.7, 1.5, 50.0}) {
    for (const int top_k : {0, 10, 40, 5000}) {
      for (const double top_p : {1.0, 0.95, 0.6}) {
        examples::Sampler sample(temperature, top_k, 7, top_p);
        PlainSampler plain(logits, temperature, static_cast<std::size_t>(top_k), top_p);
        std::mt19937_64 random(7);
        int disagreements = 0;
        for (int draw = 0; draw < 100; ++draw) disagreements += sample(logits) != plain(random);
        CHECK_MESSAGE(disagreements == 0, temperature, " ", top_k, " ", top_p);
      }
    }
  }
}

TEST_CASE("sampler: top-p keeps the token that crosses it, and counts within the top k") {
  const std::vector logits{std::log(0.1F), std::log(0.4F), std::log(0.2F), std::log(0.3F)};
  CHECK(tokens_drawn({1, 0, 1, 0.01}, logits) == std::set{1});
  CHECK(tokens_drawn({1, 0, 1, 0.69}, logits) == std::set{1, 3});
  CHECK(tokens_drawn({1, 0, 1, 0.71}, logits) == std::set{1, 2, 3});
  CHECK(tokens_drawn({1, 3, 1, 0.71}, logits) == std::set{1, 3});
  CHECK(tokens_drawn({1, 0, 1, 0.6}, {5, 5, 5, 5}) == std::set{0, 1, 2});
}

TEST_CASE("sampler: extreme numbers are followed or refused") {
  constexpr float largest = std::numeric_limits<float>::max();
  CHECK(tokens_drawn({1, 0, 1}, {-largest, largest, 0}) == std::set{1});
  CHECK(tokens_drawn({1, 0, 1}, {-largest, -largest}) == std::set{0, 1});
  CHECK(tokens_drawn({1e300, 0, 1}, {-9, 9}) == std::set{0, 1});
  for (const float bad : {NAN, INFINITY, -INFINITY}) {
    for (const std::size_t at : {0U, 5U, 69U}) {
      std::vector<float> logits(70);
      logits[at] = bad;
      tests::check_throws<std::runtime_error>([&] { examples::Sampler(0, 0, 1)(logits); }, {"not finite"});
    }
  }
  for (const double top_p : {0.0, 1.1}) {
    tests::check_throws<std::runtime_error>([&] { examples::Sampler(1, 0, 1, top_p); }, {"top-p"});
  }
}

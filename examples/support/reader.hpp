// Feeds tokens to a GPT-2 through its cache. Two recordings serve every position: one for a chunk, one for a token.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <tinygrad.hpp>
#include <vector>

#include "files.hpp"

namespace examples {

template <class Model, std::int64_t Chunk = 64>
class Reader {
 public:
  explicit Reader(const Model& model) : replay_(tinygrad::jit(Forward{model, Cache(model)})) {}

  /// How many more tokens the context holds.
  [[nodiscard]] std::int64_t room() const { return Model::config.context - position_; }

  /// Reads on from the tokens so far, and returns the logits of the token after these.
  std::vector<float> read(std::span<const int> tokens) {
    if (tokens.empty() || std::ssize(tokens) > room()) {
      fail("GPT-2 can read from 1 to ", room(), " more tokens, got ", tokens.size());
    }
    const tinygrad::NoGrad no_grad;
    Logits logits;
    while (!tokens.empty()) logits = tokens.size() > 1 && room() >= Chunk ? take<Chunk>(tokens) : take<1>(tokens);
    return logits.to_vector();
  }

 private:
  using Cache = typename Model::template Cache<>;
  using Logits = tinygrad::Tensor<float, 1, 1, Model::config.vocabulary>;

  struct Forward {
    Model model;
    Cache cache;

    /// Only the token at `last` is worth the product with the whole vocabulary.
    Logits operator()(const auto& tokens, const auto& position, const auto& last) const {
      using namespace tinygrad;
      return model.logits(model.hidden(tokens, cache, position).narrow(axis<1>, last, length<1>)).cast(dtype<float>);
    }
  };

  /// Reads up to `Count` of the tokens. What padding leaves in the cache is overwritten before any token can see it.
  template <std::int64_t Count>
  Logits take(std::span<const int>& tokens) {
    const std::span<const int> taken = tokens.first(std::min<std::size_t>(tokens.size(), Count));
    std::vector<int> padded(taken.begin(), taken.end());
    padded.resize(Count);
    Logits logits = replay_(tinygrad::Tensor<int, 1, Count>::from(padded), position_, std::ssize(taken) - 1);
    position_ += std::ssize(taken);
    tokens = tokens.subspan(taken.size());
    return logits;
  }

  decltype(tinygrad::jit(std::declval<Forward>())) replay_;
  std::int64_t position_ = 0;
};

}  // namespace examples

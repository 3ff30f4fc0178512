// Feeds tokens to a language model through its cache. Two recordings serve every position: one for a piece of a
// prompt, and one for a token.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <tinygrad.hpp>
#include <vector>

#include "files.hpp"

namespace examples {

/// A prompt goes in pieces of at most `Piece` tokens, which bounds the memory of its activations.
template <class Model, class Cache = typename Model::template Cache<>, std::int64_t Piece = Model::config.context>
class Reader {
 public:
  explicit Reader(const Model& model) : replay_(tinygrad::jit(Forward{model, Cache(model)})) {}

  /// How many more tokens the context holds.
  [[nodiscard]] std::int64_t room() const { return Model::config.context - std::ssize(known_); }

  /// Reads on from the tokens so far, and returns the logits of the token after these.
  std::vector<float> read(std::span<const int> tokens) {
    if (tokens.empty() || std::ssize(tokens) > room()) {
      fail("the model can read from 1 to ", room(), " more tokens, got ", tokens.size());
    }
    constexpr auto piece = static_cast<std::size_t>(Piece);
    for (; tokens.size() > piece; tokens = tokens.subspan(piece)) read_piece(tokens.first(piece));
    return read_piece(tokens).to_vector();
  }

  /// Forgets the tokens from the first one on in which `text` differs, and returns what is left to read of `text`.
  /// That is at least its last token, as the logits are not kept.
  std::span<const int> rewind_for(std::span<const int> text) {
    const auto same = std::ranges::mismatch(known_, text.first(text.empty() ? 0 : text.size() - 1));
    known_.erase(same.in1, known_.end());
    return text.subspan(known_.size());
  }

 private:
  using Token = tinygrad::Tensor<int, 1, 1>;
  using Prompt = tinygrad::Tensor<int, 1, tinygrad::upto<Piece>>;
  using Logits = tinygrad::Tensor<float, 1, Model::config.vocabulary>;

  struct Forward {
    Model model;
    Cache cache;

    /// Only the last token is worth the product with the whole vocabulary.
    Logits operator()(const auto& tokens, const auto& position) const {
      using namespace tinygrad;
      return model.logits(model.hidden(tokens, cache, position).slice(all, at<-1>)).cast(dtype<float>);
    }
  };

  Logits read_piece(std::span<const int> tokens) {
    const tinygrad::NoGrad no_grad;
    const std::int64_t position = std::ssize(known_);
    // Kernels that know of only one token are faster for it.
    Logits logits = tokens.size() == 1 ? replay_(Token::from(tokens), position)
                                       : replay_(Prompt::from(tokens, {tokens.size()}), position);
    known_.insert(known_.end(), tokens.begin(), tokens.end());
    return logits;
  }

  decltype(tinygrad::jit(std::declval<Forward>())) replay_;
  std::vector<int> known_;  ///< the tokens in the cache
};

}  // namespace examples

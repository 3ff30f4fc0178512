// Feeds tokens to a GPT-2 through its cache. Two recordings serve every position: one for a prompt, one for a token.
#pragma once

#include <cstdint>
#include <span>
#include <tinygrad.hpp>
#include <vector>

#include "files.hpp"

namespace examples {

template <class Model>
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
    // Kernels that know of only one token are faster for it.
    const Logits logits = tokens.size() == 1 ? replay_(Token::from(tokens), position_)
                                             : replay_(Prompt::from(tokens, {tokens.size()}), position_);
    position_ += std::ssize(tokens);
    return logits.to_vector();
  }

 private:
  using Cache = typename Model::template Cache<>;
  using Token = tinygrad::Tensor<int, 1, 1>;
  using Prompt = tinygrad::Tensor<int, 1, tinygrad::upto<Model::config.context>>;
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

  decltype(tinygrad::jit(std::declval<Forward>())) replay_;
  std::int64_t position_ = 0;
};

}  // namespace examples

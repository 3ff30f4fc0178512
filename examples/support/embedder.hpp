// Sentences as tokens in, a unit vector for each out. One recording serves every number and length of sentences.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <span>
#include <tinygrad.hpp>
#include <tinygrad/models/bert.hpp>
#include <vector>

namespace examples {

/// The model takes up to `Batch` sentences at once, of up to `Longest` tokens.
template <class Model, std::int64_t Batch = 32, std::int64_t Longest = 256>
class Embedder {
 public:
  using Sentence = std::vector<int>;
  using Embedding = std::vector<float>;
  static constexpr std::size_t longest = Longest;

  explicit Embedder(const Model& model)
      : embed_(tinygrad::jit([model](const Tokens& tokens, const Tokens& mask) {
          return Embeddings(tinygrad::models::mean_pooled(model(tokens, mask), mask).normalize());
        })) {}

  /// A sentence that is too long loses its end, except the last token, which closes it.
  std::vector<Embedding> operator()(const std::vector<Sentence>& sentences) const {
    // Sentences of like length share a batch, so that little time goes to filling.
    std::vector<std::size_t> order(sentences.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](std::size_t index) { return sentences[index].size(); });

    std::vector<Embedding> embeddings(sentences.size());
    for (std::span rest(order); !rest.empty();) {
      const std::span batch = rest.first(std::min<std::size_t>(rest.size(), Batch));
      const std::vector<float> values = embed_batch(sentences, batch);
      auto next = values.begin();
      for (const std::size_t index : batch) {
        embeddings[index].assign(next, next + Model::config.width);
        next += Model::config.width;
      }
      rest = rest.subspan(batch.size());
    }
    return embeddings;
  }

 private:
  using Tokens = tinygrad::Tensor<int, tinygrad::upto<Batch>, tinygrad::upto<Longest>>;
  using Embeddings = tinygrad::Tensor<float, tinygrad::upto<Batch>, Model::config.width>;

  /// `batch` picks the sentences, the longest last.
  std::vector<float> embed_batch(const std::vector<Sentence>& sentences, std::span<const std::size_t> batch) const {
    const std::size_t columns = std::min(sentences[batch.back()].size(), longest);
    std::vector<int> tokens(batch.size() * columns);
    std::vector<int> mask(tokens.size());
    for (std::size_t row = 0; row < batch.size(); ++row) {
      const Sentence& sentence = sentences[batch[row]];
      const std::size_t kept = std::min(sentence.size(), longest);
      for (std::size_t at = 0; at < kept; ++at) {
        tokens[row * columns + at] = at + 1 < kept ? sentence[at] : sentence.back();
        mask[row * columns + at] = 1;
      }
    }
    const auto tensor_of = [&](const std::vector<int>& values) {
      return Tokens::from(values, {std::ssize(batch), static_cast<std::int64_t>(columns)});
    };
    const tinygrad::NoGrad no_grad;
    return embed_(tensor_of(tokens), tensor_of(mask)).to_vector();
  }

  std::function<Embeddings(const Tokens&, const Tokens&)> embed_;
};

}  // namespace examples

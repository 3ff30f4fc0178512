// GPT-2 (Radford et al., 2019), with Hugging Face's tensor names and shapes. It has no dropout.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include <tinygrad.hpp>

namespace tinygrad::models {

struct GPT2Config {
  std::int64_t layers = 12;
  std::int64_t heads = 12;
  std::int64_t width = 768;
  std::int64_t vocabulary = 50257;
  std::int64_t context = 1024;
};

inline constexpr GPT2Config gpt2_small{};
inline constexpr GPT2Config gpt2_medium{.layers = 24, .heads = 16, .width = 1024};
inline constexpr GPT2Config gpt2_large{.layers = 36, .heads = 20, .width = 1280};
inline constexpr GPT2Config gpt2_xl{.layers = 48, .heads = 25, .width = 1600};

namespace detail {

inline constexpr double gpt2_deviation = 0.02;

/// A linear layer whose weight is (in, out), as the published files hold it.
template <std::int64_t In, std::int64_t Out, class T>
struct Projection {
  Tensor<T, In, Out> weight;
  Tensor<T, Out> bias = zeros<Out>(dtype<T>).requires_grad();
  TINYGRAD_MODULE(Projection, weight, bias);

  explicit Projection(double deviation = gpt2_deviation)
      : weight(normal<In, Out>(0, deviation, dtype<T>).requires_grad()) {}

  template <Expr X>
  auto operator()(const X& x) const {
    return x.linear(tinygrad::detail::in_type_of<X>(weight), tinygrad::detail::in_type_of<X>(bias));
  }
};

template <std::int64_t Count, std::int64_t Width, class T>
struct GPT2Embedding : nn::Embedding<Count, Width, dtype<T>> {
  GPT2Embedding() { this->weight = normal<Count, Width>(0, gpt2_deviation, dtype<T>).requires_grad(); }
};

template <std::int64_t Width, std::int64_t Heads, class T>
struct SelfAttention {
  Projection<Width, 3 * Width, T> c_attn;
  Projection<Width, Width, T> c_proj;
  TINYGRAD_MODULE(SelfAttention, c_attn, c_proj);

  explicit SelfAttention(double output_deviation) : c_proj(output_deviation) {}

  /// `attend` takes queries, keys and values of shape (batch, head, token, channel).
  auto operator()(const Expr auto& x, const auto& attend) const {
    const Tensor heads = c_attn(x).rearrange(pattern<"b t (h c) -> b h t c">, given<"h", 3 * Heads>);
    const auto [queries, keys, values] = heads.chunk(parts<3>, axis<1>);
    return c_proj(attend(queries, keys, values).rearrange(pattern<"b h t c -> b t (h c)">));
  }
};

template <std::int64_t Width, class T>
struct FeedForward {
  Projection<Width, 4 * Width, T> c_fc;
  Projection<4 * Width, Width, T> c_proj;
  TINYGRAD_MODULE(FeedForward, c_fc, c_proj);

  explicit FeedForward(double output_deviation) : c_proj(output_deviation) {}

  auto operator()(const Expr auto& x) const { return c_proj(c_fc(x).gelu()); }
};

template <std::int64_t Width, std::int64_t Heads, class T>
struct TransformerBlock {
  nn::LayerNorm<Width, dtype<T>> ln_1;
  SelfAttention<Width, Heads, T> attn;
  nn::LayerNorm<Width, dtype<T>> ln_2;
  FeedForward<Width, T> mlp;
  TINYGRAD_MODULE(TransformerBlock, ln_1, attn, ln_2, mlp);

  explicit TransformerBlock(double output_deviation) : attn(output_deviation), mlp(output_deviation) {}

  auto operator()(const Expr auto& x, const auto& attend) const {
    const Tensor attended = x + attn(ln_1(x), attend);
    return Tensor(attended + mlp(ln_2(attended)));
  }
};

}  // namespace detail

/// From tokens (batch, length), of which either may be bounded, to the logits of each next token, (batch, length,
/// vocabulary). The weights are of type `T`. With a narrower `Activation`, it computes in mixed precision.
template <GPT2Config Config = gpt2_small, class T = float, class Activation = T>
class GPT2 {
  static constexpr bool heads_fit = Config.heads > 0 && Config.width % Config.heads == 0;

  /// Reports a mistake once, where each of the layers would have its own.
  template <Expr Tokens>
  static constexpr bool can_read() {
    constexpr bool is_batch = Tokens::ndim == 2;
    constexpr bool fits = !is_batch || bound_of(Tokens::shape.back()) <= Config.context;
    static_assert(is_batch, "GPT2: tokens have the shape (batch, length)");
    static_assert(fits, "GPT2: there are more tokens than the context holds");
    return heads_fit && is_batch && fits;
  }

 public:
  static constexpr GPT2Config config = Config;

  /// The keys and values of the tokens so far, for each layer.
  template <std::int64_t Batch = 1>
  struct Cache {
    using Past = Tensor<Activation, Batch, Config.heads, Config.context, Config.width / Config.heads>;
    std::vector<Past> keys;
    std::vector<Past> values;
    TINYGRAD_MODULE(Cache, keys, values);

    explicit Cache(const GPT2& model) : keys(model.h.size()), values(model.h.size()) {}
  };

  detail::GPT2Embedding<Config.vocabulary, Config.width, T> wte;
  detail::GPT2Embedding<Config.context, Config.width, T> wpe;
  std::vector<detail::TransformerBlock<Config.width, Config.heads, T>> h;
  nn::LayerNorm<Config.width, dtype<T>> ln_f;
  TINYGRAD_MODULE(GPT2, wte, wpe, h, ln_f);

  GPT2() : GPT2(Config.layers) {}

  /// The number of layers decides no shape, so it may be chosen at run time.
  explicit GPT2(std::int64_t layers) {
    static_assert(heads_fit, "GPT2: the heads must divide the width");
    if (layers < 1) throw Error("GPT2: needs at least one layer, got " + std::to_string(layers));
    // What each block adds shrinks with depth, so that the sum of them all does not grow.
    const double output_deviation = detail::gpt2_deviation / std::sqrt(2 * static_cast<double>(layers));
    for (std::int64_t layer = 0; layer < layers; ++layer) h.emplace_back(output_deviation);
  }

  /// What the last layer makes of each token: (batch, length, width).
  template <Expr Tokens>
  auto hidden(const Tokens& tokens) const {
    Tensor x = wte(tokens).cast(dtype<Activation>);
    if constexpr (can_read<Tokens>()) {
      const auto attend = [](const auto& q, const auto& k, const auto& v) {
        return q.scaled_dot_product_attention(k, v, causal);
      };
      constexpr std::int64_t most = bound_of(dim<Tokens, 1>);
      if constexpr (most == dim<Tokens, 1>) {
        x = x + wpe.weight.slice(range<0, most>).cast(dtype<Activation>);
      } else {
        x = x + wpe(x.positions(axis<1>)).cast(dtype<Activation>);
      }
      for (const auto& block : h) x = block(x, attend);
    }
    return Tensor(ln_f(x));
  }

  /// The same for tokens that start at `position`, an integer or a scalar integer tensor. They see the earlier ones
  /// in `cache`, and are written into it. Tokens beyond the context throw.
  template <Expr Tokens, std::int64_t Batch, class Position>
  auto hidden(const Tokens& tokens, const Cache<Batch>& cache, const Position& position) const {
    if constexpr (std::is_signed_v<Position>) {
      if (position < 0) throw Error("GPT2: needs a position of 0 or more, got " + std::to_string(position));
    }
    if (cache.keys.size() < h.size() || cache.values.size() < h.size())
      throw Error("GPT2: the cache has fewer layers than the model's " + std::to_string(h.size()));
    Tensor x = wte(tokens).cast(dtype<Activation>) + wpe(tokens.positions(axis<1>) + position).cast(dtype<Activation>);
    for (std::size_t layer = 0; layer < h.size(); ++layer) {
      const nn::KeyValueCache<Batch, Config.heads, Config.context, Config.width / Config.heads, Activation> past{
          cache.keys[layer], cache.values[layer]};
      x = h[layer](x, [&](const auto& q, const auto& k, const auto& v) {
        const auto [keys, values] = past.update(position, k, v);
        return q.scaled_dot_product_attention(keys, values, causal_lower_right);
      });
    }
    return Tensor(ln_f(x));
  }

  /// From (..., width) to (..., vocabulary), through the token embedding.
  auto logits(const Expr auto& states) const {
    return Tensor(einsum<"...c,vc->...v">(states, wte.weight.cast(dtype<Activation>)));
  }

  auto operator()(const Expr auto& tokens) const { return logits(hidden(tokens)); }

  template <std::int64_t Batch>
  auto operator()(const Expr auto& tokens, const Cache<Batch>& cache, const auto& position) const {
    return logits(hidden(tokens, cache, position));
  }

  /// Loads a Hugging Face checkpoint, with or without the prefix "transformer.". Those may also hold causal masks,
  /// which are passed over, and the tied embedding under a second name.
  void load_pretrained(const nn::StateDict& published) const {
    const nn::StateDict state = published.renamed([](const std::string& name) -> std::optional<std::string> {
      const std::string prefix = "transformer.";
      if (name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias")) return std::nullopt;
      return name.starts_with(prefix) ? name.substr(prefix.size()) : name;
    });
    nn::StateDict own = nn::get_state_dict(*this);
    if (state.contains("lm_head.weight")) own.emplace("lm_head.weight", wte.weight);
    nn::load_state_dict(own, state);
  }
};

}  // namespace tinygrad::models

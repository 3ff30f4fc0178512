// BERT's encoder (Devlin et al., 2019), with Hugging Face's tensor names and shapes. It has no dropout.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <tinygrad.hpp>

namespace tinygrad::models {

struct BERTConfig {
  std::int64_t layers = 12;
  std::int64_t heads = 12;
  std::int64_t width = 768;
  std::int64_t hidden = 3072;  ///< the width inside a feed-forward layer
  std::int64_t vocabulary = 30522;
  std::int64_t context = 512;
  std::int64_t token_types = 2;
};

inline constexpr BERTConfig bert_base{};
inline constexpr BERTConfig bert_large{.layers = 24, .heads = 16, .width = 1024, .hidden = 4096};
inline constexpr BERTConfig minilm_l6{.layers = 6, .width = 384, .hidden = 1536};

namespace detail::bert {

inline constexpr double deviation = 0.02;

template <std::int64_t In, std::int64_t Out, class T>
struct Dense : nn::Linear<In, Out, dtype<T>> {
  Dense() {
    this->weight = normal<Out, In>(0, deviation, dtype<T>).requires_grad();
    this->bias = zeros<Out>(dtype<T>).requires_grad();
  }
};

template <std::int64_t Count, std::int64_t Width, class T>
struct Table : nn::Embedding<Count, Width, dtype<T>> {
  Table() { this->weight = normal<Count, Width>(0, deviation, dtype<T>).requires_grad(); }
};

template <std::int64_t Width, class T>
struct Norm : nn::LayerNorm<Width, dtype<T>> {
  Norm() { this->eps = 1e-12; }
};

template <BERTConfig Config, class T>
struct Embeddings {
  Table<Config.vocabulary, Config.width, T> word_embeddings;
  Table<Config.context, Config.width, T> position_embeddings;
  Table<Config.token_types, Config.width, T> token_type_embeddings;
  Norm<Config.width, T> LayerNorm;
  TINYGRAD_MODULE(Embeddings, word_embeddings, position_embeddings, token_type_embeddings, LayerNorm);

  auto operator()(const Expr auto& tokens, const Expr auto& types) const {
    const Tensor typed = word_embeddings(tokens) + token_type_embeddings(types);
    return Tensor(LayerNorm(typed + position_embeddings(tokens.positions(axis<1>))));
  }
};

template <std::int64_t Width, std::int64_t Heads, class T>
struct SelfAttention {
  Dense<Width, Width, T> query;
  Dense<Width, Width, T> key;
  Dense<Width, Width, T> value;
  TINYGRAD_MODULE(SelfAttention, query, key, value);

  auto operator()(const Expr auto& x, const Expr auto&... mask) const {
    const auto heads = [&](const Dense<Width, Width, T>& projection) {
      return Tensor(projection(x).rearrange(pattern<"b t (h c) -> b h t c">, given<"h", Heads>));
    };
    const Tensor attended = heads(query).scaled_dot_product_attention(heads(key), heads(value), mask...);
    return Tensor(attended.rearrange(pattern<"b h t c -> b t (h c)">));
  }
};

/// Ends either half of a layer: adds what the half has found to what it was given, and normalises the sum.
template <std::int64_t In, std::int64_t Width, class T>
struct Output {
  Dense<In, Width, T> dense;
  Norm<Width, T> LayerNorm;
  TINYGRAD_MODULE(Output, dense, LayerNorm);

  auto operator()(const Expr auto& found, const Expr auto& input) const {
    return Tensor(LayerNorm(dense(found) + input));
  }
};

template <std::int64_t Width, std::int64_t Heads, class T>
struct Attention {
  SelfAttention<Width, Heads, T> self;
  Output<Width, Width, T> output;
  TINYGRAD_MODULE(Attention, self, output);
};

/// Gives a linear layer the name that it has in the published files.
template <std::int64_t In, std::int64_t Out, class T>
struct NamedDense {
  Dense<In, Out, T> dense;
  TINYGRAD_MODULE(NamedDense, dense);
};

template <BERTConfig Config, class T>
struct Layer {
  Attention<Config.width, Config.heads, T> attention;
  NamedDense<Config.width, Config.hidden, T> intermediate;
  Output<Config.hidden, Config.width, T> output;
  TINYGRAD_MODULE(Layer, attention, intermediate, output);

  auto operator()(const Expr auto& x, const Expr auto&... mask) const {
    const Tensor attended = attention.output(attention.self(x, mask...), x);
    return output(intermediate.dense(attended).gelu_erf(), attended);
  }
};

template <BERTConfig Config, class T>
struct Encoder {
  std::vector<Layer<Config, T>> layer;
  TINYGRAD_MODULE(Encoder, layer);
};

/// Today's name for a published tensor of the encoder, or nothing for a constant that older files hold.
inline std::optional<std::string> current_name(const std::string& name) {
  if (name == "embeddings.position_ids" || name == "embeddings.token_type_ids") return std::nullopt;
  const std::string owner = name.substr(0, name.rfind('.') + 1);
  if (name.ends_with("LayerNorm.gamma")) return owner + "weight";
  if (name.ends_with("LayerNorm.beta")) return owner + "bias";
  return name;
}

}  // namespace detail::bert

/// From tokens (batch, length) to the state of each in its sentence, (batch, length, width). Either axis of the tokens
/// may be bounded.
template <BERTConfig Config = bert_base, class T = float>
class BERT {
  static constexpr bool heads_fit = Config.heads > 0 && Config.width % Config.heads == 0;

 public:
  static constexpr BERTConfig config = Config;

  detail::bert::Embeddings<Config, T> embeddings;
  detail::bert::Encoder<Config, T> encoder;
  detail::bert::NamedDense<Config.width, Config.width, T> pooler;
  TINYGRAD_MODULE(BERT, embeddings, encoder, pooler);

  BERT() : BERT(Config.layers) {}

  /// The number of layers decides no shape, so it may be chosen at run time.
  explicit BERT(std::int64_t layers) {
    static_assert(heads_fit, "BERT: the heads must divide the width");
    if (layers < 1) throw Error("BERT: needs at least one layer, got " + std::to_string(layers));
    encoder.layer.resize(static_cast<std::size_t>(layers));
  }

  auto operator()(const Expr auto& tokens) const { return encode(tokens, first_type()); }

  /// `mask` has the shape of the tokens. It is false or 0 at those that only fill a row, and none attends to these.
  auto operator()(const Expr auto& tokens, const Expr auto& mask) const { return encode(tokens, first_type(), mask); }

  /// `types` tells the sentences of a pair apart.
  auto operator()(const Expr auto& tokens, const Expr auto& mask, const Expr auto& types) const {
    return encode(tokens, types, mask);
  }

  /// What BERT's classifiers read: from states to a function of each row's first, (batch, width).
  auto pooled(const Expr auto& states) const { return Tensor(pooler.dense(states.slice(all, at<0>)).tanh()); }

  /// Loads a Hugging Face checkpoint. If the encoder is under "bert.", the rest is a task's head, and is passed over.
  /// Some tasks have no pooler, and ours then stays as it is.
  void load_pretrained(const nn::StateDict& published) const {
    const bool has_prefix = published.contains("bert.embeddings.word_embeddings.weight");
    const nn::StateDict state = (has_prefix ? published.within("bert") : published).renamed(detail::bert::current_name);
    const nn::StateDict own = nn::get_state_dict(*this);
    nn::load_state_dict(state.contains("pooler.dense.weight") ? own : own.without("pooler"), state);
  }

 private:
  Tensor<int> first_type() const { return zeros<>(dtype<int>).to(pooler.dense.weight.device()); }

  /// Reports a mistake once, where each of the layers would have its own.
  template <Expr Tokens, Expr... Mask>
  static constexpr bool can_read() {
    constexpr bool is_batch = ((Tokens::ndim == 2) && ... && (Mask::ndim == 2));
    constexpr bool fits = !is_batch || bound_of(Tokens::shape.back()) <= Config.context;
    static_assert(is_batch, "BERT: tokens and their mask have the shape (batch, length)");
    static_assert(fits, "BERT: there are more tokens than the context holds");
    return heads_fit && is_batch && fits;
  }

  template <Expr Tokens, Expr... Mask>
  auto encode(const Tokens& tokens, const Expr auto& types, const Mask&... mask) const {
    if constexpr (can_read<Tokens, Mask...>()) {
      Tensor x = embeddings(tokens, types);
      for (const auto& layer : encoder.layer) {
        x = layer(x, Tensor(mask.cast(dtype<bool>).unsqueeze(axis<1>).unsqueeze(axis<1>))...);
      }
      return x;
    } else {
      return Tensor(embeddings.word_embeddings(tokens));
    }
  }
};

/// From states (batch, length, width) to the mean of those that `mask` keeps in each row, which is how
/// sentence-transformers embeds a sentence. A row without any gives zeros.
auto mean_pooled(const Expr auto& states, const Expr auto& mask) {
  const Tensor kept = mask.cast(dtype<bool>).unsqueeze(axis<-1>);
  return Tensor(kept.where(states, 0).sum(axis<1>) / kept.sum(axis<1>).maximum(1));
}

}  // namespace tinygrad::models

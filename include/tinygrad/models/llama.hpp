// Llama (Touvron et al., 2023) and the models that share its layers, such as SmolLM2, Qwen2 and Mistral, with Hugging
// Face's tensor names. Each weight has the format that its file gives it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <tinygrad.hpp>
#include <type_traits>
#include <vector>

#include "tinygrad/models/llama_files.hpp"

namespace tinygrad::models {

/// For a model that is trained from the start. A file brings its own.
struct LlamaSettings {
  double rotary_base = 10000;
  double eps = 1e-5;
  bool ties_embeddings = true;
};

namespace detail {

template <std::int64_t Rows, std::int64_t Columns>
nn::QuantizedWeight<Rows, Columns> llama_weight() {
  return nn::QuantizedWeight<Rows, Columns>(normal<Rows, Columns>(0, 0.02));
}

template <std::int64_t Width>
struct LlamaNorm {
  Tensor<float, Width> weight = ones<Width>().requires_grad();
  TINYGRAD_MODULE(LlamaNorm, weight);

  template <Expr X>
  auto operator()(const X& x, const Tensor<float>& eps) const {
    const Tensor wide = x.cast(dtype<float>);
    return Tensor(
        tinygrad::detail::in_type_of<X>(wide * (wide.square().mean(axis<-1>, keepdim) + eps).rsqrt() * weight));
  }
};

template <std::int64_t Width, std::int64_t Heads, std::int64_t KvHeads, std::int64_t Channels>
struct GroupedQueryAttention {
  nn::QuantizedLinear<Width, Heads * Channels> q_proj{llama_weight<Heads * Channels, Width>()};
  nn::QuantizedLinear<Width, KvHeads * Channels> k_proj{llama_weight<KvHeads * Channels, Width>()};
  nn::QuantizedLinear<Width, KvHeads * Channels> v_proj{llama_weight<KvHeads * Channels, Width>()};
  nn::QuantizedLinear<Heads * Channels, Width> o_proj{llama_weight<Width, Heads * Channels>()};
  TINYGRAD_MODULE(GroupedQueryAttention, q_proj, k_proj, v_proj, o_proj);

  /// `attend` takes queries, keys and values of shape (batch, head, token, channel).
  auto operator()(const Expr auto& x, const auto& attend) const {
    const auto by_head = [](const Expr auto& y) {
      return Tensor(y.rearrange(pattern<"b t (h c) -> b h t c">, given<"c", Channels>));
    };
    const Tensor queries = by_head(q_proj(x));
    const Tensor keys = by_head(k_proj(x));
    const Tensor values = by_head(v_proj(x));
    return o_proj(attend(queries, keys, values).rearrange(pattern<"b h t c -> b t (h c)">));
  }
};

template <std::int64_t Width, std::int64_t Hidden>
struct GatedFeedForward {
  nn::QuantizedLinear<Width, Hidden> gate_proj{llama_weight<Hidden, Width>()};
  nn::QuantizedLinear<Width, Hidden> up_proj{llama_weight<Hidden, Width>()};
  nn::QuantizedLinear<Hidden, Width> down_proj{llama_weight<Width, Hidden>()};
  TINYGRAD_MODULE(GatedFeedForward, gate_proj, up_proj, down_proj);

  auto operator()(const Expr auto& x) const {
    const Tensor gate = gate_proj(x);
    return down_proj(gate.silu() * up_proj(x));
  }
};

template <LlamaConfig Config>
struct LlamaLayer {
  LlamaNorm<Config.width> input_layernorm;
  GroupedQueryAttention<Config.width, Config.heads, Config.kv_heads, Config.channels()> self_attn;
  LlamaNorm<Config.width> post_attention_layernorm;
  GatedFeedForward<Config.width, Config.hidden> mlp;
  TINYGRAD_MODULE(LlamaLayer, input_layernorm, self_attn, post_attention_layernorm, mlp);

  auto operator()(const Expr auto& x, const Tensor<float>& eps, const auto& attend) const {
    const Tensor attended = x + self_attn(input_layernorm(x, eps), attend);
    return Tensor(attended + mlp(post_attention_layernorm(attended, eps)));
  }

  void for_each_linear(const auto& action) {
    const auto each = [&](auto&... layer) { (action(layer), ...); };
    each(self_attn.q_proj, self_attn.k_proj, self_attn.v_proj, self_attn.o_proj);
    each(mlp.gate_proj, mlp.up_proj, mlp.down_proj);
  }
};

}  // namespace detail

/// From tokens (batch, length), of which either may be bounded, to the logits of each next token, (batch, length,
/// vocabulary). With `half` or `bfloat16` for `Activation`, it computes in mixed precision.
template <LlamaConfig Config, class Activation = float>
class Llama {
  static constexpr std::int64_t channels = Config.channels();
  static_assert(Config.layers > 0, "Llama: needs at least one layer");
  static_assert(Config.kv_heads > 0 && Config.heads % Config.kv_heads == 0, "Llama: kv_heads must divide the heads");
  static_assert(channels > 0 && channels % 2 == 0, "Llama: a head needs an even number of channels");

 public:
  static constexpr LlamaConfig config = Config;

  /// The keys and values of the tokens so far, for each layer. `T` may be `half`, which takes half the memory.
  template <std::int64_t Batch = 1, class T = Activation>
  struct Cache {
    using Layer = nn::KeyValueCache<Batch, Config.kv_heads, Config.context, channels, T>;
    std::vector<Layer> layers;
    TINYGRAD_MODULE(Cache, layers);

    explicit Cache(const Llama& model) : layers(model.layers.size()) {}
  };

  nn::QuantizedEmbedding<Config.vocabulary, Config.width> embed_tokens{
      detail::llama_weight<Config.vocabulary, Config.width>()};
  std::vector<detail::LlamaLayer<Config>> layers;
  detail::LlamaNorm<Config.width> norm;
  /// Has no weight where the embedding serves for the output too.
  nn::QuantizedLinear<Config.width, Config.vocabulary> lm_head{nn::QuantizedWeight<Config.vocabulary, Config.width>()};
  // These are tensors so that a saved state has them.
  Tensor<std::uint64_t, channels / 2> rotary_turns;  ///< of each pair for each position, where 2^64 is a whole turn
  Tensor<float> eps;
  TINYGRAD_MODULE(Llama, embed_tokens, layers, norm, lm_head, rotary_turns, eps);

  Llama() : Llama(LlamaSettings{}) {}

  explicit Llama(const LlamaSettings& settings) : layers(Config.layers) {
    nn::StateDict start;
    start.path = "Llama";
    detail::add_settings(start, detail::rotary_frequencies(channels, settings.rotary_base, start.path), settings.eps);
    if (!settings.ties_embeddings) start.emplace("lm_head.weight", normal<Config.vocabulary, Config.width>(0, 0.02));
    nn::load_state_dict(*this, start, {.strict = false});
  }

  /// What the last layer makes of each token: (batch, length, width).
  template <Expr Tokens>
  auto hidden(const Tokens& tokens) const {
    return through_layers(tokens, [&](std::size_t /*layer*/, const auto& q, const auto& k, const auto& v) {
      return rotated(q, 0).scaled_dot_product_attention(rotated(k, 0), v, causal);
    });
  }

  /// The same for tokens that start at `position`, an integer or a scalar integer tensor. They see the earlier ones
  /// in `cache`, and are written into it. Tokens beyond the context throw.
  template <Expr Tokens, std::int64_t Batch, class T, class Position>
  auto hidden(const Tokens& tokens, const Cache<Batch, T>& cache, const Position& position) const {
    if constexpr (std::is_signed_v<Position>) {
      if (position < 0) throw Error("Llama: needs a position of 0 or more, got " + std::to_string(position));
    }
    return through_layers(tokens, [&](std::size_t layer, const auto& q, const auto& k, const auto& v) {
      const auto [keys, values] =
          cache.layers.at(layer).update(position, rotated(k, position).cast(dtype<T>), v.cast(dtype<T>));
      return Tensor(
          rotated(q, position).scaled_dot_product_attention(keys, values, causal_lower_right).cast(dtype<Activation>));
    });
  }

  /// From (..., width) to (..., vocabulary).
  auto logits(const Expr auto& states) const {
    return lm_head.weight.is_present() ? lm_head(states)
                                       : embed_tokens.weight.linear(states, lm_head.rounds_activations);
  }

  auto operator()(const Expr auto& tokens) const { return logits(hidden(tokens)); }

  template <std::int64_t Batch, class T>
  auto operator()(const Expr auto& tokens, const Cache<Batch, T>& cache, const auto& position) const {
    return logits(hidden(tokens, cache, position));
  }

  void load_pretrained(const nn::Gguf& file) const { load_gguf(file, file.metadata); }

  /// Loads Hugging Face's weights, with the settings in the config.json beside them.
  void load_pretrained(const nn::StateDict& published) const {
    if (published.contains("token_embd.weight")) return load_gguf(published, nn::gguf_load(published.path).metadata);
    nn::StateDict state = detail::HuggingFaceLlama::renamed(published);
    const std::filesystem::path settings = std::filesystem::path(published.path).replace_filename("config.json");
    if (!state.contains("rotary_turns") && !published.path.empty() && std::filesystem::exists(settings)) {
      const detail::HuggingFaceLlama folder(settings.string());
      require_heads_of(folder.sizes(), settings.string());
      state = folder.state(published, Config.context);
    }
    if (state.emplace("rotary_turns", rotary_turns).second && state.emplace("eps", eps).second)
      tinygrad::detail::warn(
          "Llama: there is no config.json beside the weights, so the rotary base and eps stay as they are");
    nn::load_state_dict(*this, state);
  }

  /// Gives every matrix this format: Q8_0 or Q4_0 to run it, or F32 to train one that came in another.
  void convert(nn::WeightFormat format) {
    embed_tokens.weight.convert(format);
    for_each_linear([&](auto& layer) { layer.weight.convert(format); });
  }

  /// For each layer with a quantised weight. It is on at first.
  void round_activations(bool wanted) {
    for_each_linear([&](auto& layer) { layer.rounds_activations = wanted; });
  }

 private:
  template <Expr Tokens>
  auto through_layers(const Tokens& tokens, const auto& attend) const {
    constexpr bool is_batch = Tokens::ndim == 2;
    static_assert(is_batch, "Llama: tokens have the shape (batch, length)");
    static_assert(!is_batch || bound_of(Tokens::shape.back()) <= Config.context,
                  "Llama: there are more tokens than the context holds");
    Tensor x = embed_tokens(tokens).cast(dtype<Activation>);
    if constexpr (is_batch) {
      for (std::size_t layer = 0; layer < layers.size(); ++layer)
        x = layers[layer](x, eps, [&](const auto&... operands) { return attend(layer, operands...); });
    }
    return norm(x, eps);
  }

  auto rotated(const Expr auto& x, const auto& position) const {
    return tinygrad::detail::build<tinygrad::detail::calls::rotary_embedding>(x, position, rotary_turns);
  }

  void for_each_linear(const auto& action) {
    for (auto& layer : layers) layer.for_each_linear(action);
    action(lm_head);
  }

  void load_gguf(const nn::StateDict& tensors, const nn::GgufMetadata& metadata) const {
    const detail::GgufLlama file(tensors, metadata);
    require_heads_of(file.sizes(), tensors.path);
    nn::load_state_dict(*this, file.state());
  }

  /// The shapes of the weights show the other sizes, but not how their rows divide into heads.
  static void require_heads_of(const LlamaConfig& sizes, const std::string& where) {
    if (sizes.layers == Config.layers && sizes.heads == Config.heads && sizes.kv_heads == Config.kv_heads) return;
    detail::fail(where, "has ", sizes.layers, " layers, ", sizes.heads, " heads and ", sizes.kv_heads,
                 " kv_heads, but the model has ", Config.layers, ", ", Config.heads, " and ", Config.kv_heads);
  }
};

}  // namespace tinygrad::models

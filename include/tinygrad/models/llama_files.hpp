// What a GGUF file or a Hugging Face folder says of a Llama: its sizes, its settings, and its tensors under one naming.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <optional>
#include <string>
#include <string_view>
#include <tinygrad.hpp>
#include <tinygrad/gguf.hpp>
#include <utility>
#include <vector>

#include "tinygrad/models/config_json.hpp"

namespace tinygrad::models {

struct LlamaConfig {
  std::int64_t layers = 0;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;  ///< of keys and values, each of which serves a group of the heads
  std::int64_t width = 0;
  std::int64_t hidden = 0;  ///< of the feed-forward layers
  std::int64_t vocabulary = 0;
  std::int64_t context = 0;
  std::int64_t head_width = 0;  ///< 0 for width / heads

  [[nodiscard]] constexpr std::int64_t channels() const {
    return head_width > 0 || heads < 1 ? head_width : width / heads;
  }
};

namespace detail {

using tinygrad::detail::fail;

/// Radians for each position, for each pair of a head's channels.
inline std::vector<double> rotary_frequencies(std::int64_t channels, double base, std::string_view where) {
  if (!(base >= 1)) fail(where, "the rotary base must be at least 1, got ", base);
  std::vector<double> frequencies;
  for (std::int64_t channel = 0; channel < channels; channel += 2)
    frequencies.push_back(std::pow(base, -static_cast<double>(channel) / static_cast<double>(channels)));
  return frequencies;
}

/// As `rotary_embedding` takes them.
inline AnyTensor as_turns(const std::vector<double>& frequencies, std::string_view where) {
  using namespace tinygrad::detail;
  std::vector<std::uint64_t> turns;
  for (const double radians : frequencies) {
    if (!(radians >= 0 && radians <= std::numbers::pi))
      fail(where, "its rotary scaling gives a frequency of ", radians);
    turns.push_back(static_cast<std::uint64_t>(radians / (2 * std::numbers::pi) * 0x1p64));
  }
  return tensor_of<AnyTensor>(from_host(DType::u64, {std::ssize(turns)}, turns.data()));
}

inline void add_settings(nn::StateDict& state, const std::vector<double>& frequencies, double eps) {
  if (!(eps >= 0)) fail(state.path, "eps must be at least 0, got ", eps);
  state.insert_or_assign("rotary_turns", as_turns(frequencies, state.path));
  state.insert_or_assign("eps", Tensor<float>(static_cast<float>(eps)));
}

inline LlamaConfig checked(const LlamaConfig& sizes, std::string_view where) {
  constexpr std::int64_t most = std::int64_t{1} << 24;
  for (const std::int64_t size : {sizes.layers, sizes.heads, sizes.kv_heads, sizes.width, sizes.hidden,
                                  sizes.vocabulary, sizes.context, sizes.channels()}) {
    if (size < 1 || size > most) fail(where, "gives the model a size of ", size, "; each must be from 1 to ", most);
  }
  if (sizes.heads % sizes.kv_heads != 0)
    fail(where, "has ", sizes.heads, " heads, which do not form ", sizes.kv_heads, " groups");
  if (sizes.channels() % 2 != 0) fail(where, "has heads of ", sizes.channels(), " channels, which do not form pairs");
  return sizes;
}

/// llama.cpp's architectures "llama" and "qwen2".
class GgufLlama {
 public:
  GgufLlama(const nn::StateDict& tensors, const nn::GgufMetadata& metadata)
      : tensors_(tensors), metadata_(metadata), family_(metadata.get<std::string>("general.architecture")) {
    if (family_ != "llama" && family_ != "qwen2")
      fail(tensors.path, "has the architecture ", tinygrad::detail::io::in_quotes(family_),
           R"(, not "llama" or "qwen2")");
    if (size("expert_count", 0) > 1) fail(tensors.path, "is a mixture of experts, which Llama cannot run");
  }

  [[nodiscard]] LlamaConfig sizes() const {
    const std::vector<std::int64_t> table = tensors_.at("token_embd.weight").shape();
    return checked({.layers = size("block_count"),
                    .heads = size("attention.head_count"),
                    .kv_heads = size("attention.head_count_kv", size("attention.head_count")),
                    .width = size("embedding_length"),
                    .hidden = size("feed_forward_length"),
                    .vocabulary = table.empty() ? 0 : table[0],
                    .context = size("context_length"),
                    .head_width = size("attention.key_length", 0)},
                   tensors_.path);
  }

  [[nodiscard]] nn::StateDict state() const {
    const std::int64_t channels = sizes().channels();
    nn::StateDict state = tensors_.without("rope_freqs").renamed(own_name);
    for (auto& [name, tensor] : state) {
      const bool is_rotated = name.find(".q_proj.") != std::string::npos || name.find(".k_proj.") != std::string::npos;
      if (is_rotated && family_ == "llama") tensor = with_pairs_apart(name, tensor, channels);
    }
    add_settings(state, frequencies(channels), metadata_.get<double>(family_ + ".attention.layer_norm_rms_epsilon"));
    return state;
  }

 private:
  [[nodiscard]] std::int64_t size(const std::string& key) const {
    return metadata_.get<std::int64_t>(family_ + '.' + key);
  }
  [[nodiscard]] std::int64_t size(const std::string& key, std::int64_t usual) const {
    return metadata_.get(family_ + '.' + key, usual);
  }

  static std::string own_name(const std::string& name) {
    constexpr std::pair<std::string_view, std::string_view> parts[] = {{"token_embd", "embed_tokens"},
                                                                       {"output_norm", "norm"},
                                                                       {"output", "lm_head"},
                                                                       {"blk", "layers"},
                                                                       {"attn_norm", "input_layernorm"},
                                                                       {"ffn_norm", "post_attention_layernorm"},
                                                                       {"attn_q", "self_attn.q_proj"},
                                                                       {"attn_k", "self_attn.k_proj"},
                                                                       {"attn_v", "self_attn.v_proj"},
                                                                       {"attn_output", "self_attn.o_proj"},
                                                                       {"ffn_gate", "mlp.gate_proj"},
                                                                       {"ffn_up", "mlp.up_proj"},
                                                                       {"ffn_down", "mlp.down_proj"}};
    std::string dotted = '.' + name;
    for (const auto& [theirs, ours] : parts) {
      const std::size_t place = dotted.find('.' + std::string(theirs) + '.');
      if (place != std::string::npos) dotted.replace(place + 1, theirs.size(), ours);
    }
    return dotted.substr(1);
  }

  /// The converter reorders the rows of each head, so that the channels which turn together are neighbours.
  [[nodiscard]] AnyTensor with_pairs_apart(const std::string& name, const AnyTensor& tensor,
                                           std::int64_t channels) const {
    using namespace tinygrad::detail;
    const Ints shape = FileTensor::form_of(tensor).shape();
    if (shape.empty() || shape[0] % channels != 0 || shape.product() == 0) return tensor;  // The load will refuse it.
    if (const quant::StoredBlocks* const stored = FileTensor::blocks_of(tensor);
        stored != nullptr && shape.size() == 2) {
      quant::StoredBlocks reordered = *stored;
      reordered.interleaved_rows = channels;
      return tensor_from_file(quant::deferred_array(name, reordered, tensors_.path), tensors_.path);
    }
    const Var pairs = ops::reshape(var_of(tensor), {shape[0] / channels, channels / 2, 2, shape.product() / shape[0]});
    return tensor_of<AnyTensor>(ops::reshape(ops::transpose(pairs, 1, 2), shape));
  }

  /// Llama 3's scaling is in the file as a divisor for each frequency.
  [[nodiscard]] std::vector<double> frequencies(std::int64_t channels) const {
    const std::string& where = tensors_.path;
    const std::string rope = family_ + ".rope.";
    if (const std::int64_t turned = size("rope.dimension_count", channels); turned != channels)
      fail(where, "rotates ", turned, " of a head's ", channels, " channels, but Llama rotates all");
    const auto scaling = metadata_.get<std::string>(rope + "scaling.type", "linear");
    if (scaling != "none" && scaling != "linear")
      fail(where, "has the rotary scaling ", tinygrad::detail::io::in_quotes(scaling), ", which Llama lacks");
    const double factor = metadata_.get(rope + "scaling.factor", metadata_.get(rope + "scale_linear", 0.0));

    std::vector<double> all = rotary_frequencies(channels, metadata_.get(rope + "freq_base", 10000.0), where);
    std::vector<double> divisors(all.size(), 1);
    if (tensors_.contains("rope_freqs.weight")) divisors = tensors_.at("rope_freqs.weight").to_vector<double>();
    if (divisors.size() != all.size())
      fail(where, "rope_freqs.weight needs ", all.size(), " values, got ", divisors.size());
    for (std::size_t pair = 0; pair < all.size(); ++pair)
      all[pair] /= divisors[pair] * (scaling == "linear" && factor != 0 ? factor : 1);
    return all;
  }

  const nn::StateDict& tensors_;
  const nn::GgufMetadata& metadata_;
  std::string family_;
};

/// transformers' model types "llama", "mistral" and "qwen2".
class HuggingFaceLlama {
 public:
  explicit HuggingFaceLlama(const std::string& config_path) : config_(config_path), where_(config_path) {
    config_.require_among("model_type", {"llama", "mistral", "qwen2"});
    config_.require_among("hidden_act", {"silu", "swish"});
    if (config_.contains("quantization_config.quant_method"))
      fail(where_, "is quantised by ", config_.text("quantization_config.quant_method"), "; use floats or a GGUF file");
  }

  /// The context ends where a sliding window would begin to hide tokens.
  [[nodiscard]] LlamaConfig sizes() const {
    const std::int64_t heads = config_.integer("num_attention_heads");
    return checked({.layers = config_.integer("num_hidden_layers"),
                    .heads = heads,
                    .kv_heads = config_.integer("num_key_value_heads", heads),
                    .width = config_.integer("hidden_size"),
                    .hidden = config_.integer("intermediate_size"),
                    .vocabulary = config_.integer("vocab_size"),
                    .context = std::min(config_.integer("max_position_embeddings", 2048), window()),
                    .head_width = config_.integer("head_dim", 0)},
                   where_);
  }

  /// Old checkpoints also hold the rotary frequencies of each layer.
  static nn::StateDict renamed(const nn::StateDict& published) {
    return published.renamed([](const std::string& name) -> std::optional<std::string> {
      const std::string prefix = "model.";
      if (name.ends_with("rotary_emb.inv_freq")) return std::nullopt;
      return name.starts_with(prefix) ? name.substr(prefix.size()) : name;
    });
  }

  [[nodiscard]] nn::StateDict state(const nn::StateDict& published, std::int64_t context) const {
    if (window() < context) fail(where_, "has a sliding window of ", window(), ", so the context cannot be ", context);
    nn::StateDict state = renamed(published);
    if (config_.flag("tie_word_embeddings", false)) {
      if (auto head = state.extract("lm_head.weight")) state.emplace("embed_tokens.weight", head.mapped());
    } else if (!state.contains("lm_head.weight")) {
      fail(published.path, "has no lm_head.weight, and ", where_, " does not tie it to the embedding");
    }
    add_settings(state, frequencies(), config_.number("rms_norm_eps", 1e-6));
    return state;
  }

 private:
  [[nodiscard]] std::int64_t window() const {
    constexpr std::int64_t none = std::numeric_limits<std::int64_t>::max();
    const bool slides = config_.flag("use_sliding_window", config_.text("model_type", "") == "mistral");
    return slides ? config_.integer("sliding_window", none) : none;
  }

  [[nodiscard]] std::vector<double> frequencies() const {
    // Version 5 of transformers has gathered the keys under a new name.
    const std::string rope = config_.has_keys_under("rope_parameters") ? "rope_parameters." : "rope_scaling.";
    if (config_.number(rope + "partial_rotary_factor", config_.number("partial_rotary_factor", 1)) != 1)
      fail(where_, "has a partial_rotary_factor, but Llama rotates all of a head");
    const std::string type_key = rope + (config_.contains(rope + "rope_type") ? "rope_type" : "type");
    config_.require_among(type_key, {"default", "linear", "llama3"});
    const std::string type = config_.text(type_key, "default");
    const double base = config_.number(rope + "rope_theta", config_.number("rope_theta", 10000));

    std::vector<double> all = rotary_frequencies(sizes().channels(), base, where_);
    if (type == "default") return all;
    for (double& frequency : all) {
      const double kept = type == "llama3" ? unscaled_share(frequency, rope) : 0;
      frequency *= kept + (1 - kept) / config_.number(rope + "factor");
    }
    return all;
  }

  /// Llama 3 slows the pairs that turn few times in its original context, and leaves those that turn often.
  [[nodiscard]] double unscaled_share(double frequency, const std::string& rope) const {
    const double turns = config_.number(rope + "original_max_position_embeddings") * frequency / (2 * std::numbers::pi);
    const double few = config_.number(rope + "low_freq_factor");
    const double many = config_.number(rope + "high_freq_factor");
    return turns <= few ? 0 : std::min((turns - few) / (many - few), 1.0);
  }

  ConfigJson config_;
  std::string where_;
};

}  // namespace detail

/// The sizes of the model in a GGUF file, or in a Hugging Face config.json: what to build a program for.
inline LlamaConfig llama_config_of(const std::string& path) {
  if (path.ends_with(".json")) return detail::HuggingFaceLlama(path).sizes();
  const nn::Gguf file = nn::gguf_load(path);
  return detail::GgufLlama(file, file.metadata).sizes();
}

}  // namespace tinygrad::models

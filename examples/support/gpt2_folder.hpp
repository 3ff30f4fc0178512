// GPT-2 as a Hugging Face folder: model.safetensors, vocab.json, merges.txt and, optionally, config.json.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <sstream>
#include <string>
#include <tinygrad.hpp>
#include <tinygrad/models/gpt2.hpp>
#include <vector>

#include "files.hpp"
#include "json.hpp"
#include "published.hpp"
#include "tokenizer.hpp"

#ifndef EXAMPLES_GPT2_CONFIG
#define EXAMPLES_GPT2_CONFIG gpt2_small
#endif

namespace examples {

/// Its size decides shapes, so it is chosen when the examples are built.
using GPT2 = tinygrad::models::GPT2<tinygrad::models::EXAMPLES_GPT2_CONFIG>;

/// The folder given, or else the published one.
inline std::string gpt2_folder(const std::optional<std::string>& given) {
  if (!given) return fetch(published_gpt2);
  require_files(*given, {"model.safetensors", "vocab.json", "merges.txt"});
  return *given;
}

/// Finds the blocks under any prefix, such as a checkpoint's.
inline std::int64_t count_layers(const tinygrad::nn::StateDict& state) {
  return std::ranges::count_if(state, [](const auto& entry) { return entry.first.ends_with(".attn.c_attn.weight"); });
}

inline void require_size(const tinygrad::nn::StateDict& state, const tinygrad::models::GPT2Config& config) {
  using namespace tinygrad::models;
  const auto embedding =
      std::ranges::find_if(state, [](const auto& entry) { return entry.first.ends_with("wte.weight"); });
  if (embedding == state.end() || embedding->second.shape().size() != 2) {
    fail(state.path, ": is not a GPT-2, as it has no matrix named wte.weight");
  }
  const std::int64_t width = embedding->second.shape()[1];
  if (width == config.width) return;
  std::string remedy;
  for (const auto& [name, size] :
       {std::pair{"small", gpt2_small}, {"medium", gpt2_medium}, {"large", gpt2_large}, {"xl", gpt2_xl}}) {
    if (size.width == width) remedy = std::string("; run `cmake -B build -DTINYGRAD_GPT2_SIZE=") + name + "` first";
  }
  fail(state.path, ": is a GPT-2 of width ", width, ", but this program is built for width ", config.width, remedy);
}

/// Checks the settings that change the results without changing any tensor's shape.
inline void require_settings(const JsonFile& settings, const tinygrad::models::GPT2Config& config) {
  settings.expect("model_type", "gpt2");
  settings.expect("n_head", static_cast<double>(config.heads));
  settings.expect("activation_function", "gelu_new");
  settings.expect("layer_norm_epsilon", 1e-5);
  settings.expect("scale_attn_weights", true);
  settings.expect("scale_attn_by_inverse_layer_idx", false);
  settings.expect("tie_word_embeddings", true);
}

/// With as many layers as the file has. The weights stay in the file's mapping.
template <class Model = GPT2>
Model load_gpt2(const std::string& folder) {
  const tinygrad::nn::StateDict state = tinygrad::nn::safe_map(folder + "/model.safetensors");
  require_size(state, Model::config);
  if (std::filesystem::exists(folder + "/config.json"))
    require_settings(JsonFile(folder + "/config.json"), Model::config);
  Model model(count_layers(state));
  model.load_pretrained(state);
  return model;
}

inline Tokenizer load_tokenizer(const std::string& folder) {
  Tokenizer tokenizer(folder);
  if (tokenizer.size() == GPT2::config.vocabulary) return tokenizer;
  fail(folder, "/vocab.json: has ", tokenizer.size(), " tokens, but GPT-2 has ", GPT2::config.vocabulary);
}

inline void copy_tokenizer(const std::string& from, const std::string& to) {
  for (const char* name : {"/vocab.json", "/merges.txt"}) {
    const std::string contents = read_file(from + name);
    if (std::filesystem::exists(to + name) && read_file(to + name) != contents) {
      fail(to, name, ": belongs to another model; choose another folder");
    }
    replace_file(to + name, contents);
  }
}

/// Writes model.safetensors, and the config.json that Hugging Face's `transformers` needs to load it.
template <class Model>
void save_gpt2(const Model& model, const std::string& folder) {
  std::ostringstream settings;
  settings << R"({"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"], "n_layer": )" << model.h.size()
           << R"(, "n_head": )" << Model::config.heads << R"(, "n_embd": )" << Model::config.width
           << R"(, "n_positions": )" << Model::config.context << R"(, "vocab_size": )" << Model::config.vocabulary
           << "}\n";
  replace_file(folder + "/config.json", settings.str());
  tinygrad::nn::safe_save(tinygrad::nn::get_state_dict(model), folder + "/model.safetensors");
}

}  // namespace examples

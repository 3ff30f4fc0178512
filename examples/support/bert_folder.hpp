// An uncased BERT as a Hugging Face folder: model.safetensors, vocab.txt and, optionally, its settings.
#pragma once

#include <algorithm>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <tinygrad.hpp>
#include <tinygrad/models/bert.hpp>

#include "files.hpp"
#include "json.hpp"
#include "published.hpp"
#include "word_pieces.hpp"

namespace examples {

using MiniLM = tinygrad::models::BERT<tinygrad::models::minilm_l6>;

/// The folder given, or else the published one.
inline std::string minilm_folder(const std::optional<std::string>& given) {
  if (!given) return fetch(published_minilm);
  require_files(*given, {"model.safetensors", "vocab.txt"});
  return *given;
}

/// Checks those that would change the embeddings without changing any tensor's shape, and the width, which would
/// change all of them.
inline void require_bert_settings(const std::string& folder, const tinygrad::models::BERTConfig& config) {
  const auto expect = [&](const char* name, const std::map<std::string, JsonFile::Value>& settings) {
    if (!std::filesystem::exists(folder + name)) return;
    const JsonFile file(folder + name);
    for (const auto& [key, value] : settings) file.expect(key, value);
  };
  expect("/config.json", {{"model_type", "bert"},
                          {"hidden_size", static_cast<double>(config.width)},
                          {"num_attention_heads", static_cast<double>(config.heads)},
                          {"hidden_act", "gelu"},
                          {"layer_norm_eps", 1e-12},
                          {"position_embedding_type", "absolute"}});
  expect("/tokenizer_config.json",
         {{"do_lower_case", true}, {"strip_accents", true}, {"tokenize_chinese_chars", true}});
  expect("/1_Pooling/config.json", {{"pooling_mode_mean_tokens", true}});
}

/// With as many layers as the file has. The weights stay in the file's mapping.
template <class Model = MiniLM>
Model load_bert(const std::string& folder) {
  require_bert_settings(folder, Model::config);
  const tinygrad::nn::StateDict state = tinygrad::nn::safe_map(folder + "/model.safetensors");
  const auto layers =
      std::ranges::count_if(state, [](const auto& entry) { return entry.first.ends_with(".self.query.weight"); });
  if (layers == 0) fail(state.path, ": is not a BERT, as it has no matrix named attention.self.query.weight");
  Model model(layers);
  model.load_pretrained(state);
  return model;
}

template <class Model = MiniLM>
WordPieces load_word_pieces(const std::string& folder) {
  WordPieces tokenizer(folder + "/vocab.txt");
  if (tokenizer.size() == Model::config.vocabulary) return tokenizer;
  fail(folder, "/vocab.txt: has ", tokenizer.size(), " tokens, but the model has ", Model::config.vocabulary);
}

}  // namespace examples

// The Llama that a program is built for, from a GGUF file or a Hugging Face folder. The macro LLAMA_SIZES lists the
// fields of its LlamaConfig; cmake/llama_programs.cmake makes a target for each list.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <string>
#include <tinygrad/models/llama.hpp>

#include "reader.hpp"

namespace examples {

using Llama = tinygrad::models::Llama<tinygrad::models::LlamaConfig{LLAMA_SIZES}>;

template <class CacheElement = float>
using LlamaReader = Reader<Llama, Llama::Cache<1, CacheElement>, std::min<std::int64_t>(Llama::config.context, 512)>;

inline bool is_folder(const std::string& path) { return std::filesystem::is_directory(path); }

/// As a target's name has them, such as "30_9_3_576_1536_49152_8192_64".
inline std::string name_of(const tinygrad::models::LlamaConfig& sizes) {
  std::string name = std::to_string(sizes.layers);
  for (const std::int64_t size :
       {sizes.heads, sizes.kv_heads, sizes.width, sizes.hidden, sizes.vocabulary, sizes.context, sizes.channels()})
    name += '_' + std::to_string(size);
  return name;
}

/// Those of the model at `path`, with a context of at most `most_context`.
inline tinygrad::models::LlamaConfig sizes_of(const std::string& path, std::int64_t most_context) {
  tinygrad::models::LlamaConfig sizes =
      tinygrad::models::llama_config_of(is_folder(path) ? path + "/config.json" : path);
  sizes.context = std::min(sizes.context, most_context);
  return sizes;
}

inline Llama load_llama(const std::string& path) {
  using namespace tinygrad;
  Llama model;
  if (is_folder(path)) {
    const std::string index = path + "/model.safetensors.index.json";
    model.load_pretrained(nn::safe_load(std::filesystem::exists(index) ? index : path + "/model.safetensors"));
  } else {
    model.load_pretrained(nn::gguf_load(path));
  }
  return model;
}

}  // namespace examples

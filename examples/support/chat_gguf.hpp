// The text side of a chat model, from the metadata of a GGUF file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <tinygrad/gguf.hpp>
#include <utility>
#include <vector>

#include "conversation.hpp"
#include "files.hpp"

namespace examples {

inline Conversation load_conversation(const tinygrad::nn::Gguf& file,
                                      const std::optional<std::string>& system_message) {
  const tinygrad::nn::GgufMetadata& metadata = file.metadata;
  const std::string prefix = "tokenizer.ggml.";
  GgufTokenizer fields{.model = metadata.get<std::string>(prefix + "model", ""),
                       .pre = metadata.get<std::string>(prefix + "pre", ""),
                       .tokens = metadata.get<std::vector<std::string>>(prefix + "tokens", {}),
                       .token_type = metadata.get<std::vector<std::int32_t>>(prefix + "token_type", {}),
                       .merges = metadata.get<std::vector<std::string>>(prefix + "merges", {})};
  const Vocabulary vocabulary = gguf_vocabulary(std::move(fields), file.path);
  const auto token_for = [&](const std::string& role) -> std::optional<std::size_t> {
    const std::string key = prefix + role + "_token_id";
    if (!metadata.contains(key)) return std::nullopt;
    const auto token = metadata.get<std::size_t>(key);
    if (token >= vocabulary.spellings.size()) fail(file.path, ": ", key, " is ", token, ", which is no token");
    return token;
  };

  if (!metadata.contains("tokenizer.chat_template")) fail(file.path, ": has no chat template, so it is no chat model");
  ChatFormat format;
  format.origin = file.path;
  format.chat_template = metadata.get<std::string>("tokenizer.chat_template");
  if (const auto token = token_for("bos")) format.bos_token = vocabulary.spellings[*token];
  if (const auto token = token_for("eos")) format.eos_token = vocabulary.spellings[*token];
  for (const char* role : {"eos", "eot", "eom"}) {
    if (const auto token = token_for(role)) format.end_tokens.push_back(static_cast<int>(*token));
  }
  return {Tokenizer(vocabulary), std::move(format), system_message};
}

}  // namespace examples

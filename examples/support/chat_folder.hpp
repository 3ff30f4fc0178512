// The text side of a chat model, from the files of a Hugging Face folder.
#pragma once

#include <optional>
#include <string>

#include "conversation.hpp"

namespace examples {

/// Needs tokenizer.json and tokenizer_config.json. Also reads chat_template.jinja, special_tokens_map.json, and
/// generation_config.json or else config.json, where they exist.
Conversation load_conversation(const std::string& folder,
                               const std::optional<std::string>& system_message = std::nullopt);

}  // namespace examples

#include "chat_folder.hpp"

#include <filesystem>
#include <utility>
#include <vector>

#include "files.hpp"
#include "json.hpp"
#include "unicode.hpp"
#include "vocabulary.hpp"

namespace examples {
namespace {

std::optional<JsonFile> optional_file(const std::string& path) {
  return std::filesystem::exists(path) ? std::optional(JsonFile(path)) : std::nullopt;
}

/// A token is given as its spelling, or as an object that holds it.
std::string spelling_in(const JsonFile& file, const std::string& key) {
  if (file.contains(key)) return file.text(key);
  return file.children(key).empty() ? "" : file.text(key + ".content");
}

/// The configuration holds one template, or a list of named ones.
std::string template_in(const JsonFile& config) {
  if (config.contains("chat_template")) return config.text("chat_template");
  const std::vector<std::string> entries = config.children("chat_template");
  for (const std::string& entry : entries) {
    if (config.text(entry + ".name") == "default") return config.text(entry + ".template");
  }
  if (!entries.empty()) fail(config.path(), ": none of its chat templates is named \"default\"");
  return "";
}

std::vector<int> end_tokens_in(const std::string& folder, std::int64_t token_count) {
  std::vector<int> tokens;
  for (const char* name : {"/generation_config.json", "/config.json"}) {
    const std::optional<JsonFile> file = optional_file(folder + name);
    if (!file) continue;
    const std::string key = "eos_token_id";
    for (const std::string& entry : file->contains(key) ? std::vector{key} : file->children(key)) {
      tokens.push_back(token_number(file->number(entry), file->path(), entry));
      if (tokens.back() >= token_count) {
        fail(file->path(), ": \"", entry, "\" is ", tokens.back(), ", but there are ", token_count, " tokens");
      }
    }
    if (!tokens.empty()) break;
  }
  return tokens;
}

}  // namespace

Conversation load_conversation(const std::string& folder, const std::optional<std::string>& system_message) {
  require_files(folder, {"tokenizer.json", "tokenizer_config.json"});
  const JsonFile config(folder + "/tokenizer_config.json");
  Vocabulary vocabulary = hugging_face_vocabulary(folder + "/tokenizer.json");
  config.expect("add_prefix_space", false);
  config.expect("split_special_tokens", false);
  add_configured_tokens(vocabulary, config);

  // transformers lets this older file override a configuration that does not list the added tokens.
  const bool is_old = config.children("added_tokens_decoder").empty();
  const std::optional<JsonFile> overrides = is_old ? optional_file(folder + "/special_tokens_map.json") : std::nullopt;
  const auto spelling = [&](const std::string& key) {
    const std::string overriding = overrides ? spelling_in(*overrides, key) : "";
    return overriding.empty() ? spelling_in(config, key) : overriding;
  };

  const std::string template_file = folder + "/chat_template.jinja";
  const bool has_template_file = std::filesystem::exists(template_file);
  ChatFormat format{.origin = has_template_file ? template_file : config.path(),
                    .chat_template = has_template_file ? read_text(template_file) : template_in(config),
                    .bos_token = spelling("bos_token"),
                    .eos_token = spelling("eos_token"),
                    .end_tokens = end_tokens_in(folder, std::ssize(vocabulary.spellings))};
  return Conversation(Tokenizer(vocabulary), std::move(format), system_message);
}

}  // namespace examples

// A chat's messages in, the tokens that a model must read out. They are those of transformers' apply_chat_template,
// with two exceptions: no message can make a control token, and an answer keeps the tokens that the model chose.
#pragma once

#include <ctime>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "jinja/template.hpp"
#include "tokenizer.hpp"

namespace examples {

/// What a model's files say about its chats.
struct ChatFormat {
  std::string origin;         ///< the file to name in errors
  std::string chat_template;  ///< Jinja
  std::string bos_token;      ///< a spelling, like `eos_token`; empty if the model has none
  std::string eos_token;
  std::vector<int> end_tokens;  ///< any others that end an answer
};

class Conversation {
 public:
  /// Tries the template on a short chat, so that most of what it cannot do is known before the user types.
  Conversation(Tokenizer tokenizer, ChatFormat format, const std::optional<std::string>& system_message = std::nullopt);

  /// Adds the user's message, and returns the tokens of the whole conversation up to where the answer starts. If it
  /// throws, the message is not added.
  [[nodiscard]] std::vector<int> ask(const std::string& message);

  /// Adds the answer to the last message, whole or cut short. Tokens that end an answer or have no text are left out.
  void answer(std::span<const int> tokens);

  /// Takes back the last message, which must have no answer yet.
  void withdraw();

  [[nodiscard]] bool ends_answer(int token) const;
  [[nodiscard]] const std::vector<int>& end_tokens() const { return format_.end_tokens; }
  [[nodiscard]] const Tokenizer& tokenizer() const { return tokenizer_; }

 private:
  struct Message {
    std::string role;
    std::string content;
    std::vector<int> tokens;  ///< of an answer
  };

  [[nodiscard]] bool awaits_answer() const { return !messages_.empty() && messages_.back().role == "user"; }
  int reserve_token(const std::string& spelling);
  void try_template();
  [[nodiscard]] jinja::Text render(const std::vector<Message>& messages) const;
  [[nodiscard]] std::vector<int> encode(const jinja::Text& text, std::size_t begin, std::size_t end) const;
  [[nodiscard]] std::vector<int> tokens_of(const std::vector<Message>& messages) const;

  Tokenizer tokenizer_;
  ChatFormat format_;
  jinja::Template template_;
  std::time_t start_ = std::time(nullptr);  ///< A date that changed at midnight would change the first tokens.
  std::vector<Message> messages_;
};

}  // namespace examples

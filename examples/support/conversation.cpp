#include "conversation.hpp"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "files.hpp"
#include "unicode.hpp"

namespace examples {

using jinja::Text;

Conversation::Conversation(Tokenizer tokenizer, ChatFormat format, const std::optional<std::string>& system_message)
    : tokenizer_(std::move(tokenizer)), format_(std::move(format)), template_(format_.chat_template, format_.origin) {
  if (format_.chat_template.empty()) {
    fail(format_.origin, ": has no chat template, so the model is probably not tuned for chat");
  }
  std::vector<int>& ends = format_.end_tokens;
  if (!format_.bos_token.empty()) reserve_token(format_.bos_token);
  if (!format_.eos_token.empty()) ends.push_back(reserve_token(format_.eos_token));
  if (system_message) {
    require_utf8(*system_message, "the system message");
    messages_.push_back({"system", *system_message, {}});
  }
  try_template();

  if (ends.empty()) fail(format_.origin, ": names no token that ends an answer, and its chat template writes none");
  std::ranges::sort(ends);
  ends.erase(std::unique(ends.begin(), ends.end()), ends.end());
  for (const int token : ends) {
    if (token < 0 || token >= tokenizer_.size()) {
      fail(format_.origin, ": answers are to end with token ", token, ", but there are ", tokenizer_.size(), " tokens");
    }
    tokenizer_.reserve_for_control(token);
  }
}

/// Some files do not mark these as control tokens, which would let a message forge them.
int Conversation::reserve_token(const std::string& spelling) {
  const std::optional<int> token = tokenizer_.special_token(spelling);
  if (!token) fail(format_.origin, ": \"", spelling, "\" is to begin or end a text, but is not a special token");
  tokenizer_.reserve_for_control(*token);
  return *token;
}

/// Checks that the template shows each kind of message, and notes the token with which it closes an answer.
void Conversation::try_template() {
  std::vector<Message> messages = messages_;
  messages.insert(messages.end(), {{"user", "Hello", {}}, {"assistant", "Hi", {}}, {"user", "Bye", {}}});
  const Text text = render(messages);
  std::vector<std::size_t> ends(messages.size());
  for (const Text::Quote& quote : text.quotes()) ends[quote.message] = quote.end;
  for (std::size_t at = 0; at < messages.size(); ++at) {
    if (ends[at] > 0 || jinja::without_leading(messages[at].content).empty()) continue;
    fail(format_.origin, ": the chat template leaves out a message with the role ", messages[at].role);
  }

  const std::size_t answer_end = ends[messages.size() - 2];
  static_cast<void>(encode(text, 0, answer_end));  // The system message may hold a character that has no tokens.
  for (const int token : encode(text, answer_end, text.bytes().size())) {
    const std::string& bytes = tokenizer_.bytes_of(token);
    if (!bytes.empty() && bytes.find_first_not_of(" \t\r\n") == std::string::npos) continue;
    if (tokenizer_.kind_of(token) != TokenKind::normal) format_.end_tokens.push_back(token);
    break;
  }
}

Text Conversation::render(const std::vector<Message>& messages) const {
  jinja::List list;
  for (const Message& message : messages) {
    const Text content(message.content, list.size());
    list.emplace_back(jinja::Dict{{Text("role"), Text(message.role)}, {Text("content"), content}});
  }
  jinja::Variables variables{{"messages", std::move(list)},
                             {"add_generation_prompt", true},
                             {"tools", jinja::None()},
                             {"documents", jinja::None()}};
  if (!format_.bos_token.empty()) variables.emplace("bos_token", Text(format_.bos_token));
  if (!format_.eos_token.empty()) variables.emplace("eos_token", Text(format_.eos_token));
  // transformers would define these, so printing nothing for them would be wrong.
  for (const std::string name :
       {"unk_token", "pad_token", "sep_token", "cls_token", "mask_token", "additional_special_tokens"}) {
    variables.emplace(name, jinja::Unsupported{"the variable " + name});
  }
  return template_.render(std::move(variables), start_);
}

std::vector<int> Conversation::encode(const Text& text, std::size_t begin, std::size_t end) const {
  return tokenizer_.encode(text.bytes().substr(begin, end - begin),
                           [&](std::size_t at, std::size_t size) { return !text.has_quote_in(begin + at, size); });
}

std::vector<int> Conversation::tokens_of(const std::vector<Message>& messages) const {
  const Text text = render(messages);
  std::vector<int> tokens;
  const auto append = [&](const std::vector<int>& more) { tokens.insert(tokens.end(), more.begin(), more.end()); };
  std::size_t done = 0;
  for (const auto& [begin, end, index] : text.quotes()) {
    const Message& message = messages[index];
    if (message.tokens.empty() || text.bytes().substr(begin, end - begin) != message.content) continue;
    append(encode(text, done, begin));
    append(message.tokens);
    done = end;
  }
  append(encode(text, done, text.bytes().size()));
  return tokens;
}

std::vector<int> Conversation::ask(const std::string& message) {
  if (awaits_answer()) throw std::logic_error("Conversation::ask: the last message is neither answered nor withdrawn");
  require_utf8(message, "the message");
  std::vector<Message> longer = messages_;
  longer.push_back({"user", message, {}});
  std::vector<int> tokens = tokens_of(longer);
  if (tokens.empty()) fail(format_.origin, ": the chat template gives no text for this message");
  messages_ = std::move(longer);
  return tokens;
}

void Conversation::answer(std::span<const int> tokens) {
  if (!awaits_answer()) throw std::logic_error("Conversation::answer: no message awaits an answer");
  Message message{"assistant", "", {}};
  Utf8Stream characters;
  for (const int token : tokens) {
    if (ends_answer(token) || tokenizer_.bytes_of(token).empty()) continue;
    message.tokens.push_back(token);
    message.content += characters.push(tokenizer_.bytes_of(token));
  }
  message.content += characters.finish();
  messages_.push_back(std::move(message));
}

void Conversation::withdraw() {
  if (!awaits_answer()) throw std::logic_error("Conversation::withdraw: no message awaits an answer");
  messages_.pop_back();
}

bool Conversation::ends_answer(int token) const { return std::ranges::binary_search(format_.end_tokens, token); }

}  // namespace examples

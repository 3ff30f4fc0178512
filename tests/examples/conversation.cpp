#include "../../examples/support/conversation.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <string>

#include "../../examples/support/chat_folder.hpp"
#include "small_chat_model.hpp"
#include "support/messages.hpp"

namespace {

using tests::Tokens;

struct Chat : tests::SmallChatModel {
  examples::ChatFormat format{
      .origin = "model.gguf",
      .chat_template =
          "{% for message in messages %}{{ '<|start|>' + message.role + '\\n' + message.content + '<|end|>\\n' }}"
          "{% endfor %}{% if add_generation_prompt %}<|start|>assistant{{ '\\n' }}{% endif %}",
      .bos_token = "<|start|>",
      .eos_token = "<|stop|>",
      .end_tokens = {}};

  [[nodiscard]] examples::Conversation begin(const std::optional<std::string>& system = std::nullopt) const {
    return {from_gguf(), format, system};
  }

  void use_for_each_message(const std::string& source) {
    format.chat_template = "{% for message in messages %}" + source + "{% endfor %}";
  }

  /// The tokens of a chat with two empty questions around this answer.
  [[nodiscard]] Tokens around(const Tokens& answer) const {
    examples::Conversation conversation = begin();
    static_cast<void>(conversation.ask(""));
    conversation.answer(answer);
    return conversation.ask("");
  }

  void check_refused(const std::string& cause, const std::optional<std::string>& system = std::nullopt) const {
    tests::check_throws<std::runtime_error>([&] { return begin(system); }, {"model.gguf", cause});
  }

  [[nodiscard]] examples::Conversation load(const std::string& config) const {
    write_tokenizer_json();
    tests::write_file(folder / "tokenizer_config.json", config);
    return examples::load_conversation(folder.path());
  }
};

}  // namespace

TEST_CASE_FIXTURE(Chat, "conversation: the tokens are those of transformers' apply_chat_template") {
  gguf.pre = "llama-bpe";
  examples::Conversation conversation = begin("1234");
  // The line break of the template and that of the message make one token.
  CHECK(conversation.ask("\nHi") == Tokens{112, 82,  88,  82,  83, 68,  76, 95, 103, 19, 113, 95, 112, 84, 82, 68,
                                           81,  100, 106, 113, 95, 112, 64, 82, 82,  72, 82,  83, 64,  77, 83, 95});
  conversation.answer(conversation.tokenizer().encode("<think>é"));
  CHECK(conversation.ask("Bye") == Tokens{112, 82,  88, 82,  83,  68,  76,  95,  103, 19, 113, 95, 112, 84,
                                          82,  68,  81, 100, 106, 113, 95,  112, 64,  82, 82,  72, 82,  83,
                                          64,  77,  83, 95,  115, 108, 113, 95,  112, 84, 82,  68, 81,  95,
                                          111, 113, 95, 112, 64,  82,  82,  72,  82,  83, 64,  77, 83,  95});
}

TEST_CASE_FIXTURE(Chat, "conversation: no message makes a control token, even with its neighbours") {
  const auto controls_in = [](const Tokens& tokens) { return std::ranges::count(tokens, end); };
  CHECK(controls_in(begin("<|end|>").ask("<|end|>")) == 2);

  use_for_each_message("<|{{ message.content }}|>");
  CHECK(begin().ask("end") == Tokens{27, 91, 68, 77, 67, 91, 29});
  use_for_each_message("{{ message.content | trim }}<|end|>");
  CHECK(controls_in(around(from_gguf().encode(" <|end|>"))) == 3);
  use_for_each_message("{{ message.content }}");
  CHECK(controls_in(begin("<|e").ask("nd|>")) == 0);

  use_for_each_message("{{ message.content }}<think>");  // The file does not call this token a control token.
  CHECK(begin().ask("<think>") == Tokens{27, 83, 71, 72, 77, 74, 29, think});
}

TEST_CASE_FIXTURE(Chat, "conversation: an answer keeps the model's tokens where the template repeats it unchanged") {
  constexpr int h = 39;
  constexpr int i = 72;
  constexpr int hi = 106;
  constexpr int space = 94;
  constexpr int half_a_character = 96;
  use_for_each_message("{{ message.content | trim }}<|end|>");
  CHECK(around({h, i}) == Tokens{end, h, i, end, end});
  CHECK(around({h, i, space}) == Tokens{end, hi, end, end});
  CHECK(around({h, half_a_character}) == Tokens{end, h, half_a_character, end, end});
  CHECK(around({h, start, think + 9, i, end}) == Tokens{end, h, i, end, end});
  CHECK(around({}) == Tokens{end, end, end});
}

TEST_CASE_FIXTURE(Chat, "conversation: a message that is withdrawn or refused leaves no trace") {
  examples::Conversation conversation = begin();
  static_cast<void>(conversation.ask("Too long"));
  CHECK_THROWS_AS(static_cast<void>(conversation.ask("Hi")), std::logic_error);
  conversation.withdraw();
  CHECK_THROWS_AS(conversation.withdraw(), std::logic_error);
  CHECK_THROWS_AS(conversation.answer({}), std::logic_error);
  tests::check_throws<std::runtime_error>([&] { return conversation.ask("ü"); }, {"U+00FC"});
  tests::check_throws<std::runtime_error>([&] { return conversation.ask("\xE9"); }, {"the message", "UTF-8"});
  CHECK(conversation.ask("Hi") == begin().ask("Hi"));
}

TEST_CASE_FIXTURE(Chat, "conversation: the file and the template both say what ends an answer") {
  CHECK(begin().end_tokens() == Tokens{end, stop});
  CHECK((begin().ends_answer(end) && !begin().ends_answer(start)));
  use_for_each_message("{{ message.content }}\n{{ '<|end|>' if message.role == 'assistant' else bos_token }}");
  format.end_tokens = {think};
  CHECK(begin().end_tokens() == Tokens{end, stop, think});
  use_for_each_message("{{ message.role }}: {{ message.content }}\n");
  CHECK(begin().end_tokens() == Tokens{stop, think});
}

TEST_CASE_FIXTURE(Chat, "conversation: a format that cannot work is refused at the start") {
  check_refused("U+00FC", "ü");
  format.end_tokens = {think + 1};
  check_refused("end with token 116");
  format.end_tokens = {};
  use_for_each_message("{{ message.content if message.role != 'system' }}");
  check_refused("role system", "Be brief");
  format.eos_token = "</s>";
  check_refused("</s>");
  format.eos_token = "";
  check_refused("no token that ends an answer");
  use_for_each_message("{{ message.content }}{{ pad_token }}");
  check_refused("pad_token");
  format.chat_template = "";
  check_refused("no chat template");
}

TEST_CASE_FIXTURE(Chat, "conversation: a folder can give its template and special tokens in several ways") {
  const std::string source = "{{ bos_token }}{% for m in messages %}{{ m.content + eos_token }}{% endfor %}";
  const std::string plain = R"({"bos_token": null, "eos_token": "<|end|>", "chat_template": ")" + source + "\"}";
  CHECK(load(plain).ask("!") == Tokens{0, end});
  CHECK(load(R"({"bos_token": {"content": "<|start|>"}, "eos_token": "<|new|>",
      "added_tokens_decoder": {"116": {"content": "<|new|>", "special": true}},
      "chat_template": [{"name": "tool_use", "template": ""}, {"name": "default", "template": ")" +
             source + "\"}]}")
            .ask("!") == Tokens{start, 0, think + 1});

  tests::write_file(folder / "config.json", R"({"eos_token_id": 112})");
  CHECK(load(plain).end_tokens() == Tokens{start, end});
  tests::write_file(folder / "generation_config.json", R"({"eos_token_id": [114, 115]})");
  CHECK(load(plain).end_tokens() == Tokens{end, stop, think});

  tests::write_file(folder / "special_tokens_map.json", R"({"eos_token": "<|stop|>"})");
  CHECK(load(plain).ask("!") == Tokens{0, stop});
  tests::write_file(folder / "chat_template.jinja", "#" + source + "\r\n");
  CHECK(load(plain).ask("!") == Tokens{2, 0, stop});
}

TEST_CASE_FIXTURE(Chat, "conversation: a folder's faults are named with their file") {
  using Error = std::runtime_error;
  tests::check_throws<Error>([&] { examples::load_conversation(folder.path()); }, {"lacks tokenizer.json"});
  tests::check_throws<Error>([&] { return load("{}"); }, {"tokenizer_config.json", "no chat template"});
  tests::check_throws<Error>([&] { return load("[]"); }, {"tokenizer_config.json", "not a JSON object"});
  tests::check_throws<Error>([&] { return load(R"({"added_tokens_decoder": {"0": {"content": "<s>"}}})"); },
                             {"tokenizer_config.json", "token 0 is \"<s>\""});
  tests::write_file(folder / "generation_config.json", R"({"eos_token_id": [2, 9000]})");
  tests::check_throws<Error>([&] { return load("{}"); }, {"generation_config.json", "9000"});
}

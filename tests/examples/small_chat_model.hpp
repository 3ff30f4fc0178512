// The text side of a tiny chat model, as a GGUF file's fields and as a Hugging Face folder.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "../../examples/support/tokenizer.hpp"
#include "../../examples/support/vocabulary.hpp"
#include "support/sandbox.hpp"

namespace tests {

using Tokens = std::vector<int>;

/// Tokens 0 to 93 are '!' to '~'. Like SmolLM2, it lacks some bytes. No merge makes "Bye".
struct SmallChatModel {
  static constexpr int start = 112;
  static constexpr int end = 113;
  static constexpr int stop = 114;
  static constexpr int think = 115;

  examples::GgufTokenizer gguf{
      .model = "gpt2",
      .pre = "smollm",
      .tokens = {},
      .token_type = {},
      .merges = {"Ċ Ċ", "Ġ Ġ", "1 2", "12 3", "123 4", "Ġ 1", "H i", "' S", "Ã ©", "! Ċ", ". 1"}};
  TemporaryFolder folder;

  // The parts of tokenizer.json.
  std::string normalizer = "null";
  std::string pre_tokenizer = R"({"type": "Sequence", "pretokenizers": [{"type": "Digits", "individual_digits": true},
      {"type": "ByteLevel", "add_prefix_space": false, "use_regex": true}]})";
  std::string model_options = R"("type": "BPE", "dropout": null)";
  std::string options_of_think = R"("special": false)";
  bool has_merges_as_pairs = false;

  SmallChatModel() {
    for (char visible = '!'; visible <= '~'; ++visible) gguf.tokens.emplace_back(1, visible);
    gguf.tokens.insert(gguf.tokens.end(),
                       {"Ġ",  "Ċ",  "Ã",  "©",  "Ì",  "ģ",  "ĊĊ",  "ĠĠ",        "12",      "123",      "1234",
                        "Ġ1", "Hi", "'S", "Ã©", "!Ċ", ".1", "Bye", "<|start|>", "<|end|>", "<|stop|>", "<think>"});
    gguf.token_type.assign(start, 1);
    gguf.token_type.insert(gguf.token_type.end(), {3, 3, 3, 4});
  }

  [[nodiscard]] examples::Tokenizer from_gguf() const {
    return examples::Tokenizer(examples::gguf_vocabulary(gguf, "model.gguf"));
  }

  void write_tokenizer_json() const {
    std::string numbers;
    std::string added;
    for (std::size_t token = 0; token < gguf.tokens.size(); ++token) {
      const std::string& spelling = gguf.tokens[token];
      const std::string name = (spelling == "\"" || spelling == "\\" ? "\"\\" : "\"") + spelling + '"';
      if (token < start) {
        numbers += ", " + name + ": " + std::to_string(token);
      } else {
        added += R"(, {"id": )" + std::to_string(token) + R"(, "content": )" + name + ", ";
        added += (token == think ? options_of_think : R"("special": true)") + '}';
      }
    }
    std::string merges;
    for (std::string merge : gguf.merges) {
      if (has_merges_as_pairs) merge.replace(merge.find(' '), 1, R"(", ")");
      merges += has_merges_as_pairs ? ", [\"" + merge + "\"]" : ", \"" + merge + '"';
    }
    write_file(folder / "tokenizer.json", R"({"added_tokens": [)" + added.substr(1) + R"(], "normalizer": )" +
                                              normalizer + R"(, "pre_tokenizer": )" + pre_tokenizer +
                                              R"(, "model": {)" + model_options + R"(, "vocab": {)" +
                                              numbers.substr(1) + R"(}, "merges": [)" + merges.substr(1) + "]}}");
  }

  [[nodiscard]] examples::Tokenizer from_json() const {
    write_tokenizer_json();
    return examples::Tokenizer(examples::hugging_face_vocabulary(folder / "tokenizer.json"));
  }
};

}  // namespace tests

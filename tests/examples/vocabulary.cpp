// The expected tokens are those of Hugging Face's tokenizers library for the same vocabulary.
#include "../../examples/support/vocabulary.hpp"

#include <doctest/doctest.h>

#include <filesystem>
#include <stdexcept>
#include <string>

#include "small_chat_model.hpp"
#include "support/messages.hpp"

namespace {

struct VocabularyFiles : tests::SmallChatModel {
  const std::string mixed_text = "Hi'S  1234!\n\nBye<think>e\u0301.1";
  const tests::Tokens as_gpt2{106, 6, 50, 94, 94, 104, 0, 95, 95, 33, 88, 68, 115, 68, 98, 99, 13, 16};
  const tests::Tokens as_smollm{106, 6, 50, 101, 16, 17, 18, 19, 0, 95, 95, 33, 88, 68, 115, 68, 98, 99, 13, 16};
  const tests::Tokens as_llama3{106, 107, 94, 94, 103, 19, 0, 100, 111, 115, 68, 98, 99, 13, 16};
  const tests::Tokens as_qwen2{106, 107, 94, 94, 16, 17, 18, 19, 0, 100, 33, 88, 68, 115, 68, 98, 99, 13, 16};

  void split_by(const std::string& pattern) {
    pre_tokenizer = R"({"type": "Sequence", "pretokenizers": [{"type": "Split", "pattern": {"Regex": ")" + pattern +
                    R"("}, "behavior": "Isolated", "invert": false}, {"type": "ByteLevel", "use_regex": false}]})";
  }

  void split_with_digits(const std::string& digits) {
    split_by(R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|)" + digits +
             R"(| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+)");
  }

  void check_gguf_refused(const std::string& cause) const {
    tests::check_throws<std::runtime_error>([&] { return from_gguf(); }, {"model.gguf", cause});
  }

  void check_json_refused(const std::string& cause) const {
    tests::check_throws<std::runtime_error>([&] { return from_json(); }, {"tokenizer.json", cause});
  }
};

}  // namespace

TEST_CASE_FIXTURE(VocabularyFiles, "vocabulary: a GGUF file names its way of cutting words") {
  for (const auto& [name, expected] : {std::pair{"gpt-2", as_gpt2},
                                       {"smollm", as_smollm},
                                       {"llama-bpe", as_llama3},
                                       {"llama3", as_llama3},
                                       {"qwen2", as_qwen2}}) {
    gguf.pre = name;
    CHECK_MESSAGE(from_gguf().encode(mixed_text) == expected, gguf.pre);
  }
}

TEST_CASE_FIXTURE(VocabularyFiles, "vocabulary: a tokenizer.json spells out its way of cutting words") {
  CHECK(from_json().encode(mixed_text) == as_smollm);
  has_merges_as_pairs = true;
  CHECK(from_json().encode(mixed_text) == as_smollm);
  pre_tokenizer.replace(pre_tokenizer.find("true"), 4, "false");
  CHECK(from_json().encode(mixed_text) ==
        tests::Tokens{106, 6, 50, 101, 104, 0, 95, 95, 33, 88, 68, 115, 68, 98, 99, 13, 16});
  pre_tokenizer = R"({"type": "ByteLevel", "add_prefix_space": false})";
  CHECK(from_json().encode(mixed_text) == as_gpt2);

  split_with_digits(R"(\\p{N})");
  CHECK(from_json().encode(mixed_text) == as_qwen2);
  normalizer = R"({"type": "NFC"})";
  CHECK(from_json().encode(mixed_text) ==
        tests::Tokens{106, 107, 94, 94, 16, 17, 18, 19, 0, 100, 33, 88, 68, 115, 108, 13, 16});

  normalizer = "null";
  split_with_digits(R"(\\p{N}{1,3})");
  model_options += R"(, "ignore_merges": true)";
  CHECK(from_json().encode(mixed_text) == as_llama3);
}

TEST_CASE_FIXTURE(VocabularyFiles, "vocabulary: plain text never becomes a control token") {
  const auto from_second_byte = [](std::size_t begin, std::size_t) { return begin > 0; };
  const tests::Tokens spelled_out{27, 91, 68, 77, 67, 91, 29};
  CHECK(from_json().encode("<|end|>") == spelled_out);
  CHECK(from_gguf().encode("<|end|>", from_second_byte) == spelled_out);
  CHECK(from_gguf().encode("!<|end|>", from_second_byte) == tests::Tokens{0, end});

  gguf.token_type[end] = 4;  // as older converters wrote it
  CHECK(from_gguf().encode("<|end|>") == spelled_out);

  gguf.pre = "llama-bpe";
  gguf.token_type[106] = gguf.token_type[111] = 3;  // "Hi" is the result of a merge, and "Bye" a whole word.
  CHECK(from_gguf().encode("Hi\nBye") == tests::Tokens{39, 72, 95, 33, 88, 68});
}

TEST_CASE_FIXTURE(VocabularyFiles, "vocabulary: control, unused and surplus tokens have no text") {
  gguf.tokens.emplace_back("[PAD]");
  gguf.token_type.push_back(5);
  const examples::Tokenizer tokenizer = from_gguf();
  for (const int token : {end, think + 1, think + 100}) CHECK(tokenizer.bytes_of(token).empty());
  CHECK(tokenizer.bytes_of(think) == "<think>");
  CHECK(tokenizer.encode("[PAD]").size() == 5);
}

TEST_CASE_FIXTURE(VocabularyFiles, "vocabulary: a character without tokens is named, not dropped") {
  tests::check_throws<std::runtime_error>([&] { return from_gguf().encode("a\x04"); }, {"U+0004", "model.gguf"});
  tests::check_throws<std::runtime_error>([&] { return from_gguf().encode("éü"); }, {"U+00FC"});
}

TEST_CASE("vocabulary: what a GGUF file has that cannot be followed is named") {
  using Change = void (*)(examples::GgufTokenizer&);
  const std::vector<std::pair<Change, std::string>> cases{
      {[](auto& gguf) { gguf.model = "llama"; }, "SentencePiece"},
      {[](auto& gguf) { gguf.pre = "tekken"; }, "\"tekken\""},
      {[](auto& gguf) { gguf.pre = ""; }, "lacks tokenizer.ggml.pre"},
      {[](auto& gguf) { gguf.token_type.pop_back(); }, "token_type"},
      {[](auto& gguf) { gguf.token_type[0] = 6; }, "token_type is 6"},
      {[](auto& gguf) { gguf.tokens[0] = "a"; }, "two tokens are spelled \"a\""},
      {[](auto& gguf) { gguf.merges.clear(); }, "no merges"},
      {[](auto& gguf) { gguf.merges[1] = "x y"; }, "merge 2 needs \"xy\""},
  };
  for (const auto& [change, cause] : cases) {
    VocabularyFiles files;
    change(files.gguf);
    files.check_gguf_refused(cause);
  }
}

TEST_CASE("vocabulary: what a tokenizer.json has that cannot be followed is named") {
  using Change = void (*)(VocabularyFiles&);
  const std::vector<std::pair<Change, std::string>> cases{
      {[](auto& json) { json.model_options = R"("type": "Unigram")"; }, "Unigram"},
      {[](auto& json) { json.model_options = R"("byte_fallback": true)"; }, "SentencePiece"},
      {[](auto& json) { json.model_options = R"("dropout": 0.1)"; }, "dropout"},
      {[](auto& json) { json.model_options = R"("end_of_word_suffix": "</w>")"; }, "end_of_word_suffix"},
      {[](auto& json) { json.normalizer = R"({"type": "NFKC"})"; }, "NFKC"},
      {[](auto& json) { json.pre_tokenizer = R"({"type": "Metaspace"})"; }, "Metaspace"},
      {[](auto& json) { json.pre_tokenizer = "null"; }, "ByteLevel"},
      {[](auto& json) { json.pre_tokenizer = R"({"type": "ByteLevel", "add_prefix_space": true})"; }, "prefix_space"},
      {[](auto& json) { json.split_by("[a-z]+"); }, "[a-z]+"},
      {[](auto& json) { json.options_of_think = R"("lstrip": true)"; }, "lstrip"},
      {[](auto& json) { json.options_of_think = R"("id": 3)"; }, "two tokens have the number 3"},
      {[](auto& json) { json.options_of_think = R"("id": 1e12)"; }, "token number"},
      {[](auto& json) { json.options_of_think = R"("content": "a<|", "normalized": true)"; }, "overlaps"},
  };
  for (const auto& [change, cause] : cases) {
    VocabularyFiles files;
    change(files);
    files.check_json_refused(cause);
  }
}

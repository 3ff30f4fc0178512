#include "../../examples/support/tokenizer.hpp"

#include <doctest/doctest.h>

#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "../../examples/support/unicode.hpp"
#include "../../examples/support/words.hpp"
#include "support/messages.hpp"
#include "support/sandbox.hpp"

namespace {

using Texts = std::vector<std::string>;

Texts words_of(std::string_view text) {
  Texts words;
  examples::for_each_word(text, [&](std::string_view word) { words.emplace_back(word); });
  return words;
}

/// Tokens 0 to 255 are the bytes in GPT-2's order, which starts at '!'.
struct SmallVocabulary {
  tests::TemporaryFolder folder;
  std::string vocabulary =
      R"({"<|endoftext|>": 256, "bc": 257, "ab": 258, "aa": 259, "Ġa": 260, "Ġabc": 261, "Ã©": 262)";
  std::string merges = "#version: 0.2\nb c\na b\na a\nĠ a\nĠa bc\nÃ ©\n";

  SmallVocabulary() {
    int token = 0;
    for (const auto& [first, last] : {std::pair{U'!', U'~'}, {U'¡', U'¬'}, {U'®', U'Ń'}}) {
      for (char32_t code = first; code <= last; ++code) {
        vocabulary += code == '"' || code == '\\' ? ", \"\\" : ", \"";
        vocabulary += examples::utf8_of(code);
        vocabulary += "\": " + std::to_string(token++);
      }
    }
    vocabulary += '}';
  }

  examples::Tokenizer load() const {
    tests::write_file(folder / "vocab.json", vocabulary);
    tests::write_file(folder / "merges.txt", merges);
    return examples::Tokenizer(folder.path());
  }

  Texts pieces_of(const std::string& text) const {
    const examples::Tokenizer tokenizer = load();
    Texts pieces;
    for (const int token : tokenizer.encode(text)) pieces.push_back(tokenizer.bytes_of(token));
    return pieces;
  }

  void check_refused(std::initializer_list<std::string> parts) const {
    tests::check_throws<std::runtime_error>([&] { load(); }, parts);
  }
};

void replace(std::string& text, const std::string& old, const std::string& replacement) {
  text.replace(text.find(old), old.size(), replacement);
}

}  // namespace

TEST_CASE("words: contractions, numbers and marks stand alone, and take one space before them") {
  CHECK(words_of("She'll pay $3.50, I'M sure") ==
        Texts{"She", "'ll", " pay", " $", "3", ".", "50", ",", " I", "'", "M", " sure"});
  CHECK(words_of("a   b\n\nc \t") == Texts{"a", "  ", " b", "\n", "\n", "c", " \t"});
}

TEST_CASE("words: the classes are Unicode's") {
  CHECK(words_of("日本語 привет ½٣") == Texts{"日本語", " привет", " ½٣"});
  CHECK(words_of("e\u0301x 👍🏽!") == Texts{"e", "\u0301", "x", " 👍🏽!"});
  CHECK(words_of("a\u3000\u3000b") == Texts{"a", "\u3000", "\u3000", "b"});
  CHECK(words_of("!\u180E!") == Texts{"!\u180E!"});
  CHECK(words_of("a\U00031350 1\U0001D2C0") == Texts{"a\U00031350", " 1\U0001D2C0"});  // New in Unicode 15.0.
}

TEST_CASE("words: a very long run is one word") {
  for (const char character : {'a', '9', '!', ' '}) CHECK(words_of(std::string(1'000'000, character)).size() == 1);
}

TEST_CASE_FIXTURE(SmallVocabulary, "tokenizer: merges go by rank, then from the left, and stay within a word") {
  CHECK(pieces_of("abc") == Texts{"a", "bc"});
  CHECK(pieces_of("aaaaa") == Texts{"aa", "aa", "a"});
  CHECK(pieces_of("ab abc aa") == Texts{"ab", " abc", " ", "aa"});
  CHECK(pieces_of("é日") == Texts{"é", "\xE6", "\x97", "\xA5"});
  CHECK(pieces_of(std::string(200'000, 'a')) == Texts(100'000, "aa"));
}

TEST_CASE_FIXTURE(SmallVocabulary, "tokenizer: bytes and the end of a text have GPT-2's numbers") {
  const examples::Tokenizer tokenizer = load();
  CHECK(tokenizer.encode("").empty());
  CHECK(tokenizer.encode(std::string("!\n \0", 4)) == std::vector{0, 198, 220, 188});
  CHECK(tokenizer.encode("<|endoftext|>a <|endoftext|><|endoftext|>") == std::vector{256, 64, 220, 256, 256});
  CHECK(tokenizer.encode("<|endoftext|").size() == 12);
  tests::check_throws<std::runtime_error>([&] { return tokenizer.encode("a\ncaf\xE9"); }, {"line 2", "UTF-8", "0xe9"});
}

TEST_CASE_FIXTURE(SmallVocabulary, "tokenizer: files that went through an editor give the same tokens") {
  vocabulary = "\xEF\xBB\xBF" + vocabulary + "\r\n";
  merges =
      "\xEF\xBB\xBF"
      "b c\r\n\r\na b \r\na\ta\r\nĠ a\r\nĠa bc\r\nÃ ©";
  CHECK(pieces_of("ab abc aaé") == Texts{"ab", " abc", " ", "aa", "é"});
}

TEST_CASE_FIXTURE(SmallVocabulary, "tokenizer: damage is named") {
  SUBCASE("a vocabulary cut short") {
    vocabulary.resize(vocabulary.find("\"aa\""));
    check_refused({"vocab.json", "not a JSON object"});
  }
  SUBCASE("a number out of range") {
    replace(vocabulary, "257", "9000");
    check_refused({"vocab.json", "\"bc\"", "0 to 262"});
  }
  SUBCASE("a number used twice") {
    replace(vocabulary, "257", "258");
    check_refused({"vocab.json", "258"});
  }
  SUBCASE("another kind of vocabulary") {
    replace(vocabulary, "Ġabc", "▁abc");
    check_refused({"vocab.json", "byte-level"});
  }
  SUBCASE("merges cut short between lines") {
    replace(merges, "Ã ©\n", "");
    check_refused({"merges.txt", "262", "incomplete"});
  }
  SUBCASE("merges cut short within a line") {
    replace(merges, " ©\n", "");
    check_refused({"merges.txt", "line 7"});
  }
  SUBCASE("merges of another model") {
    merges += "x y\n";
    check_refused({"merges.txt", "line 8", "\"xy\""});
  }
}

// Byte-level BPE, as in GPT-2, SmolLM2, Llama 3 and Qwen2. It gives the tokens that Hugging Face's tokenizer gives,
// except around letters and numbers that are newer than ICU's version of Unicode.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "vocabulary.hpp"
#include "words.hpp"

namespace examples {

class Tokenizer {
 public:
  /// Whether these bytes of a text, which spell a control token, stand for it.
  using ControlFilter = std::function<bool(std::size_t begin, std::size_t size)>;

  explicit Tokenizer(const Vocabulary& vocabulary);

  /// Reads GPT-2's vocab.json and merges.txt in `folder`. "<|endoftext|>" is an added token, so a text can hold it.
  explicit Tokenizer(const std::string& folder);

  /// Gives a control token only where `may_be_control` allows one. Throws unless `text` is UTF-8, and at a character
  /// that the vocabulary cannot spell.
  [[nodiscard]] std::vector<int> encode(std::string_view text, const ControlFilter& may_be_control = nullptr) const;

  /// A token can start or end inside a character, so these are best shown through a `Utf8Stream`. Control and unused
  /// tokens have no bytes.
  [[nodiscard]] const std::string& bytes_of(int token) const;

  /// A model can have more tokens than its tokenizer. Those are unused.
  [[nodiscard]] TokenKind kind_of(int token) const;

  /// The control or added token with this spelling.
  [[nodiscard]] std::optional<int> special_token(std::string_view spelling) const;

  /// Turns an added token into a control token, and leaves any other as it is.
  void reserve_for_control(int token);

  [[nodiscard]] int end_of_text() const;
  [[nodiscard]] std::int64_t size() const { return std::ssize(bytes_); }

 private:
  using TokensBySpelling = std::unordered_map<std::string_view, int>;

  struct Merge {
    int rank;
    int result;
  };

  /// A control or added token. These are found in a text before it is cut into words.
  struct Mark {
    std::string spelling;
    int token;
  };

  TokensBySpelling read_tokens(const Vocabulary& vocabulary);
  void read_merges(const Vocabulary& vocabulary, const TokensBySpelling& tokens);
  [[noreturn]] void refuse_character(std::string_view word, std::size_t at) const;
  [[nodiscard]] const Merge* merge_of(int left, int right) const;
  void append_word(std::string_view word, std::vector<int>& tokens) const;
  void append_words(std::string_view text, std::vector<int>& tokens) const;

  std::string origin_;
  std::vector<TokenKind> kinds_;
  std::vector<WordRule> word_rules_;
  bool composes_;
  std::vector<std::string> bytes_;
  std::array<int, 256> token_of_byte_{};
  std::array<std::vector<Mark>, 256> marks_;          ///< by first byte, longest first
  std::unordered_map<std::string, int> whole_words_;  ///< empty unless the vocabulary takes whole words
  std::unordered_map<std::uint64_t, Merge> merges_;   ///< by the two tokens
};

}  // namespace examples

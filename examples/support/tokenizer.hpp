// GPT-2's byte-level BPE. It gives the tokens that Hugging Face's tokenizer gives, except around letters and numbers
// that are newer than ICU's version of Unicode.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace examples {

class Tokenizer {
 public:
  /// Reads vocab.json and merges.txt in `folder`.
  explicit Tokenizer(const std::string& folder);

  /// "<|endoftext|>" becomes its own token. Throws unless `text` is UTF-8.
  [[nodiscard]] std::vector<int> encode(std::string_view text) const;

  /// A token can start or end inside a character, so these are best shown through a `Utf8Stream`.
  [[nodiscard]] const std::string& bytes_of(int token) const { return bytes_.at(static_cast<std::size_t>(token)); }

  [[nodiscard]] int end_of_text() const { return end_of_text_; }
  [[nodiscard]] std::int64_t size() const { return std::ssize(bytes_); }

 private:
  using TokensBySpelling = std::unordered_map<std::string, int>;

  struct Merge {
    int rank;
    int result;
  };

  TokensBySpelling read_vocabulary(const std::string& path);
  void read_merges(const std::string& path, const TokensBySpelling& tokens);
  [[nodiscard]] const Merge* merge_of(int left, int right) const;
  void append_word(std::string_view word, std::vector<int>& tokens) const;

  std::vector<std::string> bytes_;
  std::array<int, 256> token_of_byte_{};
  std::unordered_map<std::uint64_t, Merge> merges_;  ///< by the two tokens
  int end_of_text_ = 0;
};

}  // namespace examples

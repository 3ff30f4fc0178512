// BERT's WordPiece tokenizer for uncased models. It gives the tokens that Hugging Face's tokenizer gives.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace examples {

class WordPieces {
 public:
  /// Reads a vocab.txt: a token on each line, numbered from 0.
  explicit WordPieces(const std::string& path);

  /// The tokens of `text` between [CLS] and [SEP]. Such marks in the text become their own tokens. Throws unless `text`
  /// is UTF-8.
  [[nodiscard]] std::vector<int> encode(std::string_view text) const;

  [[nodiscard]] std::int64_t size() const { return size_; }

 private:
  void append_text(std::string_view text, std::vector<int>& tokens) const;
  void append_word(std::string_view word, std::vector<int>& tokens) const;

  std::unordered_map<std::string, int> tokens_;  ///< by spelling, which starts with "##" inside a word
  int size_ = 0;
};

}  // namespace examples

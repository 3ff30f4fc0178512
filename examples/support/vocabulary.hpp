// What defines a byte-level BPE, read from any of the files that publish one. A `Tokenizer` is made from it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "words.hpp"

namespace examples {

class JsonFile;

enum class TokenKind : std::uint8_t {
  normal,   ///< made by merges, and spelled with a visible character for each byte
  control,  ///< structure, such as the end of a turn; never made from plain text
  added,    ///< spelled as plain text, and taken whole wherever a text holds it
  unused,   ///< fills a gap in the numbers
};

struct Vocabulary {
  std::string origin;  ///< the file to name in errors
  std::vector<std::string> spellings;
  std::vector<TokenKind> kinds;
  std::vector<std::string> merges;  ///< "left right", in the order in which they apply
  std::string merges_file;          ///< set if the merges are the lines of a file, which may be blank
  std::vector<WordRule> word_rules;
  bool takes_whole_words = false;  ///< A word that is a token skips the merges: Hugging Face's ignore_merges.
  bool composes = false;           ///< Text is first brought to Unicode's normal form C.
};

inline constexpr std::string_view end_of_text_spelling = "<|endoftext|>";

/// Reads vocab.json and merges.txt in `folder`.
Vocabulary gpt2_vocabulary(const std::string& folder);

/// The values of a GGUF file's keys tokenizer.ggml.*. What the file lacks stays empty.
struct GgufTokenizer {
  std::string model;
  std::string pre;
  std::vector<std::string> tokens;
  std::vector<std::int32_t> token_type;
  std::vector<std::string> merges;
};

Vocabulary gguf_vocabulary(GgufTokenizer fields, const std::string& path);

/// Reads a tokenizer.json. Its post-processor, padding and truncation play no part in a chat, and are not read.
Vocabulary hugging_face_vocabulary(const std::string& path);

/// Adds the tokens that only a tokenizer_config.json lists, and reserves those that it calls special.
void add_configured_tokens(Vocabulary& vocabulary, const JsonFile& config);

/// `value`, which `key` in the file `path` holds, as the number of a token.
int token_number(double value, const std::string& path, std::string_view key);

}  // namespace examples

// Bytes in, valid UTF-8 out: text files, prompts and streams of tokens. ICU does the decoding, behind this header.
#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace examples {

/// A file in UTF-8, or in UTF-16 with a byte order mark, as UTF-8 without a mark and with "\n" between lines.
std::string read_text(const std::string& path);

/// Each "\r\n" and each lone "\r" becomes "\n".
std::string with_unix_line_ends(std::string_view text);

/// `origin` names the text in the error.
void require_utf8(std::string_view text, std::string_view origin);

/// Whether a byte of UTF-8 is any but the first of its character.
inline bool continues_character(char byte) { return (byte & 0xC0) == 0x80; }

std::string utf8_of(char32_t character);

/// `text` must be UTF-8.
std::u32string characters_of(std::string_view text);

/// Unicode's normal form C, in which a letter and its accent are one character if there is one. `text` must be UTF-8.
std::string composed(std::string_view text);

class Decoder;

/// Turns bytes that arrive in pieces into whole characters. Bytes that can form none become U+FFFD.
class Utf8Stream {
 public:
  Utf8Stream();
  ~Utf8Stream();

  /// The characters that `bytes` complete.
  std::string push(std::string_view bytes);

  /// What stands for a character that was never completed, if there is one.
  std::string finish();

 private:
  std::unique_ptr<Decoder> decoder_;
};

}  // namespace examples

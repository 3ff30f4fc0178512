// Bytes in, valid UTF-8 out: text files, prompts and streams of tokens. ICU does the decoding, behind this header.
#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace examples {

/// A file in UTF-8, or in UTF-16 with a byte order mark, as UTF-8 without a mark and with "\n" between lines.
std::string read_text(const std::string& path);

/// `origin` names the text in the error.
void require_utf8(std::string_view text, std::string_view origin);

std::string utf8_of(char32_t character);

/// `text` must be UTF-8.
std::u32string characters_of(std::string_view text);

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

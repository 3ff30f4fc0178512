// Names as files spell them, made fit for an error message.
#pragma once

#include <string>
#include <string_view>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/base/error.hpp"
#include "tinygrad/base/utf8.hpp"

namespace tinygrad::detail::io {

inline std::string two_hex_digits(unsigned char byte) {
  constexpr std::string_view digits = "0123456789abcdef";
  return {digits[byte / 16], digits[byte % 16]};
}

/// Without the control characters and stray bytes that would garble a terminal. Beyond `longest` it is abridged.
TINYGRAD_OUTLINE inline std::string printable(std::string_view text, u64 longest = std::string::npos) {
  std::string shown;
  while (!text.empty() && shown.size() < longest) {
    const auto first = static_cast<unsigned char>(text[0]);
    const u64 length = utf8_length(text);
    const bool is_printable = length != 0 && first >= ' ' && first != 0x7f;
    shown += is_printable ? std::string(text.substr(0, length)) : "\\x" + two_hex_digits(first);
    text.remove_prefix(is_printable ? length : 1);
  }
  return text.empty() ? shown : shown + "...";
}

inline std::string in_quotes(std::string_view text) { return text_of('"', printable(text, 199), '"'); }

/// Narrows the `where` of an error: `model.pt: tensor "fc.bias"`.
TINYGRAD_OUTLINE inline std::string inside(std::string_view where, std::string_view kind, std::string_view name) {
  return text_of(where, ": ", kind, ' ', in_quotes(name));
}

TINYGRAD_OUTLINE inline std::string comma_separated(Span<const i64> numbers) {
  std::string text;
  for (const i64 number : numbers) text += text_of(std::string_view(text.empty() ? "" : ", "), number);
  return text;
}

}  // namespace tinygrad::detail::io

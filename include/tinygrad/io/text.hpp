// Names as files spell them: checked for UTF-8, and made fit for an error message.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "tinygrad/base/error.hpp"

namespace tinygrad::detail::io {

inline std::string two_hex_digits(unsigned char byte) {
  constexpr std::string_view digits = "0123456789abcdef";
  return {digits[byte / 16], digits[byte % 16]};
}

inline constexpr u64 first_high_surrogate = 0xd800;
inline constexpr u64 first_low_surrogate = 0xdc00;
inline constexpr u64 last_surrogate = 0xdfff;

/// The bytes in the character that `text` starts with, or 0 if it is not valid UTF-8.
inline u64 utf8_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return 1;
  if (lead < 0xc0 || lead >= 0xf8) return 0;
  u64 length = 2;
  if (lead >= 0xe0) length = lead >= 0xf0 ? 4 : 3;
  if (length > text.size()) return 0;

  u64 code = lead & (0x7fU >> length);
  for (const char c : text.substr(1, length - 1)) {
    const auto byte = static_cast<unsigned char>(c);
    if ((byte & 0xc0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3fU);
  }
  constexpr u64 least_for_length[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool is_surrogate = code >= first_high_surrogate && code <= last_surrogate;
  return code >= least_for_length[length] && code <= 0x10ffff && !is_surrogate ? length : 0;
}

inline bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const u64 length = utf8_length(text);
    if (length == 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

inline void append_utf8(std::string& text, u64 code) {
  constexpr u64 lead_bits[] = {0x00, 0xc0, 0xe0, 0xf0};
  const int continuations = int{code >= 0x80} + int{code >= 0x800} + int{code >= 0x10000};
  text += static_cast<char>(lead_bits[continuations] | code >> (6 * continuations));
  for (int i = continuations - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code >> (6 * i) & 0x3f));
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

/// Of valid UTF-8.
inline std::size_t code_points_in(std::string_view text) {
  std::size_t count = 0;
  for (const char c : text) count += (c & 0xc0) != 0x80 ? 1 : 0;
  return count;
}

/// Narrows the `where` of an error: `model.pt: tensor "fc.bias"`.
TINYGRAD_OUTLINE inline std::string inside(std::string_view where, std::string_view kind, std::string_view name) {
  return text_of(where, ": ", kind, ' ', in_quotes(name));
}

TINYGRAD_OUTLINE inline std::string comma_separated(std::span<const i64> numbers) {
  std::string text;
  for (const i64 number : numbers) text += text_of(std::string_view(text.empty() ? "" : ", "), number);
  return text;
}

}  // namespace tinygrad::detail::io

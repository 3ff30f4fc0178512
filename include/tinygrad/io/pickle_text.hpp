// The strings and numbers that pickle protocols 0 and 1 spell out as lines of text.
#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/io/messages.hpp"

namespace tinygrad::detail::io::pickle {

/// Nothing unless all of `digits` is a number that fits.
inline Optional<i64> number_spelled(std::string_view digits, int base = 10) {
  i64 number = 0;
  const char* end = digits.data() + digits.size();
  const std::from_chars_result result = std::from_chars(digits.data(), end, number, base);
  if (result.ec != std::errc() || result.ptr != end) return std::nullopt;
  return number;
}

/// The code of an escape such as `\x41` or `\u0041` at the start of `text`, which it then leaves behind.
inline Optional<u64> take_hex_escape(std::string_view& text, std::string_view opener, u64 digits) {
  constexpr i64 last_code_point = 0x10ffff;
  if (!text.starts_with(opener) || text.size() < opener.size() + digits) return std::nullopt;
  const Optional<i64> code = number_spelled(text.substr(opener.size(), digits), 16);
  if (!code || *code < 0 || *code > last_code_point) return std::nullopt;
  text.remove_prefix(opener.size() + digits);
  return static_cast<u64>(*code);
}

/// Python's "raw-unicode-escape": Latin-1, with `\u` and `\U` for all else.
inline std::string decode_unicode_line(std::string_view line) {
  std::string text;
  while (!line.empty()) {
    Optional<u64> code = take_hex_escape(line, "\\u", 4);
    if (!code) code = take_hex_escape(line, "\\U", 8);
    append_utf8(text, code ? *code : static_cast<unsigned char>(line[0]));
    if (!code) line.remove_prefix(1);
  }
  return text;
}

/// What is between the quotes of a Python 2 string's `repr`.
inline std::string decode_string_line(std::string_view line) {
  constexpr std::string_view letters = "\\'\"nrt";
  constexpr std::string_view meanings = "\\'\"\n\r\t";
  std::string text;
  while (!line.empty()) {
    if (const Optional<u64> byte = take_hex_escape(line, "\\x", 2)) {
      text += static_cast<char>(*byte);
      continue;
    }
    const u64 letter = line.size() > 1 && line[0] == '\\' ? letters.find(line[1]) : std::string_view::npos;
    const bool is_escape = letter != std::string_view::npos;
    text += is_escape ? meanings[letter] : line[0];
    line.remove_prefix(is_escape ? 2 : 1);
  }
  return text;
}

}  // namespace tinygrad::detail::io::pickle

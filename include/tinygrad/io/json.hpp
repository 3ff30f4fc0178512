// As much JSON as a safetensors header or an index needs. The caller asks for what it expects, so no tree is built.
#pragma once

#include <string>
#include <string_view>

#include "tinygrad/io/limits.hpp"
#include "tinygrad/io/messages.hpp"
#include "tinygrad/io/scanner.hpp"

namespace tinygrad::detail::io::json {

/// Enters an object or an array, and tells whether it has a first item.
inline bool open(Scanner& scanner, std::string_view opener, std::string_view closer) {
  scanner.expect(opener);
  return !scanner.accept(closer);
}

/// Tells after an item whether another follows; if not, leaves the object or array.
inline bool next(Scanner& scanner, std::string_view closer) {
  if (scanner.accept(",")) return true;
  scanner.expect(closer);
  return false;
}

inline u64 read_four_hex_digits(Scanner& scanner) {
  constexpr std::string_view digits = "0123456789abcdef0123456789ABCDEF";
  u64 number = 0;
  for (int i = 0; i < 4; ++i) {
    const u64 position = digits.find(scanner.take("a hexadecimal digit"));
    if (position == std::string_view::npos) scanner.expected("four hexadecimal digits");
    number = number * 16 + position % 16;
  }
  return number;
}

/// What follows `\u`: one UTF-16 unit, or the two of a surrogate pair.
inline u64 read_code_point(Scanner& scanner) {
  constexpr std::string_view pair = "a whole surrogate pair";
  const u64 high = read_four_hex_digits(scanner);
  if (high < first_high_surrogate || high > last_surrogate) return high;
  if (high >= first_low_surrogate || scanner.take(pair) != '\\' || scanner.take(pair) != 'u') scanner.expected(pair);
  const u64 low = read_four_hex_digits(scanner);
  if (low < first_low_surrogate || low > last_surrogate) scanner.expected(pair);
  return 0x10000 + ((high - first_high_surrogate) << 10) + (low - first_low_surrogate);
}

inline u64 read_escape(Scanner& scanner) {
  constexpr std::string_view letters = "\"\\/bfnrt";
  constexpr std::string_view meanings = "\"\\/\b\f\n\r\t";
  const char letter = scanner.take("an escape sequence");
  if (letter == 'u') return read_code_point(scanner);
  const u64 position = letters.find(letter);
  if (position == std::string_view::npos) scanner.expected("an escape sequence");
  return static_cast<unsigned char>(meanings[position]);
}

inline std::string read_string(Scanner& scanner) {
  scanner.expect("\"");
  std::string text;
  for (;;) {
    const char c = scanner.take("a closing quote");
    if (c == '"') return text;
    if (static_cast<unsigned char>(c) < ' ') scanner.expected("control characters to be escaped");
    if (c == '\\') {
      append_utf8(text, read_escape(scanner));
    } else {
      text += c;
    }
  }
}

inline std::string read_key(Scanner& scanner) {
  std::string key = read_string(scanner);
  scanner.expect(":");
  return key;
}

inline void skip_value(Scanner& scanner, u64 depth) {
  if (depth > max_nesting) fail(scanner.where(), "its JSON's nesting exceeds the limit of ", max_nesting);
  if (scanner.next_is("{")) {
    for (bool more = open(scanner, "{", "}"); more; more = next(scanner, "}")) {
      read_key(scanner);
      skip_value(scanner, depth + 1);
    }
  } else if (scanner.next_is("[")) {
    for (bool more = open(scanner, "[", "]"); more; more = next(scanner, "]")) skip_value(scanner, depth + 1);
  } else if (scanner.next_is("\"")) {
    read_string(scanner);
  } else {
    // The last three are not JSON, but Python writes them.
    for (const std::string_view word : {"true", "false", "null", "NaN", "Infinity", "-Infinity"}) {
      if (scanner.accept(word)) return;
    }
    if (scanner.take_all("0123456789+-.eE").empty()) scanner.expected("a value");
  }
}

inline std::string string_literal(std::string_view text) {
  std::string literal = "\"";
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < ' ') {
      literal += "\\u00" + two_hex_digits(byte);
    } else {
      if (c == '"' || c == '\\') literal += '\\';
      literal += c;
    }
  }
  return literal + '"';
}

}  // namespace tinygrad::detail::io::json

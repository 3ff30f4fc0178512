// ASCII text, whatever the locale.
#pragma once

#include <algorithm>
#include <charconv>
#include <string>
#include <string_view>

#include "tinygrad/base/config.hpp"

namespace tinygrad::detail {

constexpr bool is_ascii_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool is_ascii_upper(char c) { return c >= 'A' && c <= 'Z'; }
constexpr bool is_ascii_lower(char c) { return c >= 'a' && c <= 'z'; }
constexpr bool is_ascii_alphanumeric(char c) { return is_ascii_digit(c) || is_ascii_upper(c) || is_ascii_lower(c); }

inline std::string in_lower_case(std::string text) {
  for (char& c : text) c = is_ascii_upper(c) ? static_cast<char>(c - 'A' + 'a') : c;
  return text;
}

inline std::string in_upper_case(std::string text) {
  for (char& c : text) c = is_ascii_lower(c) ? static_cast<char>(c - 'a' + 'A') : c;
  return text;
}

/// Removes from `text` everything up to and including the first `separator`, and returns it without the separator.
inline std::string_view take_field(std::string_view& text, char separator) {
  const std::string_view field = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(field.size() + 1, text.size()));
  return field;
}

/// The number that `text` starts with, or 0.
TINYGRAD_OUTLINE inline i64 leading_number(std::string_view text) {
  i64 number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

}  // namespace tinygrad::detail

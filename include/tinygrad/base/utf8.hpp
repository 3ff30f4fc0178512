// Checks and writes UTF-8.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "tinygrad/base/config.hpp"

namespace tinygrad::detail {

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

/// Of valid UTF-8.
inline std::size_t code_points_in(std::string_view text) {
  std::size_t count = 0;
  for (const char c : text) count += (c & 0xc0) != 0x80 ? 1 : 0;
  return count;
}

}  // namespace tinygrad::detail

// UTF-8: checking it, mending a stream of it, and reading text files however an editor saved them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "files.hpp"

namespace examples {

inline void append_utf8(std::string& text, char32_t code) {
  const int following = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  constexpr char32_t lead[] = {0, 0xC0, 0xE0, 0xF0};
  text += static_cast<char>(lead[following] | code >> (6 * following));
  for (int rest = following - 1; rest >= 0; --rest) text += static_cast<char>(0x80 | (code >> (6 * rest) & 0x3F));
}

struct Utf8Sequence {
  enum Kind : std::uint8_t { whole, cut_short, invalid } kind;
  std::size_t size;  ///< of the character, or of as much as could still have begun one; at least 1
};

/// What the bytes begin with. There must be at least one.
inline Utf8Sequence first_sequence(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0x80) return {Utf8Sequence::whole, 1};
  if (lead < 0xC2 || lead > 0xF4) return {Utf8Sequence::invalid, 1};
  const std::size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte rules out overlong forms, surrogates and what lies beyond U+10FFFF.
  int lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  int highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  for (std::size_t at = 1; at < size; ++at, lowest = 0x80, highest = 0xBF) {
    if (at == bytes.size()) return {Utf8Sequence::cut_short, at};
    const auto next = static_cast<unsigned char>(bytes[at]);
    if (next < lowest || next > highest) return {Utf8Sequence::invalid, at};
  }
  return {Utf8Sequence::whole, size};
}

/// `origin` names the text in the error.
inline void require_utf8(std::string_view text, std::string_view origin) {
  for (std::size_t at = 0; at < text.size();) {
    const Utf8Sequence next = first_sequence(text.substr(at));
    if (next.kind != Utf8Sequence::whole) {
      fail(origin, ": line ", std::ranges::count(text.substr(0, at), '\n') + 1, " is not UTF-8 (byte 0x", std::hex,
           text[at] & 0xFF, "); convert it first, for example with iconv -f WINDOWS-1252 -t UTF-8");
    }
    at += next.size;
  }
}

/// Turns bytes that arrive in pieces into whole characters. Bytes that can form none become U+FFFD.
class Utf8Stream {
 public:
  /// The characters that `bytes` complete.
  std::string push(std::string_view bytes) {
    pending_ += bytes;
    std::string ready;
    std::string_view rest = pending_;
    while (!rest.empty()) {
      const Utf8Sequence next = first_sequence(rest);
      if (next.kind == Utf8Sequence::cut_short) break;
      ready += next.kind == Utf8Sequence::whole ? rest.substr(0, next.size) : replacement;
      rest.remove_prefix(next.size);
    }
    pending_ = std::string(rest);
    return ready;
  }

  /// What stands for a character that was never completed, if there is one.
  std::string_view finish() { return std::exchange(pending_, {}).empty() ? "" : replacement; }

 private:
  static constexpr std::string_view replacement = "\xEF\xBF\xBD";
  std::string pending_;
};

inline std::string utf8_from_utf16(std::string_view bytes, bool big_endian, std::string_view origin) {
  const auto take_unit = [&] {
    if (bytes.size() < 2) fail(origin, ": the UTF-16 text ends inside a character");
    const auto unit =
        static_cast<char32_t>((bytes[big_endian ? 0 : 1] & 0xFF) << 8 | (bytes[big_endian ? 1 : 0] & 0xFF));
    bytes.remove_prefix(2);
    return unit;
  };
  std::string text;
  while (!bytes.empty()) {
    char32_t code = take_unit();
    if ((code & 0xF800) == 0xD800) {
      const char32_t low = take_unit();
      if (code >= 0xDC00 || (low & 0xFC00) != 0xDC00) fail(origin, ": the UTF-16 text has half a surrogate pair");
      code = 0x10000 + ((code & 0x3FF) << 10 | (low & 0x3FF));
    }
    append_utf8(text, code);
  }
  return text;
}

inline std::string with_unix_line_ends(std::string_view text) {
  std::string result;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text.substr(at, 2) != "\r\n") result += text[at] == '\r' ? '\n' : text[at];
  }
  return result;
}

/// A file in UTF-8, or in UTF-16 with a byte order mark, as UTF-8 without a mark and with "\n" between lines.
inline std::string read_text(const std::string& path) {
  std::string text = read_file(path);
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    text = utf8_from_utf16(text, text[0] == '\xFE', path);
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  if (text.find('\0') != std::string::npos) {
    fail(path, ": holds zero bytes, so it is not plain text in UTF-8, or in UTF-16 with a byte order mark");
  }
  text = with_unix_line_ends(text);
  require_utf8(text, path);
  return text;
}

}  // namespace examples

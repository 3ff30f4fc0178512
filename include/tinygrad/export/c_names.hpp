// Any text as a C identifier, a string literal or part of a comment.
#pragma once

#include <string>
#include <string_view>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/base/error.hpp"
#include "tinygrad/base/text.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// Its letters and digits, with one underscore for each stretch between them. It starts with a letter or with `stem`.
inline std::string as_identifier(std::string_view text, std::string_view stem) {
  std::string name;
  for (const char c : text) {
    if (is_ascii_alphanumeric(c)) {
      name += c;
    } else if (!name.empty() && name.back() != '_') {
      name += '_';
    }
  }
  if (name.ends_with('_')) name.pop_back();
  if (name.empty()) return std::string(stem);
  return is_ascii_digit(name[0]) ? text_of(stem, '_', name) : name;
}

/// With all escaped that could end a literal or a comment, or start a trigraph.
inline std::string c_string_literal(std::string_view text) {
  constexpr std::string_view harmless = " .,:;_-+=#()[]<>";
  std::string literal = "\"";
  for (const char c : text) {
    if (is_ascii_alphanumeric(c) || harmless.find(c) != std::string_view::npos) {
      literal += c;
    } else {
      const int byte = static_cast<unsigned char>(c);
      literal += text_of('\\', byte / 64, byte / 8 % 8, byte % 8);
    }
  }
  return literal + '"';
}

/// A piece of export/c/ with `name` in place of the `model` that starts the names of an export's functions.
inline std::string named_for(std::string_view name, std::string_view piece) {
  constexpr std::string_view placeholder = "model_";
  std::string text;
  for (std::size_t at = piece.find(placeholder); at != std::string_view::npos; at = piece.find(placeholder)) {
    text += text_of(piece.substr(0, at), name, '_');
    piece.remove_prefix(at + placeholder.size());
  }
  return text_of(text, piece);
}

/// Hands out each identifier once. All are in lower case, which keeps them clear of most macros.
class Identifiers {
 public:
  Identifiers() {
    std::string_view words =
        // Keywords, up to C23 and with GNU's.
        "alignas alignof asm auto bool break case char const constexpr continue default do double else enum extern "
        "false float for goto if inline int long nullptr register restrict return short signed sizeof static "
        "static_assert struct switch thread_local true typedef typeof typeof_unqual union unsigned void volatile while "
        // Macros of compilers and of the headers that an export includes.
        "errno i386 linux math_errhandling mips pixel powerpc sparc st_atime st_birthtime st_ctime st_mtime stderr "
        "stdin stdout sun unix vector "
        // What a step's own text uses.
        "f32 f64 i16 i32 i64 i8 lap memcpy memset prepare scratch start_watch state u16 u32 u64 u8 watch workspace";
    while (!words.empty()) reserve(std::string(take_field(words, ' ')));
  }

  void reserve(const std::string& name) { taken_.insert(name); }

  std::string make(std::string_view text) {
    constexpr std::size_t longest = 200;
    return first_free(in_lower_case(as_identifier(text, "tensor").substr(0, longest)), "_", taken_);
  }

  /// Takes `stem`, or else `stem` with the lowest number from 2 on that is not `taken`.
  static std::string first_free(const std::string& stem, std::string_view joint, HashSet<std::string>& taken) {
    std::string name = stem;
    for (int number = 2; !taken.insert(name); ++number) name = text_of(stem, joint, number);
    return name;
  }

 private:
  HashSet<std::string> taken_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

#include "lexer.hpp"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <utility>

#include "../files.hpp"
#include "../unicode.hpp"
#include "text.hpp"

namespace examples::jinja {
namespace {

constexpr auto nowhere = std::string_view::npos;
constexpr std::string_view digits = "0123456789";
constexpr std::string_view name_characters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";

class Lexer {
 public:
  explicit Lexer(std::string_view source) : rest_(source) {}

  std::vector<Lexeme> run() {
    while (!rest_.empty()) {
      read_text();
      if (take("{#")) {
        skip_comment();
      } else if (!rest_.empty()) {
        read_tag();
      }
    }
    add(Lexeme::Kind::end, "the end");
    return std::move(lexemes_);
  }

 private:
  void add(Lexeme::Kind kind, std::string_view text) { lexemes_.push_back({kind, std::string(text), line_}); }

  std::string_view advance(std::size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    if (!taken.empty()) starts_line_ = taken.back() == '\n';
    return taken;
  }

  bool take(std::string_view expected) { return rest_.starts_with(expected) && !advance(expected.size()).empty(); }
  void skip_whitespace() { advance(rest_.size() - without_leading(rest_).size()); }

  void read_text() {
    std::size_t size = rest_.find('{');
    while (size != nowhere && rest_.substr(size + 1, 1).find_first_of("{%#") == nowhere)
      size = rest_.find('{', size + 1);
    std::string_view text = rest_.substr(0, size);
    const std::string_view opening = rest_.substr(text.size(), 3);
    if (opening.ends_with('-')) {
      text = without_trailing(text);
    } else if (!opening.empty() && opening[1] != '{' && !opening.ends_with('+')) {
      const std::size_t last_line = text.rfind('\n') + 1;
      const bool is_indent = (last_line > 0 || starts_line_) && without_leading(text.substr(last_line)).empty();
      if (is_indent) text = text.substr(0, last_line);
    }
    if (!text.empty()) add(Lexeme::Kind::text, text);
    advance(size);
  }

  void skip_sign() {
    if (!take("-")) take("+");
  }

  /// Takes `closing` if it is next, with its sign and the whitespace that goes with it.
  bool take_closing(const std::string& closing) {
    const bool is_block = closing != "}}";
    if (take('-' + closing)) {
      skip_whitespace();
    } else if (take(closing)) {
      if (is_block) take("\n");
    } else {
      return is_block && take('+' + closing);
    }
    return true;
  }

  void skip_comment() {
    skip_sign();
    const std::size_t end = rest_.find("#}");
    if (end == nowhere) fail("line ", line_, ": a comment is never closed");
    advance(end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+') ? end - 1 : end);
    take_closing("#}");
  }

  void read_tag() {
    const int first_line = line_;
    const std::string closing = rest_.starts_with("{{") ? "}}" : "%}";
    add(Lexeme::Kind::symbol, advance(2));
    skip_sign();
    for (int open_braces = 0;;) {
      skip_whitespace();
      const int line = line_;
      if (open_braces == 0 && take_closing(closing)) return lexemes_.push_back({Lexeme::Kind::symbol, closing, line});
      if (rest_.empty()) fail("line ", first_line, ": a tag lacks its ", closing);
      open_braces += static_cast<int>(rest_[0] == '{') - static_cast<int>(rest_[0] == '}' && open_braces > 0);
      read_lexeme();
    }
  }

  void read_lexeme() {
    if (rest_[0] == '"' || rest_[0] == '\'') return add(Lexeme::Kind::string, read_string());
    std::size_t size = std::min(rest_.find_first_not_of(name_characters), rest_.size());
    if (digits.find(rest_[0]) != nowhere) {
      const bool has_fraction = rest_.substr(size).starts_with('.') && rest_.find_first_of(digits, size) == size + 1;
      if (has_fraction && lexemes_.back().text != ".") size = rest_.find_first_not_of(name_characters, size + 1);
      return add(Lexeme::Kind::number, advance(size));
    }
    if (size > 0) return add(Lexeme::Kind::name, advance(size));
    for (const std::string_view pair : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (take(pair)) return add(Lexeme::Kind::symbol, pair);
    }
    if (std::string_view("+-*/%~<>=()[]{}.,:|").find(rest_[0]) == nowhere) {
      fail("line ", line_, ": unexpected character ", first_character(rest_));
    }
    add(Lexeme::Kind::symbol, advance(1));
  }

  std::string read_string() {
    const int first_line = line_;
    const std::string_view quote = advance(1);
    std::string text;
    while (!take(quote)) {
      if (rest_.empty()) fail("line ", first_line, ": a string is never closed");
      text += take("\\") ? read_escape() : std::string(advance(1));
    }
    return text;
  }

  /// What Python makes of that which follows a backslash.
  std::string read_escape() {
    if (rest_.empty() || take("\n")) return "";
    if (const std::size_t at = std::string_view("\\'\"abfnrtv").find(rest_[0]); at != nowhere) {
      advance(1);
      return {"\\'\"\a\b\f\n\r\t\v"[at]};
    }
    if (take("x")) return read_code_point(2, 16);
    if (take("u")) return read_code_point(4, 16);
    if (take("U")) return read_code_point(8, 16);
    const std::size_t octal_digits = std::min<std::size_t>(rest_.substr(0, 3).find_first_not_of("01234567"), 3);
    if (octal_digits > 0) return read_code_point(octal_digits, 8);
    if (rest_[0] == 'N' || first_character(rest_).size() > 1) {
      fail("line ", line_, ": the escape \\", first_character(rest_), " is not supported");
    }
    return "\\";
  }

  std::string read_code_point(std::size_t size, int base) {
    const std::string_view number = advance(size);
    std::uint32_t code = 0;
    const char* const end = std::from_chars(number.data(), number.data() + number.size(), code, base).ptr;
    if (std::cmp_not_equal(end - number.data(), size) || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) {
      fail("line ", line_, ": an escape in a string is not the number of a character");
    }
    return utf8_of(code);
  }

  std::string_view rest_;
  int line_ = 1;
  bool starts_line_ = true;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source) {
  std::string lines = with_unix_line_ends(source);
  if (lines.ends_with('\n')) lines.pop_back();  // as Jinja does
  return Lexer(lines).run();
}

}  // namespace examples::jinja

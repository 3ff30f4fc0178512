// From a template's source to its lexemes. Comments, and the whitespace that trim_blocks, lstrip_blocks and the signs
// "-" and "+" remove, end here.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace examples::jinja {

struct Lexeme {
  enum class Kind { text, name, string, number, symbol, end };

  Kind kind;
  std::string text;  ///< A string's escapes are resolved. "{{", "}}", "{%" and "%}" are symbols.
  int line;
};

/// `source` must be UTF-8. The last lexeme is `end`. Errors start with "line N: ".
std::vector<Lexeme> lex(std::string_view source);

}  // namespace examples::jinja

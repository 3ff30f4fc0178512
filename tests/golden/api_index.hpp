// Reads the names in docs/api.md, and finds them in the text of C++ expressions.
#pragma once

#include <cctype>
#include <cstddef>
#include <istream>
#include <sstream>
#include <string>
#include <vector>

namespace tests::golden {

struct PublicName {
  std::string section;
  std::string name;
};

inline bool is_in_word(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

/// The place after the bracket that closes the one at `start`. An arrow is no bracket.
inline std::size_t after_brackets(const std::string& text, std::size_t start) {
  const char opener = text[start];
  const char closer = opener == '<' ? '>' : ')';
  int depth = 0;
  for (std::size_t i = start; i < text.size(); ++i) {
    if (text[i] == opener) ++depth;
    if (text[i] == closer && text[i - 1] != '-' && --depth == 0) return i + 1;
  }
  return text.size();
}

/// `nn::Linear<In> x.grad() a[i] \|` gives `Linear`, `grad`, `[]` and `|`.
inline std::vector<std::string> names_in_code(const std::string& code) {
  std::string bare;
  for (std::size_t i = 0; i < code.size();) {
    if (i > 0 && is_in_word(code[i - 1]) && (code[i] == '<' || code[i] == '(')) {
      i = after_brackets(code, i);
    } else if (const char c = code[i++]; c != '\\') {
      bare += c;
    }
  }
  std::vector<std::string> names;
  std::istringstream words(bare);
  for (std::string word; words >> word;) {
    names.push_back(word.ends_with(']') ? "[]" : word.substr(word.find_last_of(":.") + 1));
  }
  return names;
}

/// All that is set as code in the rows of a table, before the first link.
inline std::vector<PublicName> public_names(std::istream& index) {
  std::vector<PublicName> names;
  std::string section;
  for (std::string line; std::getline(index, line);) {
    if (line.starts_with("## ")) section = line.substr(3);
    if (!line.starts_with('|')) continue;
    std::istringstream row(line.substr(0, line.find("| [")));
    std::string prose;
    for (std::string code; std::getline(row, prose, '`') && std::getline(row, code, '`');) {
      for (const std::string& name : names_in_code(code)) names.push_back({section, name});
    }
  }
  return names;
}

/// Whether the `length` characters from `start` on are a whole tag, or else a whole name that is called or constructed.
inline bool is_use(const std::string& expression, std::size_t start, std::size_t length, bool as_tag) {
  const char before = start == 0 ? ' ' : expression[start - 1];
  std::size_t end = start + length;
  if (is_in_word(before) || is_in_word(expression[end])) return false;
  if (as_tag) return before != '.';
  if (expression[end] == '<') end = after_brackets(expression, end);
  return expression[end] == '(' || expression[end] == '{';
}

/// A variable of the same name is no use of an operation, nor is `x.sum()` one of the tag `reduction::sum`.
inline bool uses(const std::string& expression, const std::string& name, bool as_tag) {
  if (name == "[]") return expression.ends_with(']');
  if (name == "~" || name == "!") return expression.starts_with(name);
  if (!is_in_word(name[0])) return expression.find(" " + name + " ") != std::string::npos;
  for (auto start = expression.find(name); start != std::string::npos; start = expression.find(name, start + 1)) {
    if (is_use(expression, start, name.size(), as_tag)) return true;
  }
  return false;
}

}  // namespace tests::golden

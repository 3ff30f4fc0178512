// The tokens that JSON and npy headers have in common: blanks, punctuation and whole numbers.
#pragma once

#include <string_view>

#include "tinygrad/io/messages.hpp"

namespace tinygrad::detail::io {

class Scanner {
 public:
  /// `what` is how errors call the text.
  Scanner(std::string_view header, std::string_view where, std::string_view what = "header")
      : header_(header), where_(where), what_(what) {}

  std::string_view where() const { return where_; }
  std::string_view rest() const { return header_.substr(position_); }

  [[noreturn]] void expected(std::string_view what) const {
    const std::string found = rest().empty() ? "the end" : in_quotes(rest().substr(0, 20));
    fail(where_, "malformed ", what_, ": expected ", what, " at byte ", position_, ", got ", found);
  }

  /// The next character, blank or not.
  char take(std::string_view what) {
    if (position_ == header_.size()) expected(what);
    return header_[position_++];
  }

  /// The characters from here on that are among `allowed`.
  TINYGRAD_OUTLINE std::string_view take_all(std::string_view allowed) {
    const std::string_view taken = rest().substr(0, rest().find_first_not_of(allowed));
    position_ += taken.size();
    return taken;
  }

  TINYGRAD_OUTLINE bool next_is(std::string_view token) {
    skip_blanks();
    return rest().starts_with(token);
  }

  TINYGRAD_OUTLINE bool accept(std::string_view token) {
    if (!next_is(token)) return false;
    position_ += token.size();
    return true;
  }

  TINYGRAD_OUTLINE void expect(std::string_view token) {
    if (!accept(token)) expected(text_of('\'', token, '\''));
  }

  void expect_end() {
    skip_blanks();
    if (!rest().empty()) expected("nothing more");
  }

  i64 whole_number() {
    skip_blanks();
    const std::string_view digits = take_all("0123456789");
    if (digits.empty()) expected("a whole number that is not negative");
    i64 number = 0;
    for (const char digit : digits) {
      if (__builtin_mul_overflow(number, 10, &number) || __builtin_add_overflow(number, digit - '0', &number)) {
        fail(where_, "the number ", in_quotes(digits), " in the header is too large");
      }
    }
    return number;
  }

  void skip_blanks() { take_all(" \t\r\n"); }

 private:
  std::string_view header_;
  std::string_view where_;
  std::string_view what_;
  u64 position_ = 0;
};

}  // namespace tinygrad::detail::io

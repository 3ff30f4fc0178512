// Text that remembers which of its bytes are quoted from a chat's messages, through all that a template does to it.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace examples::jinja {

/// The bound on the bytes of a template's output and of each of its values. A million tokens take about half of it.
inline constexpr std::size_t largest_size = std::size_t{1} << 23;

class Text {
 public:
  struct Quote {
    std::size_t begin;
    std::size_t end;
    std::size_t message;
  };

  /// UTF-8 that is all quoted from `message` or, without one, the template's own.
  explicit Text(std::string_view bytes = {}, std::optional<std::size_t> message = std::nullopt);

  [[nodiscard]] std::string_view bytes() const { return bytes_; }

  /// In order, and none of them empty.
  [[nodiscard]] const std::vector<Quote>& quotes() const { return quotes_; }
  [[nodiscard]] bool has_quote_in(std::size_t begin, std::size_t size) const;

  /// `view` must lie within `bytes()`.
  [[nodiscard]] Text part(std::string_view view) const;

  /// `bytes`, of the same size, take the place of these.
  [[nodiscard]] Text respelled(std::string bytes) const;

  Text& operator+=(const Text& more);

 private:
  [[nodiscard]] std::vector<Quote>::const_iterator first_quote_beyond(std::size_t position) const;

  std::string bytes_;
  std::vector<Quote> quotes_;
};

/// The characters for which Python's `isspace` holds.
inline constexpr std::string_view whitespace =
    " \t\n\v\f\r\x1C\x1D\x1E\x1F\u0085\u00A0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200A"
    "\u2028\u2029\u202F\u205F\u3000";

std::string_view first_character(std::string_view text);
std::string_view without_leading(std::string_view text, std::string_view characters = whitespace);
std::string_view without_trailing(std::string_view text, std::string_view characters = whitespace);

/// Like `text.find(part)`, but never in quadratic time.
std::size_t position_in(std::string_view text, std::string_view part);

}  // namespace examples::jinja

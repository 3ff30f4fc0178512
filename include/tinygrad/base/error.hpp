// What the library throws, and how messages are put together.
#pragma once

#include <charconv>
#include <iterator>
#include <new>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

#include "tinygrad/base/config.hpp"

namespace tinygrad {

/// The base of everything the library throws.
class TINYGRAD_SHARED Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace detail {

/// A broken invariant: a fault in the library rather than in the program that uses it.
class TINYGRAD_SHARED InternalError : public Error {
 public:
  using Error::Error;
};

TINYGRAD_OUTLINE inline void append_text(std::string& text, std::string_view part) { text += part; }

template <class Number>
requires std::is_arithmetic_v<Number> TINYGRAD_OUTLINE void append_text(std::string& text, Number part) {
  if constexpr (std::is_same_v<Number, char>) {
    text += part;
  } else if constexpr (std::is_floating_point_v<Number>) {
    char digits[40];
    text.append(digits, std::to_chars(digits, std::end(digits), part).ptr);
  } else {
    text += std::to_string(part);
  }
}

/// A string, a number or any type that has an `append_text` overload, borrowed for the length of a call.
class TextPart {
 public:
  TextPart(const char* text) : part_(text), append_(append_characters) {}

  template <class Part>
  requires(!std::is_convertible_v<Part, const char*>) TextPart(const Part& part)
      : part_(&part), append_(append_as<Part>) {}

  TINYGRAD_OUTLINE static std::string joined(const TextPart* parts, int count) {
    std::string text;
    for (int i = 0; i < count; ++i) parts[i].append_(text, parts[i].part_);
    return text;
  }

 private:
  static void append_characters(std::string& text, const void* part) { text += static_cast<const char*>(part); }

  template <class Part>
  static void append_as(std::string& text, const void* part) {
    append_text(text, *static_cast<const Part*>(part));
  }

  const void* part_;
  void (*append_)(std::string&, const void*);
};

template <class... Parts>
TINYGRAD_INLINE inline std::string text_of(const Parts&... parts) {
  const TextPart list[] = {parts...};
  return TextPart::joined(list, sizeof...(parts));
}

[[noreturn]] __attribute__((cold)) inline void throw_error(std::string_view where, const TextPart* parts, int count) {
  throw Error(text_of(where, ": ", TextPart::joined(parts, count)));
}

/// Reports bad input as "where: what was needed and what came".
template <class... Parts>
[[noreturn]] TINYGRAD_INLINE inline void fail(std::string_view where, const Parts&... parts) {
  const TextPart list[] = {parts...};
  throw_error(where, list, sizeof...(parts));
}

/// Calls `action`, and turns a `std::bad_alloc` from it into an `Error`.
template <class Action>
auto reporting_lack_of_memory(std::string_view where, const Action& action) {
  try {
    return action();
  } catch (const std::bad_alloc&) {
    fail(where, "out of memory on the host");
  }
}

[[noreturn]] __attribute__((cold)) inline void broken(std::string_view invariant) {
  throw InternalError(text_of("internal error: ", invariant));
}

inline void ensure(bool holds, std::string_view invariant) {
  if (!holds) broken(invariant);
}

}  // namespace detail
}  // namespace tinygrad

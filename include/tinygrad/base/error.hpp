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

/// Joins strings, numbers and any type that has an `append_text` overload.
template <class... Parts>
std::string text_of(const Parts&... parts) {
  std::string text;
  (append_text(text, parts), ...);
  return text;
}

/// Reports bad input as "where: what was needed and what came".
template <class... Parts>
[[noreturn]] __attribute__((cold)) void fail(std::string_view where, const Parts&... parts) {
  throw Error(text_of(where, ": ", parts...));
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

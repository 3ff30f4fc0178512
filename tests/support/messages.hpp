// For checking that an error says the right things, without fixing every word of it.
#pragma once

#include <doctest/doctest.h>

#include <initializer_list>
#include <string>

namespace tests {

inline void check_mentions(const std::string& text, std::initializer_list<std::string> parts) {
  for (const std::string& part : parts) {
    CHECK_MESSAGE(text.find(part) != std::string::npos, "no \"", part, "\" in: ", text);
  }
}

/// Checks that `action` throws an `Exception` whose message holds all the `parts`.
template <class Exception, class Action>
void check_throws(Action action, std::initializer_list<std::string> parts) {
  try {
    action();
  } catch (const Exception& error) {
    return check_mentions(error.what(), parts);
  }
  FAIL_CHECK("nothing was thrown");
}

}  // namespace tests

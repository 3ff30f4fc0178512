// The words for what a reader leaves out.
#pragma once

#include <string>
#include <string_view>

#include "tinygrad/io/array.hpp"
#include "tinygrad/io/messages.hpp"

namespace tinygrad::detail::io {

/// `type` is the file's own name for it, and `meaning` a plain one, if that is known.
inline std::string unsupported_type(std::string_view type, std::string_view meaning = {}) {
  const std::string reason = "has the unsupported element type " + in_quotes(type);
  return meaning.empty() ? reason : text_of(reason, " (", meaning, ')');
}

inline std::string sentence_about(const Omission& omission) {
  return text_of(omission.name.empty() ? "it" : in_quotes(omission.name), ' ', omission.reason);
}

[[noreturn]] inline void fail_as_unreadable(std::string_view where, const Omission& example) {
  fail(where, "has no tensor that can be read: ", sentence_about(example));
}

/// A file may be empty, but one whose data was all left out must not pass for that.
inline void require_something_read(const Contents& contents, std::string_view where) {
  if (!contents.arrays.empty()) return;
  for (const Omission& omission : contents.omissions) {
    if (omission.is_data) fail_as_unreadable(where, omission);
  }
}

/// One line about the data that was left out; empty if none was.
inline std::string summary_of_omissions(const Contents& contents) {
  const Omission* first = nullptr;
  u64 count = 0;
  for (const Omission& omission : contents.omissions) {
    if (omission.is_data && count++ == 0) first = &omission;
  }
  if (count == 0) return {};
  if (count == 1) return "left out an entry: " + sentence_about(*first);
  return text_of("left out ", count, " entries, which `left_out` lists; for example, ", sentence_about(*first));
}

}  // namespace tinygrad::detail::io

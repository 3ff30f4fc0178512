#include "words.hpp"

#include <unicode/regex.h>
#include <unicode/utext.h>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <memory>

#include "icu.hpp"

namespace examples {
namespace {

/// GPT-2's pattern. Which characters are letters (\p{L}) and numbers (\p{N}) depends on ICU's version of Unicode.
std::unique_ptr<icu::RegexPattern> word_pattern() {
  const icu::UnicodeString source(uR"('(?:s|t|re|ve|m|ll|d)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)");
  UErrorCode status = U_ZERO_ERROR;
  std::unique_ptr<icu::RegexPattern> pattern(icu::RegexPattern::compile(source, 0, status));
  require_success(status, "compile the tokenizer's pattern");
  return pattern;
}

}  // namespace

void for_each_word(std::string_view text, const std::function<void(std::string_view)>& visit) {
  static const std::unique_ptr<icu::RegexPattern> pattern = word_pattern();
  UErrorCode status = U_ZERO_ERROR;
  const std::unique_ptr<icu::RegexMatcher> matcher(pattern->matcher(status));
  const icu::LocalUTextPointer rest(utext_openUTF8(nullptr, "", 0, &status));
  require_success(status, "prepare to split the text");
  matcher->setStackLimit(0, status);  // No limit, since a long run of spaces needs room to backtrack.

  while (!text.empty()) {
    // ICU sees at most 2 GB of a text, so it gets a new view for each word.
    const std::int64_t visible = std::min<std::int64_t>(std::ssize(text), std::numeric_limits<std::int32_t>::max());
    matcher->reset(utext_openUTF8(rest.getAlias(), text.data(), visible, &status)).lookingAt(status);
    const auto size = static_cast<std::size_t>(matcher->end64(status));
    require_success(status, "split the text");
    visit(text.substr(0, size));
    text.remove_prefix(size);
  }
}

}  // namespace examples

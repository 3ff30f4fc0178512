#include "words.hpp"

#include <unicode/regex.h>
#include <unicode/utext.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <memory>

#include "icu.hpp"

namespace examples {
namespace {

/// In the order of `WordRule`. Each matches at the start of any text. Which characters are letters (\p{L}) and numbers
/// (\p{N}) depends on ICU's version of Unicode.
constexpr std::array<std::string_view, 5> patterns{
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)",
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+)"
    R"(|\s+(?!\S)|\s+)",
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+)"
    R"(|\s+(?!\S)|\s+)",
    R"(\p{N}|\P{N}+)",
    R"(\p{N}+|\P{N}+)",
};

const icu::RegexPattern& pattern_of(WordRule rule) {
  static const auto compiled = [] {
    std::array<std::unique_ptr<icu::RegexPattern>, patterns.size()> all;
    UErrorCode status = U_ZERO_ERROR;
    for (std::size_t at = 0; at < all.size(); ++at) {
      all[at].reset(icu::RegexPattern::compile(icu::UnicodeString::fromUTF8(patterns[at]), 0, status));
    }
    require_success(status, "compile the tokenizer's pattern");
    return all;
  }();
  return *compiled.at(static_cast<std::size_t>(rule));
}

}  // namespace

std::optional<WordRule> word_rule_of(std::string_view pattern) {
  const auto found = std::ranges::find(patterns, pattern);
  if (found == patterns.end()) return std::nullopt;
  return static_cast<WordRule>(found - patterns.begin());
}

void for_each_word(std::string_view text, const WordVisitor& visit, WordRule rule) {
  UErrorCode status = U_ZERO_ERROR;
  const std::unique_ptr<icu::RegexMatcher> matcher(pattern_of(rule).matcher(status));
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

void for_each_word(std::string_view text, const WordVisitor& visit, std::span<const WordRule> rules) {
  if (rules.empty()) return visit(text);
  const WordVisitor cut_further = [&](std::string_view piece) { for_each_word(piece, visit, rules.subspan(1)); };
  for_each_word(text, cut_further, rules.front());
}

}  // namespace examples

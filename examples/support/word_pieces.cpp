#include "word_pieces.hpp"

#include <unicode/normalizer2.h>
#include <unicode/uchar.h>
#include <unicode/uniset.h>
#include <unicode/unistr.h>

#include <algorithm>
#include <array>
#include <limits>
#include <sstream>

#include "files.hpp"
#include "icu.hpp"
#include "unicode.hpp"

namespace examples {
namespace {

constexpr std::array<std::string_view, 5> marks{"[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"};

/// In characters. A longer word is unknown, whatever it holds.
constexpr std::ptrdiff_t longest_word = 100;

icu::UnicodeSet set_of(const char16_t* pattern) {
  UErrorCode status = U_ZERO_ERROR;
  icu::UnicodeSet set(icu::UnicodeString(pattern), status);
  require_success(status, "compile a set of characters");
  set.freeze();
  return set;
}

void for_each_character(const icu::UnicodeString& text, const auto& visit) {
  for (std::int32_t at = 0; at < text.length(); at = text.moveIndex32(at, 1)) visit(text.char32At(at));
}

/// Without invisible characters and accents, in lower case, and with spaces around each ideograph and punctuation mark.
/// The sets are those of Hugging Face's tokenizer, which has the categories of Unicode 8. The single characters in them
/// have changed their category since.
icu::UnicodeString normalized(const icu::UnicodeString& text) {
  static const icu::UnicodeSet invisible = set_of(uR"([[[\p{Cc}\p{Cf}\p{Co}\uFFFD]&\p{Age=8.0}]-[\t\n\r]])");
  static const icu::UnicodeSet accents =
      set_of(uR"([[[\p{Mn}&\p{Age=8.0}]\u1734\U0001171E]-[\u1885\u1886\uA9BD\U000111C9]])");
  static const icu::UnicodeSet punctuation = set_of(uR"([[\p{P}&\p{Age=8.0}][\p{S}&\p{ASCII}]\u166D\U000111C9])");
  static const icu::UnicodeSet ideographs = set_of(
      uR"([\u3400-\u4DBF\u4E00-\u9FFF\uF900-\uFAFF\U00020000-\U0002A6DF\U0002A700-\U0002B81F)"
      uR"(\U0002B920-\U0002CEAF\U0002F800-\U0002FA1F])");

  icu::UnicodeString visible;
  for_each_character(text, [&](UChar32 character) {
    if (!invisible.contains(character)) visible.append(character);
  });
  UErrorCode status = U_ZERO_ERROR;
  const icu::Normalizer2* const decomposer = icu::Normalizer2::getNFDInstance(status);
  require_success(status, "load its decompositions");
  const icu::UnicodeString decomposed = decomposer->normalize(visible, status);
  require_success(status, "decompose the text");

  icu::UnicodeString result;
  for_each_character(decomposed, [&](UChar32 character) {
    if (punctuation.contains(character) || ideographs.contains(character)) {
      result.append(u' ').append(character).append(u' ');
    } else if (!accents.contains(character)) {
      // One character at a time, so a final sigma gets no form of its own.
      result.append(u_isUWhiteSpace(character) ? UChar32{' '} : u_tolower(character));
    }
  });
  return result;
}

bool starts_character(char byte) { return !U8_IS_TRAIL(byte); }

}  // namespace

WordPieces::WordPieces(const std::string& path) {
  std::istringstream lines(read_text(path));
  for (std::string line; std::getline(lines, line);)
    tokens_[line.substr(0, line.find_last_not_of(" \t") + 1)] = size_++;
  for (const std::string_view mark : marks) {
    if (!tokens_.contains(std::string(mark))) fail(path, ": no line holds the token ", mark);
  }
}

/// Takes the longest piece that fits, again and again. If at some point none does, the whole word is unknown.
void WordPieces::append_word(std::string_view word, std::vector<int>& tokens) const {
  const std::size_t size_before = tokens.size();
  const bool is_too_long = std::ranges::count_if(word, starts_character) > longest_word;
  for (std::string prefix; !word.empty(); prefix = "##") {
    // A piece that ends inside a character is not UTF-8, so it matches no token.
    std::string piece = prefix + std::string(is_too_long ? "" : word);
    while (piece.size() > prefix.size() && !tokens_.contains(piece)) piece.pop_back();
    if (piece.size() == prefix.size()) {
      tokens.resize(size_before);
      tokens.push_back(tokens_.at("[UNK]"));
      return;
    }
    tokens.push_back(tokens_.at(piece));
    word.remove_prefix(piece.size() - prefix.size());
  }
}

void WordPieces::append_text(std::string_view text, std::vector<int>& tokens) const {
  std::string spaced;
  normalized(icu::UnicodeString::fromUTF8({text.data(), static_cast<std::int32_t>(text.size())})).toUTF8String(spaced);
  std::istringstream words(spaced);
  for (std::string word; std::getline(words, word, ' ');) append_word(word, tokens);
}

std::vector<int> WordPieces::encode(std::string_view text) const {
  // ICU counts in 32 bits, and normalising can make a text several times as long.
  if (text.size() > std::numeric_limits<std::int32_t>::max() / 8) fail("a text of ", text.size(), " bytes is too long");
  require_utf8(text, "the text");
  std::vector<int> tokens{tokens_.at("[CLS]")};
  std::size_t start = 0;
  for (std::size_t at = text.find('['); at != std::string_view::npos; at = text.find('[', at + 1)) {
    for (const std::string_view mark : marks) {
      if (!text.substr(at).starts_with(mark)) continue;
      append_text(text.substr(start, at - start), tokens);
      tokens.push_back(tokens_.at(std::string(mark)));
      start = at + mark.size();
    }
  }
  append_text(text.substr(start), tokens);
  tokens.push_back(tokens_.at("[SEP]"));
  return tokens;
}

}  // namespace examples

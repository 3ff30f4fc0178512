#include "words.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <memory>
#include <string>

#include "files.hpp"

namespace examples {
namespace {

// Hugging Face's tokenizer knows Unicode 16, but the PCRE2 of Debian 12 only Unicode 14. These came in between.
constexpr const char* newer_letters =
    R"(\x{1C89}-\x{1C8A}\x{A7CB}-\x{A7CD}\x{A7DA}-\x{A7DC}\x{105C0}-\x{105F3}\x{10D4A}-\x{10D65}\x{10D6F}-\x{10D85})"
    R"(\x{10EC2}-\x{10EC4}\x{1123F}-\x{11240}\x{11380}-\x{11389}\x{1138B}\x{1138E}\x{11390}-\x{113B5}\x{113B7})"
    R"(\x{113D1}\x{113D3}\x{11BC0}-\x{11BE0}\x{11F02}\x{11F04}-\x{11F10}\x{11F12}-\x{11F33}\x{1342F})"
    R"(\x{13441}-\x{13446}\x{13460}-\x{143FA}\x{16100}-\x{1611D}\x{16D40}-\x{16D6C}\x{18CFF}\x{1B132}\x{1B155})"
    R"(\x{1DF25}-\x{1DF2A}\x{1E030}-\x{1E06D}\x{1E4D0}-\x{1E4EB}\x{1E5D0}-\x{1E5ED}\x{1E5F0}\x{2B739})"
    R"(\x{2EBF0}-\x{2EE5D}\x{31350}-\x{323AF})";
constexpr const char* newer_numbers =
    R"(\x{10D40}-\x{10D49}\x{116D0}-\x{116E3}\x{11BF0}-\x{11BF9}\x{11F50}-\x{11F59}\x{16130}-\x{16139})"
    R"(\x{16D70}-\x{16D79}\x{1CCF0}-\x{1CCF9}\x{1D2C0}-\x{1D2D3}\x{1E4F0}-\x{1E4F9}\x{1E5F1}-\x{1E5FA})";

/// GPT-2's pattern, with its classes spelled out.
std::string word_pattern() {
  const std::string letter = std::string(R"(\p{L})") + newer_letters;
  const std::string number = std::string(R"(\p{N})") + newer_numbers;
  const std::string space = R"(\t-\r\x{85}\p{Z})";  // PCRE2's own \s would also take U+180E.
  return "'(?:s|t|re|ve|m|ll|d)| ?[" + letter + "]+| ?[" + number + "]+| ?[^" + space + letter + number + "]+|[" +
         space + "]+(?![^" + space + "])|[" + space + "]+";
}

using Pattern = std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)>;

std::string explained(int error) {
  PCRE2_UCHAR message[256] = {};
  pcre2_get_error_message(error, message, sizeof message);
  return reinterpret_cast<const char*>(message);
}

Pattern compiled(const std::string& source) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  Pattern pattern(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(), PCRE2_UTF | PCRE2_ANCHORED,
                                &error, &offset, nullptr),
                  pcre2_code_free);
  if (!pattern) fail("PCRE2 cannot compile the tokenizer's pattern: ", explained(error));
  pcre2_jit_compile(pattern.get(), PCRE2_JIT_COMPLETE);  // Where this fails, matching is only slower.
  return pattern;
}

}  // namespace

void for_each_word(std::string_view text, const std::function<void(std::string_view)>& visit) {
  static const Pattern pattern = compiled(word_pattern());
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(pcre2_match_data_create(1, nullptr),
                                                                                  pcre2_match_data_free);
  while (!text.empty()) {
    const int result = pcre2_match(pattern.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0,
                                   PCRE2_NO_UTF_CHECK, match.get(), nullptr);
    if (result < 0) fail("PCRE2 cannot split the text: ", explained(result));
    const PCRE2_SIZE size = pcre2_get_ovector_pointer(match.get())[1];
    visit(text.substr(0, size));
    text.remove_prefix(size);
  }
}

}  // namespace examples

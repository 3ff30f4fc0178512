#include "unicode.hpp"

#include <unicode/bytestream.h>
#include <unicode/normalizer2.h>
#include <unicode/ucnv.h>
#include <unicode/unistr.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "files.hpp"
#include "icu.hpp"

namespace examples {

/// Converts one encoding to UTF-8, and keeps an unfinished character from one call to the next.
class Decoder {
 public:
  /// `on_bad_bytes` is ICU's callback that stops at them, or the one that substitutes U+FFFD.
  Decoder(const char* encoding, UConverterToUCallback on_bad_bytes) : converter_(ucnv_open(encoding, &status_)) {
    ucnv_setToUCallBack(converter_.getAlias(), on_bad_bytes, nullptr, nullptr, nullptr, &status_);
  }

  /// The text in `bytes`, up to the first error. `is_last` says that no more bytes follow.
  std::string decode(std::string_view bytes, bool is_last) {
    std::string text;
    for (; !bytes.empty(); bytes.remove_prefix(std::min(bytes.size(), block_size))) {
      append(bytes.substr(0, block_size), /*flush=*/false, text);
    }
    if (is_last) append("", /*flush=*/true, text);
    return text;
  }

  [[nodiscard]] UErrorCode status() const { return status_; }

  /// Where decoding stopped, if it was at bad bytes.
  [[nodiscard]] int first_bad_byte() const {
    std::array<char, longest_character> bytes{};
    std::int8_t count = longest_character;
    UErrorCode ignored = U_ZERO_ERROR;
    ucnv_getInvalidChars(converter_.getAlias(), bytes.data(), &count, &ignored);
    return static_cast<unsigned char>(bytes[0]);
  }

 private:
  static constexpr std::size_t block_size = 1 << 16;    ///< ICU takes at most 2 GB in a call.
  static constexpr std::int8_t longest_character = 32;  ///< ICU's bound on the bytes that it holds back

  void append(std::string_view bytes, bool flush, std::string& text) {
    std::u16string units(2 * (bytes.size() + longest_character), u'\0');  // A byte ends at most one character.
    char16_t* end = units.data();
    const char* next = bytes.data();
    ucnv_toUnicode(converter_.getAlias(), &end, units.data() + units.size(), &next, bytes.data() + bytes.size(),
                   nullptr, static_cast<UBool>(flush), &status_);
    icu::UnicodeString(units.data(), static_cast<std::int32_t>(end - units.data())).toUTF8String(text);
  }

  UErrorCode status_ = U_ZERO_ERROR;  ///< Once this is an error, ICU's functions do nothing.
  icu::LocalUConverterPointer converter_;
};

namespace {

constexpr std::string_view byte_order_mark = "\uFEFF";

/// Throws if `decoder` stopped at an error. `text` is what it had decoded until then.
void require_decoded(const Decoder& decoder, std::string_view encoding, std::string_view text,
                     std::string_view origin) {
  if (U_SUCCESS(decoder.status())) return;
  const auto line = std::ranges::count(text, '\n') + 1;
  if (encoding == "UTF-8") {
    fail(origin, ": line ", line, " is not UTF-8 (byte 0x", std::hex, decoder.first_bad_byte(),
         "); convert it first, for example with iconv -f WINDOWS-1252 -t UTF-8");
  }
  const bool is_cut_short = decoder.status() == U_TRUNCATED_CHAR_FOUND;
  fail(origin, ": line ", line, " of the ", encoding, " text ",
       is_cut_short ? "ends inside a character" : "has an invalid character, such as half a surrogate pair");
}

}  // namespace

std::string with_unix_line_ends(std::string_view text) {
  std::string result;
  for (std::size_t at = text.find('\r'); at != std::string_view::npos; at = text.find('\r')) {
    result += text.substr(0, at);
    text.remove_prefix(at + 1);
    if (!text.starts_with('\n')) result += '\n';
  }
  result += text;
  return result;
}

std::string read_text(const std::string& path) {
  const std::string bytes = read_file(path);
  UErrorCode status = U_ZERO_ERROR;
  // The marks of UTF-8 and UTF-16 fit in three bytes. Shown more, ICU would take ASCII that starts "+/v8" for UTF-7.
  const auto head = static_cast<std::int32_t>(std::min<std::size_t>(bytes.size(), 3));
  const char* const marked = ucnv_detectUnicodeSignature(bytes.data(), head, nullptr, &status);
  const char* const encoding = marked != nullptr ? marked : "UTF-8";

  Decoder decoder(encoding, UCNV_TO_U_CALLBACK_STOP);
  std::string text = with_unix_line_ends(decoder.decode(bytes, /*is_last=*/true));
  if ((marked != nullptr ? text : bytes).find('\0') != std::string::npos) {
    fail(path, ": holds zero bytes, so it is not plain text in UTF-8, or in UTF-16 with a byte order mark");
  }
  require_decoded(decoder, encoding, text, path);
  if (text.starts_with(byte_order_mark)) text.erase(0, byte_order_mark.size());
  return text;
}

void require_utf8(std::string_view text, std::string_view origin) {
  Decoder decoder("UTF-8", UCNV_TO_U_CALLBACK_STOP);
  require_decoded(decoder, "UTF-8", decoder.decode(text, /*is_last=*/true), origin);
}

std::string utf8_of(char32_t character) {
  std::string text;
  icu::UnicodeString(static_cast<UChar32>(character)).toUTF8String(text);
  return text;
}

std::u32string characters_of(std::string_view text) {
  const auto units = icu::UnicodeString::fromUTF8({text.data(), static_cast<std::int32_t>(text.size())});
  std::u32string characters;
  for (std::int32_t at = 0; at < units.length(); at = units.moveIndex32(at, 1)) {
    characters += static_cast<char32_t>(units.char32At(at));
  }
  return characters;
}

std::string composed(std::string_view text) {
  if (!std::in_range<std::int32_t>(text.size())) fail("ICU cannot normalise more than 2 GB of text");
  UErrorCode status = U_ZERO_ERROR;
  const icu::Normalizer2* const composer = icu::Normalizer2::getNFCInstance(status);
  require_success(status, "load its normal forms");
  std::string result;
  icu::StringByteSink<std::string> sink(&result);
  composer->normalizeUTF8(0, text, sink, nullptr, status);
  require_success(status, "normalise the text");
  return result;
}

Utf8Stream::Utf8Stream() : decoder_(std::make_unique<Decoder>("UTF-8", UCNV_TO_U_CALLBACK_SUBSTITUTE)) {
  require_success(decoder_->status(), "decode UTF-8");
}

Utf8Stream::~Utf8Stream() = default;

std::string Utf8Stream::push(std::string_view bytes) { return decoder_->decode(bytes, /*is_last=*/false); }

std::string Utf8Stream::finish() { return decoder_->decode("", /*is_last=*/true); }

}  // namespace examples

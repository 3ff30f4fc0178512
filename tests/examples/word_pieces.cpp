#include "../../examples/support/word_pieces.hpp"

#include <doctest/doctest.h>

#include <cstddef>
#include <stdexcept>
#include <string>
#include <vector>

#include "support/messages.hpp"
#include "support/sandbox.hpp"

namespace {

struct SmallWordPieces {
  tests::TemporaryFolder folder;
  std::vector<std::string> spellings{"[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a",  "ab",
                                     "abc",   "##a",   "##b",   "##cd",  "e",      "σ",  "##σ",
                                     "日",    "$",     "[",     "]",     "—",      "ᄒ", "##ᅡ"};

  examples::WordPieces load(const std::string& line_end = "\n") const {
    std::string contents;
    for (const std::string& spelling : spellings) contents += spelling + line_end;
    tests::write_file(folder / "vocab.txt", contents);
    return examples::WordPieces(folder / "vocab.txt");
  }

  /// The spellings of its tokens, joined by spaces.
  std::string pieces_of(const std::string& text) const {
    std::string pieces;
    for (const int token : load().encode(text)) pieces += spellings.at(static_cast<std::size_t>(token)) + ' ';
    REQUIRE((pieces.starts_with("[CLS] ") && pieces.ends_with(" [SEP] ")));
    return pieces.size() > 12 ? pieces.substr(6, pieces.size() - 13) : "";
  }
};

}  // namespace

TEST_CASE_FIXTURE(SmallWordPieces,
                  "word pieces: the longest piece comes first, and a word is known whole or not at all") {
  CHECK(pieces_of("").empty());
  CHECK(pieces_of("abab acd") == "ab ##a ##b a ##cd");
  CHECK(pieces_of("abcd a") == "[UNK] a");
  CHECK(pieces_of("a🙂 b") == "[UNK] [UNK]");

  std::string longest;
  for (int count = 0; count < 100; ++count) longest += "σ";
  CHECK(load().encode(longest).size() == 102);
  CHECK(pieces_of(longest + "σ") == "[UNK]");
}

TEST_CASE_FIXTURE(SmallWordPieces, "word pieces: case, accents and invisible characters do not count") {
  CHECK(pieces_of("ÁB É e\u0301") == "ab e e");
  CHECK(pieces_of("ΣΣ") == "σ ##σ");
  CHECK(pieces_of("하") == "ᄒ ##ᅡ");
  CHECK(pieces_of("a\u200d\u00ad\ufffd\fb") == "ab");
  CHECK(pieces_of(std::string("a\0b", 3)) == "ab");
}

TEST_CASE_FIXTURE(SmallWordPieces, "word pieces: spaces, punctuation, ideographs and marks end a word") {
  CHECK(pieces_of(" a\ta\r\na\u00a0a\u3000") == "a a a a");
  CHECK(pieces_of("a$a—a日本a") == "a $ a — a 日 [UNK] a");
  CHECK(pieces_of("a[MASK]a[[SEP]] [mask]") == "a [MASK] a [ [SEP] ] [ [UNK] ]");
}

TEST_CASE_FIXTURE(SmallWordPieces, "word pieces: any line end reads, and bad input is refused") {
  CHECK(load(" \r\n").encode("abc") == std::vector{2, 7, 3});
  CHECK(load().size() == std::ssize(spellings));
  tests::check_throws<std::runtime_error>([&] { return load().encode("caf\xE9"); }, {"not UTF-8"});
  spellings[1] = "<unk>";
  tests::check_throws<std::runtime_error>([&] { load(); }, {"vocab.txt", "[UNK]"});
}

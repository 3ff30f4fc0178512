// What the language examples need besides a model: Unicode, sampling and options.
#include <doctest/doctest.h>

#include <cmath>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "../../examples/support/command_line.hpp"
#include "../../examples/support/files.hpp"
#include "../../examples/support/sampler.hpp"
#include "../../examples/support/unicode.hpp"
#include "support/messages.hpp"
#include "support/sandbox.hpp"

namespace {

using namespace std::string_literals;

std::string read_back(const std::string& bytes) {
  const tests::TemporaryFolder folder;
  tests::write_file(folder / "book.txt", bytes);
  return examples::read_text(folder / "book.txt");
}

struct Command {
  std::string prompt;
  std::int64_t tokens = 5;
  std::optional<double> rate;
  bool resume = false;
  std::ostringstream errors;

  int run(
      std::vector<const char*> words, const std::function<int()>& program = [] { return 0; }) {
    using examples::Needs;
    words.insert(words.begin(), "example");
    errors.str("");
    std::streambuf* const terminal = std::cerr.rdbuf(errors.rdbuf());
    const int status = examples::run_command(static_cast<int>(words.size()), words.data(), "",
                                             {{"--prompt TEXT", &prompt, "", Needs::to_be_given},
                                              {"--tokens N", &tokens, "", Needs::above_zero},
                                              {"--rate R", &rate, ""},
                                              {"--resume", &resume, ""}},
                                             program);
    std::cerr.rdbuf(terminal);
    return status;
  }
};

}  // namespace

TEST_CASE("a stream holds back half a character") {
  examples::Utf8Stream stream;
  CHECK(stream.push("a\xF0\x9F") == "a");
  CHECK(stream.push("\x99").empty());
  CHECK(stream.push("\x82 \xC3") == "🙂 ");
  CHECK(stream.finish() == "\uFFFD");
  CHECK(stream.finish().empty());
}

TEST_CASE("a stream replaces what cannot be a character") {
  examples::Utf8Stream stream;
  CHECK(stream.push("\xE6\x97!") == "\uFFFD!");
  CHECK(stream.push("\x80\xFF") == "\uFFFD\uFFFD");
  CHECK(stream.push("\xC0\xAF") == "\uFFFD\uFFFD");
  CHECK(stream.push("\xED\xA0\x80") == "\uFFFD\uFFFD\uFFFD");
  CHECK(stream.push("\xF4\x90") == "\uFFFD\uFFFD");
}

TEST_CASE("a text file reads the same however it was saved") {
  for (const std::string& bytes : {"é\n🙂"s, "\xEF\xBB\xBFé\r\n🙂"s, "é\r🙂"s,
                                   "\xFF\xFE\xE9\0\r\0\n\0\x3D\xD8\x42\xDE"s, "\xFE\xFF\0\xE9\0\n\xD8\x3D\xDE\x42"s}) {
    CHECK(read_back(bytes) == "é\n🙂");
  }
}

TEST_CASE("a long text file keeps the characters that straddle the decoder's blocks") {
  std::string utf8 = "a";
  std::string utf16 = "\xFF\xFE\x61\0"s;
  for (int count = 0; count < 40'000; ++count) {
    utf8 += "🙂é";
    utf16 += "\x3D\xD8\x42\xDE\xE9\0"s;
  }
  CHECK((read_back(utf8) == utf8));
  CHECK((read_back(utf16) == utf8));
}

TEST_CASE("a text file without a byte order mark is UTF-8") {
  for (const char* text : {"", "a", "+/v8 would be the mark of UTF-7"}) CHECK(read_back(text) == text);
}

TEST_CASE("a text file in an unknown encoding is refused") {
  using Error = std::runtime_error;
  tests::check_throws<Error>([] { read_back("one\r\ncaf\xE9 noir"); }, {"book.txt", "line 2", "UTF-8"});
  tests::check_throws<Error>([] { read_back("a\0b\0"s); }, {"book.txt", "zero bytes"});
  tests::check_throws<Error>([] { read_back("\xFF\xFE\x3D\xD8"); }, {"book.txt", "inside a character"});
  tests::check_throws<Error>([] { read_back("\xFF\xFE\n\0\x42\xDE!\0"s); }, {"book.txt", "line 2", "surrogate"});
  tests::check_throws<Error>([] { read_back("\xE9\0t\0"s); }, {"book.txt", "zero bytes"});
  tests::check_throws<Error>([] { examples::read_text("no such file"); }, {"no such file", "cannot open"});
}

TEST_CASE("sampling follows the temperature, within the top k") {
  const std::vector logits{0.F, 1.F, 0.5F, 1 + std::log(9.F)};
  CHECK(examples::Sampler(0, 0, 1)(logits) == 3);
  CHECK(examples::Sampler(1e-300, 0, 1)(logits) == 3);

  examples::Sampler sample(2, 2, 1);
  examples::Sampler twin(2, 2, 1);
  std::vector<int> counts(4);
  int disagreements = 0;
  for (int draw = 0; draw < 4000; ++draw) {
    const int token = sample(logits);
    ++counts[static_cast<std::size_t>(token)];
    disagreements += token != twin(logits);
  }
  CHECK(disagreements == 0);
  CHECK(counts[1] + counts[3] == 4000);
  CHECK(std::abs(counts[1] - 1000) < 110);  // Four standard deviations.
  tests::check_throws<std::runtime_error>([&] { sample(std::vector{0.F, NAN}); }, {"not finite"});
}

TEST_CASE_FIXTURE(Command, "options reach their variables as typed") {
  for (const char* text : {"", "-5 degrees", "[a,b]", "--tokens", " \"two\"\nlines "}) {
    prompt = "unset";
    CHECK(run({"--prompt", text}) == 0);
    CHECK(prompt == text);
  }
  CHECK((tokens == 5 && !rate && !resume));
  CHECK(run({"--prompt=a", "--tokens", "010", "--rate", "1e-3", "--resume"}, [] { return 7; }) == 7);
  CHECK((tokens == 10 && rate == 1e-3 && resume));
}

TEST_CASE_FIXTURE(Command, "a bad option is named, and nothing runs") {
  for (const auto& [name, value] : {std::pair{"--tokens", "0"},
                                    {"--tokens", "1.5"},
                                    {"--tokens", "99999999999999999999"},
                                    {"--rate", "-1"},
                                    {"--rate", "nan"},
                                    {"--rate", "0,5"},
                                    {"--colour", "red"}}) {
    CHECK(run({"--prompt", "a", name, value}) == 2);
    tests::check_mentions(errors.str(), {name, value});
  }
  CHECK(run({}) == 2);
  tests::check_mentions(errors.str(), {"--prompt", "required"});
  CHECK(run({"--prompt", "a"}, []() -> int { examples::fail("out of ", "luck"); }) == 1);
  CHECK(errors.str() == "error: out of luck\n");
}

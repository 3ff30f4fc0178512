#include "../../examples/support/progress.hpp"

#include <doctest/doctest.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "support/messages.hpp"
#include "support/sandbox.hpp"

namespace {

/// The losses are 1 and 4 in turn.
void report_epoch_to(const std::string& path) {
  std::FILE* output = ::fdopen(::open(path.c_str(), O_WRONLY | O_CREAT | O_NOCTTY, 0600), "w");
  REQUIRE(output != nullptr);
  {
    examples::Progress progress(2, 3, 200, output);
    for (int step = 0; step < 20; ++step) progress.update(10, step % 2 == 0 ? 1 : 4);
  }
  std::fclose(output);
}

}  // namespace

TEST_CASE("progress into a file is four plain lines") {
  const tests::TemporaryFolder folder;
  report_epoch_to(folder / "log");
  const std::string log = tests::read_file(folder / "log");
  CHECK(std::ranges::count(log, '\n') == 4);
  CHECK(log.find_first_of("\r\x1b") == std::string::npos);
  tests::check_mentions(log, {"epoch 2/3  25%", "epoch 2/3 100%  loss 2.5 ", "images/s"});
}

TEST_CASE("progress on a terminal is one line, drawn over") {
  const int terminal = ::posix_openpt(O_RDWR | O_NOCTTY);
  REQUIRE(::unlockpt(terminal) == 0);
  report_epoch_to(::ptsname(terminal));
  std::string screen;
  for (char next = 0; ::read(terminal, &next, 1) == 1;) screen += next;
  ::close(terminal);
  CHECK(std::ranges::count(screen, '\n') == 1);
  tests::check_mentions(screen, {"\repoch 2/3 [#---", "####] 100%  loss 2.5 ", "images/s"});
}

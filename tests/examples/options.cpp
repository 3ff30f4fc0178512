#include "../../examples/support/options.hpp"

#include <doctest/doctest.h>

#include <stdexcept>
#include <vector>

namespace {

using examples::Options;

int run_with(std::vector<const char*> words, void (*train)(const Options&)) {
  words.insert(words.begin(), "example");
  return examples::run(static_cast<int>(words.size()), words.data(), train, {.epochs = 5});
}

void must_not_train(const Options& /*options*/) { FAIL_CHECK("training started"); }

}  // namespace

TEST_CASE("the command line changes only the options it names") {
  const auto train = [](const Options& options) {
    CHECK(options.data == "my data");
    CHECK(options.seed == 7);
    CHECK(options.epochs == 5);
  };
  CHECK(run_with({"--data", "my data", "--seed=7"}, train) == 0);
}

TEST_CASE("help and bad options end the program before it trains") {
  CHECK(run_with({"--help"}, must_not_train) == 0);
  CHECK(run_with({"--epochs", "0"}, must_not_train) != 0);
  CHECK(run_with({"--epochs", "many"}, must_not_train) != 0);
  CHECK(run_with({"--seed", "-1"}, must_not_train) != 0);
  CHECK(run_with({"--colour"}, must_not_train) != 0);
}

TEST_CASE("an error in training becomes exit status 1") {
  CHECK(run_with({}, [](const Options&) { throw std::runtime_error("expected by the test"); }) == 1);
}

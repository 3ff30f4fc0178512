// A program of its own, because it asks whether the process has loaded LLVM.
#include <doctest/doctest.h>
#include <sys/resource.h>

#include <string>

#include "runtime/kernels.hpp"
#include "support/sandbox.hpp"

namespace {

bool llvm_is_loaded() {
  return tinygrad::detail::file_contents("/proc/self/maps").find("libclang-cpp") != std::string::npos;
}

}  // namespace

TEST_CASE("libclang builds a kernel with nothing on PATH, and only a cache miss loads it") {
  const tests::ScopedVariable path("PATH", "");
  const tests::TemporaryFolder cache;
  tests::CpuDevice device(tests::settings_for("", cache.path()));
  const auto runs = [&](const std::string& number, bool from_cache) {
    const tests::Binary binary = tests::build(device, tests::kernel("*x = " + number + ";"));
    return binary.from_cache == from_cache && tests::apply(device, binary, {0})[0] == std::stof(number);
  };

  REQUIRE(tests::child_succeeded(tests::start_child([&] { return runs("1", false); })));
  CHECK(runs("1", true));
  CHECK(!llvm_is_loaded());
  CHECK(runs("2", false));
  CHECK(llvm_is_loaded());
}

TEST_CASE("a compilation that finds no memory throws, where LLVM would end the process") {
  const tests::TemporaryFolder cache;
  CHECK(tests::child_succeeded(tests::start_child([&] {
    tests::CpuDevice device(tests::settings_for("", cache.path()));
    tests::build(device, tests::kernel("*x = 1;"));
    const rlimit nothing_more{0, RLIM_INFINITY};
    ::setrlimit(RLIMIT_AS, &nothing_more);
    try {
      tests::build(device, tests::kernel("*x = 2;"));
    } catch (const tinygrad::Error& error) {
      return std::string(error.what()).find("out of memory") != std::string::npos;
    }
    return false;
  })));
}

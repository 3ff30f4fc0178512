// The way that macOS loads kernels, run here with this system's `dlopen`.
#include <doctest/doctest.h>

#include <string>
#include <utility>
#include <vector>

#include "runtime/kernels.hpp"
#include "support/messages.hpp"
#include "support/sandbox.hpp"

using namespace tinygrad::detail;
using tests::apply;
using tests::build;
using tests::check_throws;
using tests::kernel;
using tests::settings_for;
using tinygrad::Error;

TEST_CASE("kernels of one name load as separate libraries, call libm, and leave no file") {
  const tests::TemporaryFolder folder;
  const tests::ScopedVariable variable("TMPDIR", folder.path());
  const std::vector<Source> sources = {kernel("x[task] += 1;"), kernel("x[task] = __builtin_powf(2, x[task] + 0.5f);")};
  for (const std::string compiler : {"", "gcc"}) {
    CAPTURE(compiler);
    CpuDevice device(settings_for(compiler), KernelFormat::library);
    const std::vector<Binary> binaries = device.compile(sources);
    CHECK(apply(device, binaries[0], {1, 2}) == std::vector<float>{2, 3});
    CHECK(apply(device, binaries[1], {2.5, 3.5}) == std::vector<float>{8, 16});
    Dl_info origin{};
    REQUIRE(::dladdr(binaries[0].entries[0], &origin) != 0);
    CHECK(std::string(origin.dli_fname).starts_with(folder.path()));
    CHECK(folder.files().empty());
  }
}

TEST_CASE("libraries are cached, apart from objects") {
  const tests::TemporaryFolder folder;
  const Source source = kernel("*x *= 3;");
  for (const bool cached : {false, true}) {
    for (const KernelFormat format : {KernelFormat::object, KernelFormat::library}) {
      CpuDevice device(settings_for("clang", folder.path()), format);
      const Binary binary = build(device, source);
      CHECK(binary.from_cache == cached);
      CHECK(apply(device, binary, {2})[0] == 6);
    }
  }
}

TEST_CASE("a cached library is loaded from the same file each time, unless that is damaged") {
  const tests::TemporaryFolder folder;
  const auto loaded_file = [&] {
    CpuDevice device(settings_for("clang", folder.path()), KernelFormat::library);
    const Binary binary = build(device, kernel("*x *= 5;"));
    CHECK(apply(device, binary, {2})[0] == 10);
    Dl_info origin{};
    REQUIRE(::dladdr(binary.entries[0], &origin) != 0);
    struct stat status {};
    REQUIRE(::stat(origin.dli_fname, &status) == 0);
    return std::pair(std::string(origin.dli_fname), status.st_ino);
  };
  const auto first = loaded_file();
  CHECK(loaded_file() == first);
  tests::write_file(first.first, "damaged");
  CHECK(loaded_file().first == first.first);
}

TEST_CASE("a library that lacks a function or does not load is an error") {
  CpuDevice device(settings_for("clang"), KernelFormat::library);
  check_throws<Error>([&] { build(device, {kernel("").text, {"other"}}); }, {"no function \"other\""});
  check_throws<Error>([&] { build(device, kernel("nowhere();", "void nowhere(void);")); }, {"nowhere"});
  check_throws<Error>([] { LoadedLibrary("not a library", DiskCache("")); }, {"kernel loader"});
  CHECK(apply(device, build(device, kernel("*x += 1;")), {1})[0] == 2);
}

#include <doctest/doctest.h>

#include <csignal>
#include <filesystem>
#include <string>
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

namespace {

bool can_build_and_run(CpuDevice& device) { return apply(device, build(device, kernel("*x += 1;")), {1})[0] == 2; }

}  // namespace

TEST_CASE("every compiler enables the instructions that the target promises") {
  const std::string features = R"(
#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define HAS_FMA 1
#else
#define HAS_FMA 0
#endif)";
  for (const std::string& compiler : tests::every_compiler()) {
    CAPTURE(compiler);
    CpuDevice device(settings_for(compiler));
    const auto found =
        apply(device, build(device, kernel("x[task] = task ? HAS_FMA : VECTOR_BYTES;", features)), {0, 0});
    CHECK(static_cast<int>(found[0]) == device.target().vector_bytes);
    CHECK((found[1] == 1) == device.target().has_fma);
  }
}

TEST_CASE("only Clang fuses a multiply and an add, and only within one expression") {
  // The square is 1 + 2^-11 + 2^-24, and rounding it to a float loses the last term.
  const std::vector<float> operands = {1 + 0x1p-12F, -(1 + 0x1p-11F)};
  const Source together = kernel("if (task == 0) x[0] = x[0] * x[0] + x[1];");
  const Source apart = kernel("if (task == 0) { float square = x[0] * x[0]; x[0] = square + x[1]; }");
  for (const std::string& compiler : tests::every_compiler()) {
    CAPTURE(compiler);
    CpuDevice device(settings_for(compiler));
    const bool fuses = compiler != "gcc" && device.target().has_fma;
    CHECK(apply(device, build(device, together), operands)[0] == (fuses ? 0x1p-24F : 0));
    CHECK(apply(device, build(device, apart), operands)[0] == 0);
  }
}

TEST_CASE("a failed build carries the log and the source, and the device goes on") {
  const std::vector<Source> sources = {kernel("*x = 1;"), kernel("*x = mystery + 1;")};
  for (const std::string& compiler : tests::every_compiler()) {
    CAPTURE(compiler);
    CpuDevice device(settings_for(compiler));
    check_throws<Error>([&] { device.compile(sources); }, {"kernel.c:4", "undeclared", sources[1].text});
    CHECK(can_build_and_run(device));
  }
}

TEST_CASE("with no compiler, the error says what to install") {
  const tests::ScopedVariable path("PATH", "");
  Settings settings = settings_for("");
  settings.clang_module = "/no/such/module.so";
  CpuDevice device(settings);
  check_throws<Error>([&] { can_build_and_run(device); }, {"apt install clang", "libclang-cpp-dev", "/no/such/module"});
}

TEST_CASE("a named compiler that is missing or fails is reported, not replaced") {
  CpuDevice missing(settings_for("no-such-compiler"));
  check_throws<Error>([&] { can_build_and_run(missing); }, {"TINYGRAD_CC", "no-such-compiler"});
  CpuDevice failing(settings_for("false"));
  check_throws<Error>([&] { can_build_and_run(failing); }, {"false", "exited with status 1"});
}

TEST_CASE("a module that does not load gives way to a compiler on PATH, whose kernels are cached") {
  const tests::TemporaryFolder folder;
  Settings settings = settings_for("", folder / "cache");
  settings.clang_module = folder / "module.so";
  tests::write_file(settings.clang_module, "not a library");
  CpuDevice first(settings);
  CHECK(can_build_and_run(first));
  CpuDevice second(settings);
  CHECK(build(second, kernel("*x += 1;")).from_cache);
}

TEST_CASE("paths reach the compiler as they are, and no file is left behind") {
  const tests::TemporaryFolder folder;
  const std::string compiler = folder / "my 'cc'; $HOME";
  const std::string temporary = folder / "some \"files\" *";
  std::filesystem::create_symlink(find_program("clang"), compiler);
  std::filesystem::create_directory(temporary);
  const tests::ScopedVariable variable("TMPDIR", temporary);
  CpuDevice device(settings_for(compiler));
  CHECK(can_build_and_run(device));
  CHECK(std::filesystem::is_empty(temporary));
}

TEST_CASE("a program that ignores SIGCHLD can still run a compiler") {
  CpuDevice device(settings_for("clang"));
  const auto previous = std::signal(SIGCHLD, SIG_IGN);
  CHECK(can_build_and_run(device));
  std::signal(SIGCHLD, previous);
}

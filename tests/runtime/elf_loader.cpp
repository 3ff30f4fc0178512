#include <doctest/doctest.h>

#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

#include "runtime/kernels.hpp"
#include "support/messages.hpp"

using namespace tinygrad::detail;
using tests::check_throws;
using tests::kernel;
using tinygrad::Error;

namespace {

void check_with_every_compiler(const Source& source, const std::vector<float>& in, const std::vector<float>& out) {
  for (const std::string& compiler : tests::every_compiler()) {
    CAPTURE(compiler);
    CpuDevice device(tests::settings_for(compiler));
    CHECK(tests::apply(device, tests::build(device, source), in) == out);
  }
}

/// Relocates an instruction at the start of a page, to refer to `distance` bytes further on.
std::uint32_t relocated(std::uint32_t type, std::uint32_t instruction, i64 distance) {
  const MappedPages page(sizeof instruction);
  std::memcpy(page.data(), &instruction, sizeof instruction);
  apply_relocation(type, page.data(), reinterpret_cast<i64>(page.data()) + distance);
  std::memcpy(&instruction, page.data(), sizeof instruction);
  return instruction;
}

}  // namespace

TEST_CASE("kernels read constant, zero-filled and writable data") {
  const std::string data = R"(
    typedef float Vector __attribute__((vector_size(16)));
    static const float primes[] = {2, 3, 5, 7};
    static const float zeros[4096] __attribute__((aligned(64)));
    static const float* const tables[] = {primes, zeros + 4000, primes + 1};
    float marks[3];)";
  const std::string body = R"(
    Vector scaled = (Vector){1.5f, 2.5f, 3.5f, 4.5f} * x[task];
    marks[task] += scaled[task];
    x[task] = marks[task] + tables[task][task];)";
  check_with_every_compiler(kernel(body, data), {2, 2, 2}, {3 + 2, 5 + 0, 7 + 7});
}

TEST_CASE("kernels call libm, libc and the compiler's support library") {
  const std::string body = R"(
    const long count = (long)x[task];
    __builtin_memset(scratch, 3, count);
    const unsigned __int128 wide = (unsigned __int128)count << 64;
    const long seven = (long)(wide / (wide / 7));
    x[task] = __builtin_sinf(x[task] - 100) + __builtin_pow(x[task], 1.5) + ((char*)scratch)[count - 1] + seven;)";
  check_with_every_compiler(kernel(body), {100}, {0 + 1000 + 3 + 7});
}

TEST_CASE("kernels take the address of a library function, and call their own") {
  const std::string functions = R"(
    float exp2f(float);
    __attribute__((noinline)) float twice(float (*volatile f)(float), float x) { return f(f(x)); })";
  check_with_every_compiler(kernel("x[task] = twice(exp2f, x[task]);", functions), {1, 2}, {4, 16});
}

TEST_CASE("a symbol that is not there is named") {
  CpuDevice device(tests::settings_for(""));
  check_throws<Error>([&] { tests::build(device, kernel("no_such_routine();", "void no_such_routine(void);")); },
                      {"no_such_routine"});
  check_throws<Error>([&] { tests::build(device, {kernel("").text, {"no_such_entry"}}); }, {"no_such_entry"});
}

TEST_CASE("what is not a whole object is refused") {
  const std::string object = SpawnedCompiler(find_program("gcc")).compile(kernel("*x = 1.5f;").text, "-O2").object;
  const auto load = [](std::string_view bytes) { return LoadedObject(ElfFile(bytes)); };
  CHECK_NOTHROW(load(object));
  for (std::size_t size = 0; size < object.size(); size += 37) CHECK_THROWS_AS(load(object.substr(0, size)), Error);
  CHECK_THROWS_AS(load(std::string(1000, 'x')), Error);
  CHECK_THROWS_AS(load(file_contents("/proc/self/exe")), Error);
}

TEST_CASE("AArch64 relocations give the encodings of the architecture manual") {
  CHECK(relocated(R_AARCH64_CALL26, 0x94000000, 0x100) == 0x94000040);                // bl .+0x100
  CHECK(relocated(R_AARCH64_JUMP26, 0x14000000, -4) == 0x17ffffff);                   // b .-4
  CHECK(relocated(R_AARCH64_ADR_PREL_PG_HI21, 0x90000000, 0x5010) == 0xb0000020);     // adrp x0, .+0x5000
  CHECK(relocated(R_AARCH64_ADD_ABS_LO12_NC, 0x91000000, 0x5010) == 0x91004000);      // add x0, x0, #16
  CHECK(relocated(R_AARCH64_LD64_GOT_LO12_NC, 0xf9400000, 0x5010) == 0xf9400800);     // ldr x0, [x0, #16]
  CHECK(relocated(R_AARCH64_LDST128_ABS_LO12_NC, 0x3dc00000, 0x5010) == 0x3dc00400);  // ldr q0, [x0, #16]
}

TEST_CASE("a relocation that is out of range or unknown is an error") {
  CHECK_THROWS_AS(relocated(R_AARCH64_CALL26, 0, i64{1} << 27), Error);
  CHECK_THROWS_AS(relocated(R_X86_64_PC32, 0, i64{1} << 31), Error);
  CHECK_THROWS_AS(relocated(R_X86_64_TPOFF32, 0, 0), Error);
}

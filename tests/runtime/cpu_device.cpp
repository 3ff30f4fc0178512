#include <doctest/doctest.h>

#include <atomic>
#include <cstdint>
#include <cstring>
#include <string>
#include <thread>
#include <vector>

#include "runtime/kernels.hpp"
#include "support/messages.hpp"

using namespace tinygrad::detail;
using tests::apply;
using tests::build;
using tests::kernel;
using tests::settings_for;

TEST_CASE("blocks of any size are aligned and writable to their end") {
  CpuDevice device(settings_for(""));
  const std::size_t sizes[] = {0, 1, 100, huge_page_bytes - 1, huge_page_bytes, 3 * huge_page_bytes + 5};
  for (const std::size_t bytes : sizes) {
    void* const block = device.allocate(bytes);
    REQUIRE(block != nullptr);
    CHECK(reinterpret_cast<std::uintptr_t>(block) % 64 == 0);
    std::memset(block, 1, bytes);
    device.release(block, bytes);
  }
}

TEST_CASE("a block for which there is no room is null") {
  CpuDevice device(settings_for(""));
  CHECK(device.allocate(std::size_t{1} << 60) == nullptr);
  CHECK(device.allocate(SIZE_MAX) == nullptr);
}

TEST_CASE("copies respect offsets") {
  CpuDevice device(settings_for(""));
  void* const block = device.allocate(16);
  std::string text = "....";
  device.upload({block, 2}, "abcdef", 6);
  device.copy({block, 10}, {block, 3}, 5);
  device.download(text.data(), {block, 11}, 3);
  device.copy({}, {}, 0);
  CHECK(text == "cde.");
  device.release(block, 16);
}

TEST_CASE("the setting decides the number of threads") {
  Settings settings = settings_for("");
  CHECK(CpuDevice(settings).threads() == usable_cpus());
  settings.threads = 7;
  CHECK(CpuDevice(settings).threads() == 7);
}

TEST_CASE("a launch passes up to 64 addresses") {
  CpuDevice device(settings_for(""));
  const Entry entry = build(device, kernel("*x = *(float*)arguments[63];")).entries[0];
  float values[] = {0, 5};
  std::vector<Address> arguments(64, {values});
  arguments.back().offset = sizeof(float);
  device.launch({entry, arguments});
  CHECK(values[0] == 5);

  arguments.emplace_back();
  tests::check_throws<tinygrad::Error>([&] { device.launch({entry, arguments}); }, {"at most 64", "got 65"});
}

TEST_CASE("binaries and their entries come back in the order asked for") {
  CpuDevice device(settings_for(""));
  std::vector<Source> sources;
  for (int number = 0; number < 6; ++number) {
    sources.push_back(kernel(text_of("*x = ", number, ';'), "void negate(void* const* a) { *(float*)a[0] *= -1; }"));
    sources.back().entries.emplace_back("negate");
  }
  const std::vector<Binary> binaries = device.compile(sources);
  REQUIRE(binaries.size() == 6);
  for (std::size_t number = 0; number < 6; ++number) {
    CHECK(apply(device, binaries[number], {9})[0] == static_cast<float>(number));
    CHECK(apply(device, {{binaries[number].entries[1]}}, {9})[0] == -9);
  }
}

TEST_CASE("several threads compile and launch on one device") {
  CpuDevice device(settings_for(""));
  std::atomic<int> right = 0;
  std::vector<std::thread> threads(4);
  for (std::size_t number = 0; number < threads.size(); ++number) {
    threads[number] = std::thread([&, number] {
      const Binary binary = build(device, kernel(text_of("x[task] = ", number, ';')));
      right += apply(device, binary, std::vector<float>(100)) == std::vector(100, static_cast<float>(number)) ? 1 : 0;
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(right == 4);
}

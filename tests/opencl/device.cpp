// The OpenCL backend on the machine's first device.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <thread>

#include "opencl/kernels.hpp"
#include "support/messages.hpp"
#include "support/sandbox.hpp"

namespace tests {
namespace {

using tinygrad::Error;
using Values = std::vector<float>;

OpenClDevice& shared_device() {
  static OpenClDevice device(0, tinygrad::detail::settings_from_environment());
  return device;
}

Entry increment() {
  static const Entry entry = build(shared_device(), kernel("y[i] = x[i] + 1;"));
  return entry;
}

Values counting(std::size_t count, float first = 0) {
  Values values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

void check_still_works() { CHECK(apply(shared_device(), increment(), counting(64)) == counting(64, 1)); }

TEST_CASE("a device has the limits of a GPU, and one past the last is an error") {
  const tinygrad::detail::Target& target = shared_device().target();
  CHECK(shared_device().name() == "CL");
  CHECK(target.language == tinygrad::detail::Language::opencl);
  CHECK(target.max_threads <= 256);
  CHECK(target.shared_bytes <= 32 << 10);
  const auto count = static_cast<int>(OpenClDevice::list({}).size());
  check_throws<Error>([&] { OpenClDevice(count, {}); }, {"CL:" + std::to_string(count), "no such device"});
}

TEST_CASE("copies honour offsets, may overlap, and may be empty") {
  OpenClDevice& device = shared_device();
  const Floats first(device, counting(6));
  const Floats second(device, Values(6));
  device.copy(second.at(1), first.at(3), 2 * sizeof(float));
  const float nine = 9;
  device.upload(second.at(5), &nine, sizeof nine);
  device.copy(first.at(1), first.at(0), 4 * sizeof(float));
  device.copy({}, {}, 0);
  device.upload({}, nullptr, 0);
  device.download(nullptr, {}, 0);
  CHECK(second.read() == Values{0, 3, 4, 0, 0, 9});
  CHECK(first.read() == Values{0, 0, 1, 2, 3, 5});
  CHECK(Floats(device, {}).read().empty());
}

TEST_CASE("host memory is free when an upload returns, and uploads keep their place in the queue") {
  OpenClDevice& device = shared_device();
  const Floats x(device, Values(64));
  const Floats y(device, Values(100 * 64));
  for (std::size_t row = 0; row < 100; ++row) {
    Values values = counting(64, static_cast<float>(row * 64));
    device.upload(x.at(0), values.data(), 64 * sizeof(float));
    std::fill(values.begin(), values.end(), -1.0F);
    launch(device, increment(), x.at(0), y.at(row * 64));
  }
  CHECK(y.read() == counting(100 * 64, 1));
}

TEST_CASE("an upload too large to be staged arrives" * doctest::test_suite("large")) {
  std::string bytes(65 << 20, 'a');
  bytes.back() = 'z';
  const Address buffer{shared_device().allocate(bytes.size())};
  shared_device().upload(buffer, bytes.data(), bytes.size());
  bytes.back() = '?';
  shared_device().download(bytes.data(), {buffer.memory, bytes.size() - 1}, 1);
  CHECK(bytes.front() == 'z');
  shared_device().release(buffer.memory, bytes.size());
}

TEST_CASE("a launch may have more than 65535 groups" * doctest::test_suite("large")) {
  const Floats y(shared_device(), Values(70'000));
  const Entry number_groups = build(shared_device(), kernel("if (i % 64 == 0) y[i / 64] = i / 64;"));
  launch(shared_device(), number_groups, {}, y.at(0), 70'000);
  CHECK(y.read() == counting(70'000));
}

TEST_CASE("a buffer may be released while a launch needs it") {
  const Floats y(shared_device(), Values(64));
  launch(shared_device(), increment(), Floats(shared_device(), counting(68)).at(4), y.at(0));
  CHECK(y.read() == counting(64, 5));
}

TEST_CASE("sources build together, and their entries may share a name") {
  const Source sources[] = {reversal("barrier(CLK_LOCAL_MEM_FENCE);"), kernel("y[i] = x[i] * x[i] - 1;")};
  const auto binaries = shared_device().compile(sources);
  Values reversed = counting(64);
  std::reverse(reversed.begin(), reversed.end());
  CHECK(apply(shared_device(), binaries[0].entries[0], counting(64)) == reversed);
  // Fused, the result would keep the last term of 1 + 2^-12 + 2^-26.
  const Values squares = apply(shared_device(), binaries[1].entries[0], Values(64, 1 + 0x1p-13F));
  CHECK(squares == Values(64, 0x1p-12F));
}

TEST_CASE("threads launch one kernel on their own arguments") {
  const Entry entry = increment();
  std::vector<Values> results(4);
  std::vector<std::thread> threads;
  threads.reserve(results.size());
  for (std::size_t index = 0; index < results.size(); ++index) {
    threads.emplace_back([&, index] {
      const Floats x(shared_device(), Values(64, static_cast<float>(1000 * index)));
      for (int step = 0; step < 200; ++step) launch(shared_device(), entry, x.at(0), x.at(0));
      results[index] = x.read();
    });
  }
  for (std::size_t index = 0; index < results.size(); ++index) {
    threads[index].join();
    CHECK(results[index] == Values(64, static_cast<float>(1000 * index + 200)));
  }
}

TEST_CASE("a failed build carries the log and the source") {
  check_throws<Error>([] { build(shared_device(), kernel("y[i] = nonsense;")); },
                      {"CL: failed to compile", "undeclared identifier", "y[i] = nonsense;"});
  check_throws<Error>(
      [] {
        build(shared_device(), {kernel("y[i] = x[i] + 1;").text, {"absent"}});
      },
      {"absent", "CL_INVALID_KERNEL_NAME"});
  check_still_works();
}

TEST_CASE("a wrong launch or copy is an error") {
  OpenClDevice& device = shared_device();
  const Floats x(device, Values(64));
  const Address both[] = {x.at(0), x.at(0)};
  launch(device, increment(), x.at(0), x.at(0));
  check_throws<Error>(
      [&] {
        device.launch({.entry = increment(), .arguments = {both, 1}, .threads = 64});
      },
      {"a launch", "CL_INVALID_KERNEL_ARGS"});
  check_throws<Error>([&] { device.launch({.entry = increment(), .arguments = both, .threads = 32}); },
                      {"CL_INVALID_WORK_GROUP_SIZE"});
  check_throws<Error>([&] { device.upload(x.at(64), "past", 4); }, {"an upload", "CL_INVALID_VALUE"});
  check_still_works();
}

TEST_CASE("memory runs out with a null, and comes back" * doctest::test_suite("large")) {
  OpenClDevice& device = shared_device();
  CHECK(device.allocate(std::size_t{1} << 50) == nullptr);
  constexpr std::size_t block = 128 << 20;  // the least that a device must allow at once
  std::vector<void*> blocks;
  while (void* memory = device.allocate(block)) blocks.push_back(memory);
  REQUIRE(!blocks.empty());
  device.release(blocks.back(), block);
  device.wait();
  blocks.back() = device.allocate(block);
  CHECK(blocks.back() != nullptr);
  for (void* memory : blocks) device.release(memory, block);
  check_still_works();
}

TEST_CASE("binaries and notes outlast a device" * doctest::test_suite("cache")) {
  const TemporaryFolder folder;
  const Source source = kernel("y[i] = x[i] + 1;");
  const auto builds_from_cache = [&] {
    OpenClDevice device(0, {.cache = folder.path()});
    const tinygrad::detail::Binary binary = device.compile({&source, 1})[0];
    CHECK(apply(device, binary.entries[0], counting(64)) == counting(64, 1));
    return binary.from_cache;
  };
  CHECK_FALSE(builds_from_cache());
  CHECK(builds_from_cache());
  write_file(folder.files().at(0), "damaged");
  CHECK_FALSE(builds_from_cache());

  OpenClDevice(0, {.cache = folder.path()}).remember("key", "note");
  CHECK(OpenClDevice(0, {.cache = folder.path()}).recall("key") == "note");
}

#ifndef TINYGRAD_OPENCL
TEST_CASE("a missing module is an error that names the setting") {
  check_throws<Error>([] { OpenClDevice::list({.opencl_module = "/nowhere/module.so"}); },
                      {"TINYGRAD_OPENCL_MODULE", "/nowhere/module.so"});
  check_still_works();
}
#endif

}  // namespace
}  // namespace tests

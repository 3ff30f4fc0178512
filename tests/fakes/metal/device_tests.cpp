// MetalDevice against the fake.
#include <algorithm>
#include <thread>

#include "fixture.hpp"
#include "support/messages.hpp"
#include "support/sandbox.hpp"

using namespace tests;
using tinygrad::Error;

namespace {

struct Gpu : Fake {
  MetalDevice device{0, fake_settings()};
  Entry add = build_add(device);
  DeviceArray<float> sum{device, {0}};
  DeviceArray<float> one{device, {1}};

  void add_one() { launch(device, add, sum.at(), one.at()); }

  void check_usable() {
    sum.write({41});
    add_one();
    CHECK(sum.read()[0] == 42);
  }
};

}  // namespace

TEST_CASE("a missing library is named") {
  check_throws<Error>([] { MetalDevice(0, {}); }, {"METAL", "only macOS has", "Metal.framework"});
  check_throws<Error>([] { MetalDevice::list({.metal_library = "/no/such.so"}); }, {"TINYGRAD_METAL_LIBRARY", "such"});
  check_throws<Error>([] { MetalDevice(0, {.metal_library = "libm.so.6"}); }, {"has no objc_getClass"});
}

TEST_CASE_FIXTURE(Fake, "the default GPU comes first, and only Apple's have warps and matrix units") {
  CHECK(standard_vector(MetalDevice::list(fake_settings())) ==
        std::vector<std::string>{"Apple GPU fake, 4096 MiB", "Mac2 GPU fake, 4096 MiB"});
  const MetalDevice apple(0, fake_settings());
  const MetalDevice other(1, fake_settings());
  CHECK(apple.name() == "METAL");
  CHECK(other.name() == "METAL:1");
  for (const MetalDevice* device : {&apple, &other}) {
    const Target& target = device->target();
    CHECK(target.language == Language::metal);
    CHECK(!target.has_double);
    CHECK(target.max_buffers == 31);
    CHECK(target.max_threads == 1024);
    CHECK(target.shared_bytes == 32768);
    CHECK(target.warp == (device == &apple ? 32 : 0));
    CHECK(target.matrix_units == (device == &apple ? MatrixUnits::simdgroup : MatrixUnits::none));
  }
  for (const int index : {-1, 2}) check_throws<Error>([&] { MetalDevice(index, fake_settings()); }, {"has 2"});
  CHECK(metal::estimated_cores("Apple M2") < metal::estimated_cores("Apple M2 Max"));
}

TEST_CASE_FIXTURE(Gpu, "copies work at any offset and size, overlapping or not") {
  std::vector<char> expected(64);
  for (std::size_t index = 0; index < expected.size(); ++index) expected[index] = static_cast<char>(index);
  const DeviceArray<char> bytes(device, expected);
  constexpr std::size_t copies[][3] = {{32, 0, 16}, {1, 40, 8}, {48, 32, 7}, {0, 48, 4}, {4, 0, 32}, {64, 0, 0}};
  for (const auto& [to, from, count] : copies) {
    device.copy(bytes.at(to), bytes.at(from), count);
    std::memmove(expected.data() + to, expected.data() + from, count);
  }
  device.copy(bytes.at(20), bytes.at(60), 4);
  device.upload(bytes.at(61), "abc", 3);
  std::memmove(&expected[20], &expected[60], 4);
  std::copy_n("abc", 3, &expected[61]);
  CHECK(bytes.read() == expected);
  check_throws<Error>([&] { device.upload(bytes.at(62), "abc", 3); }, {"outside a block of 64"});
  check_throws<Error>([&] { device.copy(bytes.at(), bytes.at(68), 4); }, {"outside a block of 64"});
}

TEST_CASE_FIXTURE(Gpu, "an upload between launches takes its turn, without a wait") {
  SUBCASE("on a GPU that lags") {}
  SUBCASE("on one that keeps up") { controls.runs_at_commit = true; }
  for (int step = 1; step <= 300; ++step) {
    one.write({static_cast<float>(step)});
    add_one();
  }
  CHECK(controls.waits == 0);
  CHECK(sum.read()[0] == 300 * 301 / 2);
}

TEST_CASE_FIXTURE(Gpu, "uploads of any size leave queued work its input") {
  for (const std::size_t count : {std::size_t{40'000}, std::size_t{100'000}, std::size_t{2'200'000}}) {
    DeviceArray<float> input(device, Floats(count, 1));
    sum.write({0});
    for (const float value : {2.F, 4.F, 8.F}) {
      launch(device, add, sum.at(), input.at(count - 4));
      input.write(Floats(count, value));
    }
    CHECK(sum.read()[0] == 7);
  }
}

TEST_CASE_FIXTURE(Gpu, "memory that no work uses is read and written at once") {
  add_one();
  const DeviceArray<float> idle(device, {5});
  CHECK(idle.read()[0] == 5);
  CHECK(controls.commits == 0);
}

TEST_CASE_FIXTURE(Gpu, "launches are batched, and a long run of them holds a bounded number of objects") {
  for (int step = 0; step < 4001; ++step) add_one();
  CHECK(controls.commits == 100);
  device.wait();
  CHECK(controls.commits == 101);
  CHECK(controls.references < 20);
  device.wait();
  CHECK(controls.commits == 101);
  CHECK(sum.read()[0] == 4001);
}

TEST_CASE_FIXTURE(Gpu, "a block may be released, and a device destroyed, under queued work") {
  launch(device, add, sum.at(), DeviceArray<float>(device, {3}).at());
  CHECK(sum.read()[0] == 3);
  add_one();
}

TEST_CASE_FIXTURE(Gpu, "a launch may have many groups, none, an empty argument, or 31 arguments") {
  const DeviceArray<float> x(device, Floats(70'000, 1));
  launch(device, add, x.at(), x.at(), 70'000);
  launch(device, add, x.at(), x.at(), 0);
  CHECK(x.read() == Floats(70'000, 2));

  std::vector<Address> arguments(31, one.at(1));
  arguments[0] = sum.at();
  arguments[1] = one.at();
  device.launch({add, arguments});
  CHECK(sum.read()[0] == 1);
  arguments.push_back(one.at());
  check_throws<Error>([&] { device.launch({add, arguments}); }, {"at most 31 arguments, got 32"});
  check_throws<Error>([&] { launch(device, add, x.at(), x.at(), i64{1} << 32); }, {"at most 4294967295 groups"});
}

TEST_CASE_FIXTURE(Gpu, "a group larger than the pipeline allows is an error") {
  check_throws<Error>([&] { launch(device, add, sum.at(), one.at(), 1, 65); }, {"test allows 1 to 64", "got 65"});
  controls.pipeline_threads = 32;
  const Entry hungry = build_add(device);
  check_throws<Error>([&] { launch(device, hungry, sum.at(), one.at(), 1, 64); }, {"1 to 32"});
  check_usable();
}

TEST_CASE_FIXTURE(Gpu, "sources build together, each with its own entries") {
  const std::string two = preamble + kernel_text("test", "x[0] = 5;") + kernel_text("twice", "x[0] *= 2;");
  const std::vector<Source> sources = {{two, {"twice", "test"}},
                                       {preamble + kernel_text("test", "x[group.x] += y[group.x];"), {"test"}}};
  const std::vector<Binary> binaries = device.compile(sources);
  for (const Entry entry : {binaries[0].entries[1], binaries[1].entries[0], binaries[0].entries[0]}) {
    launch(device, entry, sum.at(), one.at());
  }
  CHECK(sum.read()[0] == 12);
  check_throws<Error>([&] { build(device, {two, {"thrice"}}); }, {"no kernel \"thrice\""});
}

TEST_CASE_FIXTURE(Gpu, "fast math is turned off before macOS 15 too") {
  controls.has_math_modes = false;
  add = build_add(device);
  check_usable();
}

TEST_CASE_FIXTURE(Gpu, "a failed compile carries the log and the source") {
  check_throws<Error>([&] { build_kernel(device, "x[0] = mystery;"); }, {"METAL: failed", "error", "x[0] = mystery;"});
  check_usable();
}

TEST_CASE_FIXTURE(Fake, "there is no room beyond the longest buffer or the working set") {
  controls.memory_bytes = 4096;
  MetalDevice device(0, fake_settings());
  CHECK(device.allocate(2049) == nullptr);
  CHECK(device.allocate(SIZE_MAX) == nullptr);
  const Entry add = build_add(device);
  DeviceArray<float> first(device, Floats(512, 1));
  {
    const DeviceArray<float> second(device, Floats(512, 2));
    controls.memory_bytes *= 2;  // Metal itself would go on, and page
    CHECK(device.allocate(1) == nullptr);
    controls.memory_bytes /= 2;
    launch(device, add, first.at(), second.at());
  }
  const DeviceArray<float> third(device, Floats(512, 4));  // fits once the launch lets go of `second`
  CHECK(first.read()[0] == 3);
}

TEST_CASE_FIXTURE(Gpu, "with no room for staging, an upload waits") {
  controls.memory_bytes = 1 << 20;
  const DeviceArray<float> first(device, Floats(120'000));
  const DeviceArray<float> second(device, Floats(120'000));
  add_one();
  one.write({10});
  CHECK(controls.waits == 1);
  add_one();
  CHECK(sum.read()[0] == 11);
}

TEST_CASE_FIXTURE(Gpu, "a failed command buffer is reported once, by the next wait or download") {
  SUBCASE("if it ends at that wait") {}
  SUBCASE("if it ended long before") { controls.runs_at_commit = true; }
  controls.times_out_once = true;
  for (int step = 0; step < 100; ++step) add_one();
  check_throws<Error>([&] { device.wait(); }, {"METAL: a command buffer failed", "Timeout"});
  check_usable();
  controls.times_out_once = true;
  add_one();
  check_throws<Error>([&] { CHECK(sum.read().empty()); }, {"Timeout"});
  check_usable();
}

TEST_CASE_FIXTURE(Gpu, "time covers the given launches, and no earlier ones") {
  const DeviceArray<float> x(device, Floats(100'000, 1));
  const Address arguments[] = {x.at(), x.at()};
  const Launch small[] = {{add, arguments, 1}};
  std::vector<Launch> many(41, small[0]);
  many[0].tasks = 100'000;
  const double slow = device.time(many);
  double quick = slow;
  for (int attempt = 0; attempt < 3; ++attempt) {
    device.launch(many[0]);
    quick = std::min(quick, device.time(small));
  }
  CHECK(quick > 0);
  CHECK(quick * 20 < slow);
  CHECK(device.time({}) == 0);
  CHECK(x.read()[1] == 16);
}

TEST_CASE_FIXTURE(Gpu, "threads share a device") {
  Floats totals(4);
  std::vector<std::thread> threads;
  threads.reserve(totals.size());
  for (float& total : totals) {
    threads.emplace_back([&] {
      const Entry own = build_add(device);
      const DeviceArray<float> x(device, {0});
      for (int step = 1; step <= 200; ++step) {
        launch(device, own, x.at(), DeviceArray<float>(device, {static_cast<float>(step)}).at());
        add_one();
        if (step % 50 == 0) total = x.read()[0];
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(totals == Floats(4, 20100));
  CHECK(sum.read()[0] == 800);
}

TEST_CASE_FIXTURE(Fake, "notes outlast a device, and are kept apart for each model") {
  const TemporaryFolder folder;
  Settings settings = fake_settings();
  settings.cache = folder.path();
  MetalDevice(0, settings).remember("key", "note");
  CHECK(MetalDevice(0, settings).recall("key") == "note");
  CHECK(MetalDevice(1, settings).recall("key").empty());
}

// CudaDevice against the fake.
#include <cstring>
#include <thread>

#include "fixture.hpp"

using namespace tests;

namespace {

const std::string add_one = "out[i] = in[i] + 1;";

/// `steps[n]` adds one to each of 32 values, from `chain[n]` into `chain[n + 1]`.
struct Chain {
  std::vector<std::vector<Address>> arguments;
  std::vector<Launch> steps;

  Chain(Entry entry, const std::vector<Address>& chain) : arguments(chain.size() - 1) {
    for (std::size_t step = 0; step < arguments.size(); ++step) {
      arguments[step] = {chain[step + 1], chain[step]};
      steps.push_back({entry, arguments[step], 1, 0, 32});
    }
  }
};

}  // namespace

TEST_CASE("devices are listed, named and described") {
  const Vector<std::string> descriptions = CudaDevice::list(fake_settings());
  REQUIRE(descriptions.size() == 2);
  check_mentions(descriptions[1], {"fake 1", "sm_90", "4 multiprocessors"});
  Gpu first;
  Gpu second(fake_settings(), 1);
  CHECK(first.device.name() == "CUDA");
  CHECK(second.device.name() == "CUDA:1");
  const Target& target = first.device.target();
  CHECK(target.language == Language::cuda);
  CHECK(target.compute_units == 4);
  CHECK(target.shared_bytes == 227 << 10);
  CHECK(target.matrix_units == MatrixUnits::mma_sync);

  const Address on_first = first.put(ramp(8));
  const Address on_second = second.put(ramp(8, 5));
  CHECK(first.get(on_first, 8) == ramp(8));
  CHECK(second.get(on_second, 8) == ramp(8, 5));
  check_throws<Error>([&] { first.get(on_second, 8); }, {"another device"});
}

TEST_CASE("a missing driver, device or compiler is named") {
  Settings settings = fake_settings();
  check_throws<Error>([&] { CudaDevice(2, settings); }, {"CUDA:2", "no such device"});
  {
    const ScopedVariable none("TINYGRAD_FAKE_DEVICES", "0");
    check_throws<Error>([&] { CudaDevice::list(settings); }, {"CUDA_ERROR_NO_DEVICE"});
  }
  settings.nvrtc_library = "/nowhere/nvrtc.so";
  check_throws<Error>([&] { Gpu(settings).compile(add_one); }, {"TINYGRAD_NVRTC_LIBRARY", "/nowhere/nvrtc.so"});
  settings.cuda_library = "/nowhere/cuda.so";
  check_throws<Error>([&] { CudaDevice::list(settings); }, {"TINYGRAD_CUDA_LIBRARY", "/nowhere/cuda.so"});
  settings.cuda_library = "libm.so.6";
  check_throws<Error>([&] { CudaDevice(0, settings); }, {"libm.so.6 has no cu"});
}

TEST_CASE("NVRTC is chosen to suit the driver and the device") {
  const auto first_choice = [](int architecture, int driver) {
    return nvrtc_paths("", {.model = "", .architecture = architecture, .driver_version = driver})[0];
  };
  CHECK(first_choice(90, 13000) == "libnvrtc.so.13");
  CHECK(first_choice(90, 12040) == "libnvrtc.so.12");
  CHECK(first_choice(70, 13000) == "libnvrtc.so.12");
  for (const std::string& path : nvrtc_paths("", {.model = "", .architecture = 90, .driver_version = 12040}))
    CHECK(path.ends_with(".12"));

  SUBCASE("one that is newer than the driver is refused") {
    const CudaProperties old{.model = "", .architecture = 90, .driver_version = 12040};
    check_throws<Error>([&] { Nvrtc("CUDA", CUDA_FAKE_LIBRARY, old); }, {"NVRTC 13.0", "CUDA 12"});
  }
  SUBCASE("that of PyTorch's wheels is found") {
    const TemporaryFolder home;
    const ScopedVariable variable("HOME", home.path());
    const std::string wheel = home / ".local/lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12";
    create_parent_folders(wheel, 0700);
    write_file(wheel, "");
    CHECK(nvrtc_paths("", {.model = "", .architecture = 90, .driver_version = 12040}).contains(wheel));
  }
  SUBCASE("a device newer than NVRTC gets PTX") {
    const ScopedVariable newer("TINYGRAD_FAKE_SM", "120");
    CHECK(Gpu().run(add_one, ramp(32), 1, 32) == ramp(32, 1));
  }
  SUBCASE("one that is too old is refused") {
    const ScopedVariable older("TINYGRAD_FAKE_SM", "70");
    Gpu gpu;
    CHECK(gpu.device.target().matrix_units == MatrixUnits::none);
    check_throws<Error>([&] { gpu.compile(add_one); }, {"sm_70", "older"});
  }
}

TEST_CASE("copies keep their order, and uploads do not wait") {
  Gpu gpu;
  const Address a = gpu.empty(1000);
  const Address b = gpu.empty(1000);
  const Growth stream_waits("cuStreamSynchronize");
  const Growth event_waits("cuEventSynchronize");
  for (std::size_t index = 0; index < 1000; ++index) {
    const auto value = static_cast<float>(index);
    gpu.device.upload(a, &value, sizeof value);
    gpu.device.copy({b.memory, index * sizeof value}, a, sizeof value);
  }
  gpu.device.upload({}, nullptr, 0);
  gpu.device.download(nullptr, {}, 0);
  gpu.device.copy(a, {}, 0);
  CHECK(stream_waits() + event_waits() == 0);
  CHECK(gpu.get(b, 1000) == ramp(1000));
  CHECK(gpu.get({b.memory, 40}, 3) == ramp(3, 10));
}

TEST_CASE("an upload larger than the ring arrives whole") {
  constexpr std::size_t block = CudaStaging::block_bytes / sizeof(float);
  Floats values((CudaStaging::max_upload_blocks + 2) * block + 5);
  for (std::size_t index = 0; index < values.size(); index += 1021) values[index] = static_cast<float>(index);
  values.back() = -1;
  Gpu gpu;
  const Growth pinned("cuMemHostAlloc");
  const Address before = gpu.put(ramp(3));
  const Address large = gpu.put(values);
  const Address after = gpu.put(ramp(3, 7));
  CHECK(pinned() == CudaStaging::max_upload_blocks);
  CHECK(std::memcmp(gpu.get(large, values.size()).data(), values.data(), values.size() * sizeof(float)) == 0);
  CHECK(gpu.get(before, 3) == ramp(3));
  CHECK(gpu.get(after, 3) == ramp(3, 7));
}

TEST_CASE("the ring stays small while the device keeps up") {
  Gpu gpu;
  const Floats values(CudaStaging::block_bytes / sizeof(float));
  const Growth pinned("cuMemHostAlloc");
  for (int step = 0; step < 5; ++step) {
    gpu.put(values);
    gpu.device.wait();
  }
  CHECK(pinned() == 2);
}

TEST_CASE("exhausted memory gives null, and a block in use can be released") {
  const ScopedVariable small("TINYGRAD_FAKE_MEMORY", "1");
  constexpr std::size_t bytes = 600 << 10;
  Gpu gpu;
  CHECK(gpu.device.allocate(~std::size_t{0}) == nullptr);
  void* const block = gpu.device.allocate(bytes);
  REQUIRE(block != nullptr);
  CHECK(gpu.device.allocate(bytes) == nullptr);
  const Address kept = gpu.empty(8);
  gpu.device.upload({block}, ramp(8).data(), 32);
  gpu.device.copy(kept, {block}, 32);
  gpu.device.release(block, bytes);
  gpu.empty(bytes / sizeof(float));
  gpu.empty(0);
  CHECK(gpu.get(kept, 8) == ramp(8));
}

TEST_CASE("a failed compile carries the log and the source, and the device goes on") {
  Gpu gpu;
  const std::vector<Source> sources = {kernel_source(add_one), kernel_source("out[i] = undeclared; // marker")};
  check_throws<Error>([&] { gpu.device.compile(sources); }, {"NVRTC 13.0 failed", "error", "// marker", "typedef"});
  const Source misnamed = {sources[0].text, {"other"}};
  check_throws<Error>([&] { gpu.device.compile({&misnamed, 1}); }, {"other", "CUDA_ERROR_NOT_FOUND"});
  CHECK(gpu.run(add_one, ramp(64), 2, 32) == ramp(64, 1));
}

TEST_CASE("kernels and notes come back from the disk cache, without NVRTC") {
  const TemporaryFolder folder;
  Settings settings = fake_settings();
  settings.cache = folder / "cache";
  Source source = kernel_source(add_one);
  source.text += R"(extern "C" __global__ void negate(f32* data) { data[threadIdx.x] *= -1; })";
  source.entries = {"negate", "k"};

  {
    Gpu gpu(settings);
    CHECK_FALSE(gpu.device.compile({&source, 1}).at(0).from_cache);
    gpu.device.remember("key", "note");
  }
  const Growth nvrtc_starts("nvrtc starts");
  Gpu gpu(settings);
  const Binary binary = gpu.device.compile({&source, 1}).at(0);
  CHECK(binary.from_cache);
  CHECK(nvrtc_starts() == 0);
  CHECK(gpu.device.recall("key") == "note");
  CHECK(Gpu(settings, 1).device.recall("key").empty());

  const Address data = gpu.put({1, 2});
  const Address arguments[] = {data, data};
  gpu.device.launch({binary.entries[0], {&data, 1}, 1, 0, 2});
  gpu.device.launch({binary.entries[1], arguments, 1, 0, 2});
  CHECK(gpu.get(data, 2) == Floats{0, -1});
  gpu.compile(add_one);
  CHECK(nvrtc_starts() == 1);
}

TEST_CASE("launches reach the device's limits, and are refused beyond them") {
  Gpu gpu;
  CHECK(gpu.run(add_one, ramp(70000), 70000, 1) == ramp(70000, 1));
  const std::string far = "tile[58000 + t] = in[t]; __syncthreads(); out[t] = tile[58001 - t];";
  CHECK(gpu.run(far, {1, 2}, 1, 2, 227 << 10) == Floats{2, 1});
  check_throws<Error>([&] { gpu.run(far, {1}, 1, 2, (227 << 10) + 1); }, {"232448 bytes of shared memory", "232449"});
  check_throws<Error>([&] { gpu.run(add_one, {1}, 1, 1025); }, {"1024 threads", "1025"});

  const Address arguments[] = {gpu.put({1}), gpu.put({5})};
  const Entry entry = gpu.compile(add_one);
  check_throws<Error>([&] { gpu.device.launch({entry, arguments, (i64{1} << 32) + 1}); }, {"groups", "4294967297"});
  gpu.device.launch({entry, arguments, 0});
  CHECK(gpu.get(arguments[0], 1) == Floats{1});
}

TEST_CASE("a kernel's fault surfaces at the next wait or download") {
  Gpu gpu;
  const Address arguments[] = {gpu.empty(64), gpu.empty(64)};
  gpu.device.launch({gpu.compile(add_one), arguments, 1, 0, 65});
  const auto check_reported = [](const auto& action) { check_throws<Error>(action, {"kernel k", "no more work"}); };
  SUBCASE("wait") {
    check_reported([&] { gpu.device.wait(); });
  }
  SUBCASE("download") {
    check_reported([&] { gpu.get(arguments[0], 1); });
  }
  SUBCASE("after a release has met it") {
    gpu.device.release(gpu.device.allocate(4), 4);
    check_reported([&] { gpu.device.wait(); });
  }
}

TEST_CASE("time runs the launches after earlier work") {
  Gpu gpu;
  const Address data = gpu.put(ramp(32));
  const Chain chain(gpu.compile(add_one), {data, data, data});
  gpu.device.launch(chain.steps[0]);
  const double seconds = gpu.device.time(chain.steps);
  CHECK(seconds > 0);
  CHECK(seconds < 1);
  CHECK(gpu.get(data, 32) == ramp(32, 3));
}

TEST_CASE("implied and repeated edges are dropped") {
  CHECK(without_implied_edges({{}, {0, 0}, {0}, {0, 2, 1}, {0, 3}}) == Vector<Vector<int>>{{}, {0}, {0}, {2, 1}, {3}});
  Dependencies distant(2000);
  distant[1] = {0};
  distant[1998] = {1};
  distant[1999] = {0, 0, 1998};
  CHECK(without_implied_edges(distant)[1999] == Vector<int>{1998, 0});
}

TEST_CASE("a graph follows changing addresses, and reuses instances when they cycle") {
  Gpu gpu;
  const Entry entry = gpu.compile(add_one);
  const Address first = gpu.empty(32);
  const Address second = gpu.empty(32);
  const Address results = gpu.empty(32 * 6);
  const Address inputs = gpu.put(ramp(32 * 6));
  const auto sequence = gpu.device.make_sequence({{}, {0}, {0, 1}});
  const auto run_slots = [&](std::size_t count) {
    gpu.device.upload(results, Floats(32 * 6).data(), 128 * 6);
    for (std::size_t slot = 0; slot < count; ++slot) {
      sequence->launch(Chain(entry, {{inputs.memory, 128 * slot}, first, second, {results.memory, 128 * slot}}).steps);
    }
    CHECK(gpu.get(results, 32 * count) == ramp(32 * count, 3));
  };
  const Growth instances("cuGraphInstantiateWithFlags");
  const Growth updates("cuGraphExecKernelNodeSetParams_v2");
  run_slots(4);
  CHECK(updates() == 3 * 2);
  run_slots(4);
  CHECK(updates() == 3 * 2);
  run_slots(6);
  CHECK(updates() == 5 * 2);
  run_slots(6);
  CHECK(instances() == CudaGraph::max_instances);
}

TEST_CASE("a graph may hold empty launches, and be destroyed while it runs") {
  Gpu gpu;
  const Address data = gpu.put(ramp(32));
  const Address middle = gpu.empty(32);
  Chain chain(gpu.compile(add_one), {data, middle, middle, data});
  chain.steps[1].tasks = 0;
  gpu.device.make_sequence({{}, {0}, {1}})->launch(chain.steps);
  gpu.device.make_sequence({})->launch({});
  CHECK(gpu.get(data, 32) == ramp(32, 2));
}

TEST_CASE("threads share a device and a graph") {
  const Growth refused("refused");
  {
    Gpu gpu;
    const auto sequence = gpu.device.make_sequence({{}, {0}});
    std::vector<Floats> results(6);
    std::vector<std::thread> threads;
    for (std::size_t index = 0; index < results.size(); ++index) {
      threads.emplace_back([&, index] {
        const Address data = {gpu.device.allocate(128)};
        const Chain chain(gpu.compile(add_one), {data, data, data});
        results[index] = ramp(32, static_cast<float>(1000 * index));
        for (int step = 0; step < 50; ++step) {
          gpu.device.upload(data, results[index].data(), 128);
          sequence->launch(chain.steps);
          gpu.device.launch(chain.steps[0]);
          results[index] = gpu.get(data, 32);
        }
        gpu.device.release(data.memory, 128);
      });
    }
    for (std::thread& thread : threads) thread.join();
    for (std::size_t index = 0; index < results.size(); ++index) {
      CHECK(results[index] == ramp(32, static_cast<float>(1000 * index + 150)));
    }
  }
  CHECK(refused() == 0);
}

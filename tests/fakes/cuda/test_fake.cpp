// The fake itself: it computes what a GPU would, and each planted fault shows.
#include <algorithm>
#include <cmath>

#include "fixture.hpp"

using namespace tests;

namespace {

bool has_nan(const Floats& values) {
  return std::any_of(values.begin(), values.end(), [](float value) { return std::isnan(value); });
}

/// Runs one of several statements, so that they share a compile.
Floats run_case(Gpu& gpu, const std::vector<std::string>& cases, int chosen, int threads, std::size_t shared_bytes) {
  std::string body = "switch ((int)in[0]) {\n";
  for (std::size_t index = 0; index < cases.size(); ++index)
    body += text_of("case ", index, ": {", cases[index], "} break;\n");
  return gpu.run(body + "}", ramp(512, static_cast<float>(chosen)), 1, threads, shared_bytes);
}

}  // namespace

TEST_CASE("barriers and shuffles join the threads of a group") {
  const std::string sum_in_groups = R"(
    double sum = in[i];
    for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(0xffffffffu, sum, distance);
    if (t % 32 == 0) tile[t / 32] = sum;
    __syncthreads();
    out[i] = tile[0] + tile[1];)";
  Floats expected(64, 2016);
  expected.resize(128, 2016 + 64 * 64);
  CHECK(Gpu().run(sum_in_groups, ramp(128), 2, 64, 8) == expected);
}

TEST_CASE("fragment loads and matrix instructions multiply matrices") {
  // `in` holds A (16 x 16) and B (16 x 8, in rows of 16). `out` gets A B from half, from bfloat16, and from TF32.
  const std::string products = R"(
    const int group = t / 4, member = t % 4;
    u16* halves = (u16*)shared;
    f32x4 c[3] = {};
    for (int type = 0; type < 2; ++type) {
      __syncthreads();
      for (int at = t; at < 512; at += 32) halves[at] = type == 0 ? narrow_f16(in[at]) : narrow_bf16(in[at]);
      __syncthreads();
      const u32x4 a = load_fragments(halves + t % 16 * 16 + t / 16 * 8);
      const u32x4 b = load_fragments_transposed(halves + 256 + t % 16 * 16 + t / 16 * 8);
      c[type] = (type == 0 ? mma_f16 : mma_bf16)(a, {b.at[0], b.at[1]}, c[type]);
    }
    for (int k = member; k < 16; k += 8) {
      const f32x4 a = {in[group * 16 + k], in[group * 16 + 128 + k], in[group * 16 + k + 4], in[group * 16 + 132 + k]};
      c[2] = mma_f32(a, {in[256 + k * 16 + group], in[320 + k * 16 + group]}, c[2]);
    }
    for (int at = 0; at < 12; ++at) out[at / 2 * 64 + group * 8 + member * 2 + at % 2] = c[at / 4].at[at % 4];
    out[384] = widen_f16(narrow_f16(1 + 0x3p-11f));
    out[385 + t] = mma_f32({t == 0 ? 1 + 0x1p-11f : 0}, {1}, {}).at[0];)";
  Floats input(512);
  for (std::size_t index = 0; index < input.size(); ++index)
    input[index] = static_cast<float>(scramble(index) % 15) - 7;
  Floats expected(384);
  for (std::size_t index = 0; index < expected.size(); ++index) {
    for (std::size_t k = 0; k < 16; ++k)
      expected[index] += input[index % 128 / 8 * 16 + k] * input[256 + k * 16 + index % 8];
  }
  const Floats output = Gpu().run(products, input, 1, 32, 1024);
  CHECK(Floats(output.begin(), output.begin() + 384) == expected);
  CHECK(output[384] == 1 + 0x1p-9F);   // a tie goes to even
  CHECK(output[385] == 1 + 0x1p-10F);  // but away from zero in TF32
}

TEST_CASE("an asynchronous copy lands only when it is awaited") {
  const Floats output = Gpu().run(R"(
    tile[8] = 5;
    copy_async(tile, in, 16); commit_copies();
    copy_async(tile + 4, 0, 0); commit_copies();
    copy_async(tile + 8, in + 4, 16);
    out[0] = tile[1];
    await_copies<1>();
    out[1] = tile[1], out[2] = tile[4];
    await_copies<0>();
    out[3] = tile[4], out[4] = tile[8];)",
                                  ramp(8), 1, 1, 48);
  CHECK(std::isnan(output[0]));
  CHECK(output[1] == 1);
  CHECK(std::isnan(output[2]));
  CHECK(output[3] == 0);
  CHECK(std::isnan(output[4]));  // never committed
}

TEST_CASE("faults in a kernel end its launch") {
  const std::vector<std::pair<std::string, std::string>> faults = {
      {"if (t < 32) __syncthreads();", "same barrier"},
      {"if (t < 32) __syncthreads();\n else __syncthreads();", "same barrier"},
      {"if (t % 32 == 7) __syncthreads();", "divergence"},
      {"if (t % 32 != 7) out[t] = __shfl_xor_sync(0xffffffffu, t, 1);", "32 lanes"},
      {"*(f32x4*)out = *(const f32x4*)(in + 2);", "misaligned"},
      {"((f32x2*)(out + 1))->at[0] = 1;", "misaligned"},
      {"out[t] = in[449 + t];", "out of bounds"},
      {"tile[t + 1] = 0;", "out of bounds"},
      {"load_fragments((const u16*)in);", "outside shared memory"},
      {"load_fragments((const u16*)shared + 4);", "misaligned"},
      {"copy_async(tile, in + 1, 16);", "misaligned"},
      {"copy_async(tile, in + 512, 16); commit_copies(); await_copies<0>();", "out of bounds"},
  };
  std::vector<std::string> cases(faults.size());
  std::transform(faults.begin(), faults.end(), cases.begin(), [](const auto& fault) { return fault.first; });
  for (std::size_t index = 0; index < faults.size(); ++index) {
    INFO(cases[index]);
    Gpu gpu;
    check_throws<Error>([&] { run_case(gpu, cases, static_cast<int>(index), 64, 256); }, {faults[index].second});
  }
}

TEST_CASE("races and reads of fresh memory give NaN") {
  Gpu gpu;
  CHECK(has_nan(gpu.get(gpu.empty(1), 1)));
  for (const std::string neighbour : {"t == 0 ? 0 : t - 1", "t == 63 ? 63 : t + 1"}) {
    CHECK(has_nan(gpu.run("tile[t] = in[i]; out[i] = tile[" + neighbour + "];", ramp(128), 2, 64, 256)));
  }
}

TEST_CASE("a kernel that runs for long is optimised on the way, with the same result") {
  const TemporaryFolder cache;
  const ScopedVariable cold("TINYGRAD_FAKE_CACHE", cache.path());
  Gpu gpu;
  const Address arguments[] = {gpu.empty(4096), gpu.put(ramp(4096))};
  const Entry entry = gpu.compile("f32 sum = in[i]; for (int n = 0; n < 1000; ++n) sum += 1; out[i] = sum;");
  for (int launches = 0; launches < 1000 && cache.files().size() < 2; ++launches) {
    gpu.device.launch({entry, arguments, 128, 0, 32});
    CHECK(gpu.get(arguments[0], 4096) == ramp(4096, 1000));
  }
  CHECK(cache.files().size() == 2);
}

TEST_CASE("a graph with a missing edge runs in the wrong order") {
  Gpu gpu;
  const Entry entry = gpu.compile("out[i] = in[i] + 1;");
  const Address chain[] = {gpu.empty(1), gpu.empty(1), gpu.put({1})};
  const Launch launches[] = {{entry, {chain + 1, 2}}, {entry, {chain, 2}}};
  gpu.device.make_sequence({{}, {}})->launch(launches);
  CHECK(has_nan(gpu.get(chain[0], 1)));
}

TEST_CASE("misuse of the driver shows") {
  Gpu gpu;
  const Address data = gpu.put({1});
  check_throws<Error>([&] { gpu.run("out[i] = in[i] + 1;", ramp(257), 1, 257); }, {"launch bounds"});
  check_throws<Error>([&] { gpu.get(data, 2); }, {"outside every live allocation"});
  const Address beyond[] = {data, {data.memory, 16}};
  const Entry entry = gpu.compile("out[i] = in[i] + 1;");
  check_throws<Error>([&] { gpu.device.launch({entry, beyond}); }, {"outside every live allocation"});
  gpu.device.wait();

  const CudaContext context("CUDA", 0, fake_settings());
  const CudaDriver& driver = context.driver;
  CudaPointer pointer = 0;
  check_throws<Error>([&] { driver.allocate(&pointer, 4); }, {"CUDA_ERROR_INVALID_CONTEXT"});
  const CudaContext::Scope scope(context);

  SUBCASE("shared memory without opting in") {
    const CudaContext::Object module =
        context.create(driver.load_module, driver.unload_module, ("sm_90\n" + kernel_source("").text).c_str());
    void* function = nullptr;
    driver.find_function(&function, module.get(), "k");
    void* parameters[] = {&pointer, &pointer};
    const auto launch = [&] {
      driver.launch(function, 1, 1, 1, 1, 1, 1, 49 << 10, context.stream(), parameters, nullptr);
    };
    check_throws<Error>(launch, {"function's limit"});
  }
  SUBCASE("a missing wait") {
    const auto pinned = context.create(driver.allocate_pinned, driver.release_pinned, std::size_t{4}, 0U);
    float& staged = *static_cast<float*>(pinned.get());
    driver.download(&staged, cuda_pointer(data), 4, context.stream());
    CHECK(std::isnan(staged));
    driver.await_stream(context.stream());
    CHECK(staged == 1);
    driver.upload(cuda_pointer(data), &staged, 4, context.stream());
    staged = 2;
    driver.await_stream(context.stream());
    CHECK(gpu.get(data, 1) == Floats{2});
  }
  SUBCASE("a free before the work has run") {
    const Growth live("live");
    driver.allocate(&pointer, 4);
    CHECK(live() == 1);
    driver.copy(pointer, cuda_pointer(data), 4, context.stream());
    driver.release(pointer);
    check_throws<Error>([&] { driver.await_stream(context.stream()); }, {"freed before"});
  }
}

TEST_CASE("a dry run runs nothing") {
  const ScopedVariable dry("TINYGRAD_FAKE_DRY_RUN", "1");
  CHECK(Gpu().run("not even C++", {1, 2}, 1, 2) == Floats{0, 0});
}

TEST_CASE("the real NVRTC finds errors and spills" * doctest::test_suite("toolkit") * doctest::skip()) {
  const ScopedVariable real("TINYGRAD_FAKE_NVRTC", "1");
  const ScopedVariable dry("TINYGRAD_FAKE_DRY_RUN", "1");
  Gpu gpu;
  CHECK(gpu.compile("out[i] = sqrtf(in[i]);") != nullptr);
  check_throws<Error>([&] { gpu.compile(R"(asm volatile("no.such.instruction;");)"); }, {"ptxas", "error"});
  const std::string crowded = R"(
    f32 held[160];
    _Pragma("unroll") for (int at = 0; at < 160; ++at) held[at] = ((volatile f32*)in)[at * 256 + t];
    _Pragma("unroll") for (int at = 0; at < 160; ++at) ((volatile f32*)out)[at * 256 + t] = held[159 - at];)";
  check_throws<Error>([&] { gpu.compile(crowded); }, {"sm_80", "sm_90", "bytes spilled"});
}

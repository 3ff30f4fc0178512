// The Metal fake itself: it computes what Metal would, and catches planted faults.
#include <bit>
#include <cmath>
#include <cstdint>
#include <stdexcept>

#include "fixture.hpp"
#include "support/messages.hpp"
#include "support/sandbox.hpp"
#include "tinygrad/base/half.hpp"

using namespace tests;
using objc::Id;
using objc::Owned;
using tinygrad::Error;
using tinygrad::half;

namespace {

Floats counting(std::size_t count) {
  Floats values(count);
  for (std::size_t index = 0; index < count; ++index) values[index] = static_cast<float>(index);
  return values;
}

const std::string vector_type =
    "typedef float f32;\n"
    "typedef struct __attribute__((aligned(16))) { f32 at[4]; } f32x4;\n";

struct Kernels : Fake {
  MetalDevice device{0, fake_settings()};

  /// One group, with y = 0, 1 ... 63.
  Floats run(Entry entry, int threads = 64) {
    const DeviceArray<float> x(device, Floats(64));
    const DeviceArray<float> y(device, counting(64));
    launch(device, entry, x.at(), y.at(), 1, threads);
    return x.read();
  }

  void check_rejected(const std::string& body, const std::string& reason, const std::string& declarations = "") {
    CAPTURE(body);
    try {
      build_kernel(device, body, vector_type + declarations);
      FAIL_CHECK("it compiled");
    } catch (const Error& error) {
      const std::string message = error.what();
      check_mentions(message.substr(0, message.rfind("#include <metal_stdlib>")), {reason});
    }
  }
};

/// Talks to the fake without MetalDevice's care.
struct Messages : Fake {
  metal::Framework framework{fake_settings()};
  const objc::Runtime& objc = framework.runtime();
  tinygrad::detail::Vector<Owned> gpus = framework.gpus();
  Id gpu = gpus[0].get();

  Owned new_buffer(Id owner, u64 bytes) {
    return {objc, objc.send<Id>(owner, "newBufferWithLength:options:", bytes, metal::storage_shared)};
  }

  template <class... Arguments>
  void check_refused(const std::string& reason, Id receiver, const char* selector, Arguments... arguments) {
    check_throws<std::logic_error>([&] { objc.send(receiver, selector, arguments...); }, {reason});
  }
};

}  // namespace

TEST_CASE_FIXTURE(Kernels, "barriers and shuffles exchange values, and faults in kernels show") {
  const std::string store =
      "threadgroup float shared[64] __attribute__((aligned(16)));\nshared[member.x] = y[member.x];";
  const std::string barrier = "threadgroup_barrier(mem_flags::mem_threadgroup | mem_flags::mem_device);";
  const std::string load = "x[member.x] = simd_shuffle_xor(shared[63 - member.x], (ushort)1);";
  const std::string text = preamble + vector_type + kernel_text("good", store + barrier + load) +
                           kernel_text("racy", store + load) + kernel_text("divergent", "if (member.x < 9)" + barrier) +
                           kernel_text("beyond", "x[64] = 1;") +
                           kernel_text("misaligned", "x[0] = ((device const f32x4*)(y + 1))->at[0];");
  const std::vector<Entry> entries = build(device, {text, {"good", "racy", "divergent", "beyond", "misaligned"}});
  Floats expected(64);
  for (std::size_t index = 0; index < 64; ++index) expected[index] = static_cast<float>(63 - (index ^ 1));
  CHECK(run(entries[0]) == expected);
  CHECK(run(entries[1]) != expected);
  check_throws<Error>([&] { run(entries[2]); }, {"divergent: divergence"});
  check_throws<Error>([&] { run(entries[3]); }, {"out of bounds"});
  check_throws<Error>([&] { run(entries[4]); }, {"misaligned access"});
}

TEST_CASE_FIXTURE(Kernels, "SIMD-group matrices have the layout that MLX assumes, and need Apple's GPU") {
  const std::string body = R"(
    uint quad = member.x / 4, row = (quad & 4) + member.x / 2 % 4, column = (quad & 2) * 2 + member.x % 2 * 2;
    simdgroup_float8x8 a, c;
    for (int i = 0; i < 2; ++i) a.thread_elements()[i] = y[row * 8 + column + i], c.thread_elements()[i] = 0.5f;
    simdgroup_multiply_accumulate(c, a, a, c);
    for (int i = 0; i < 2; ++i) x[row * 8 + column + i] = c.thread_elements()[i];)";
  Floats expected(64, 0.5F);
  for (std::size_t at = 0; at < 64; ++at) {
    for (std::size_t k = 0; k < 8; ++k) {
      const std::size_t product = (at / 8 * 8 + k) * (k * 8 + at % 8);
      expected[at] += static_cast<float>(product);
    }
  }
  CHECK(run(build_kernel(device, body), 32) == expected);
  MetalDevice other(1, fake_settings());
  check_throws<Error>([&] { build_kernel(other, body); }, {"no SIMD-group matrices"});
}

TEST_CASE_FIXTURE(Kernels, "half converts as the library's own does") {
  Floats values = {1e-30F, 1e5F, -1e30F, 65519.996F, 65520};
  for (int bits = 0; bits < 0x7c00; ++bits) {
    const float low = std::bit_cast<half>(static_cast<std::uint16_t>(bits));
    const float tie = (low + std::bit_cast<half>(static_cast<std::uint16_t>(bits + 1))) / 2;
    values.insert(values.end(), {low, tie, -tie, std::nextafter(tie, 0.F), std::nextafter(tie, 1e9F)});
  }
  const DeviceArray<float> x(device, values);
  launch(device, build_kernel(device, "x[group.x] = (float)(half)y[group.x];"), x.at(), x.at(), std::ssize(values));
  for (float& value : values) value = half(value);
  CHECK(x.read() == values);
}

TEST_CASE_FIXTURE(Kernels, "sources that Metal would not compile are rejected") {
  check_rejected("double z = 1;", "'double' is not supported");
  check_rejected("long long z = 1;", "'long long' is not supported");
  check_rejected("x[0] = __builtin_erff(y[0]);", "'__builtin_erff' is not supported");
  for (const std::string name : {"erf", "expm1", "log1p", "sinf"}) check_rejected("x[0] = " + name + "(y[0]);", name);
  check_rejected("simd_shuffle_xor(1L, (ushort)1);", "at most 32 bits");
  check_rejected("as_type<long>(y[0]);", "types of one size");
  check_rejected("*(f32x4*)x = {};", "explicit address space");
  check_rejected("f32 z[4]; const f32* p = z;", "explicit address space");
  check_rejected("", "only in a kernel", "void helper() { threadgroup float z[4]; }\n");
  check_rejected("", "between 0 and 30", "kernel void wide(device float* z [[buffer(31)]]) {}\n");
  check_rejected("", "out of range", kernel_text("crowded", "", 1025));
}

TEST_CASE_FIXTURE(Kernels, "each kernel has 32 KB of threadgroup memory") {
  const std::string full = "threadgroup float a[4096];\nthreadgroup int b[4096];\n";
  const std::string text = preamble + kernel_text("full", full) + kernel_text("over", full + "threadgroup int c[1];");
  CHECK(build(device, {text, {"full"}}).size() == 1);
  check_throws<Error>([&] { build(device, {text, {"over"}}); }, {"failed to build over", "(32772) exceeds"});
}

TEST_CASE_FIXTURE(Kernels, "pointers keep their address spaces" * doctest::test_suite("address_spaces")) {
  const ScopedVariable check("TINYGRAD_FAKE_ADDRESS_SPACES", "1");
  const std::string start =
      "threadgroup f32 s[4] __attribute__((aligned(16)));\n"
      "f32x4 v = *(device const f32x4*)(y + 4);\n";
  const std::string good = start + "*(threadgroup f32x4*)s = v; *(device f32x4*)x = *(threadgroup f32x4*)s;";
  CHECK(run(build_kernel(device, good, vector_type), 1)[3] == 7);
  check_rejected(start + "*(device f32x4*)s = v;", "address space");
  check_rejected(start + "f32x4 w = *(threadgroup const f32x4*)(y + (int)v.at[0]);", "address space");
  check_rejected(start + "*(thread f32x4*)x = v;", "address space");
  check_rejected(start + "threadgroup f32* p = x;", "__global");
  // Clang finds no common type for structs in two address spaces, so a masked load has to copy first.
  check_rejected("f32x4 v = member.x ? *(device f32x4*)x : f32x4{};", "incompatible operand types");
  const std::string accepted =
      "f32x4 v = member.x ? (f32x4)*(device f32x4*)x : f32x4{};"
      "simdgroup_float8x8 m; simdgroup_multiply_accumulate(m, m, m, m);";
  CHECK(build_kernel(device, accepted, vector_type) != nullptr);
}

TEST_CASE_FIXTURE(Messages, "wrong messages are refused, and leaks counted") {
  check_refused("unrecognized selector newBuffer", gpu, "newBuffer");
  check_throws<std::logic_error>([&] { objc.send<metal::Size>(gpu, "size"); }, {"unrecognized selector size"});
  const i64 before = controls.references;
  Id freed = nullptr;
  {
    const Owned buffer = new_buffer(gpu, 16);
    CHECK(controls.references == before + 1);
    freed = buffer.get();
  }
  check_refused("has been freed", freed, "contents");
  check_refused("without a pool", gpu, "name");
  CHECK(std::exchange(controls.autoreleases_without_pool, 0) == 1);

  const objc::Pool pool(objc);
  const Owned defaults(objc, objc.send<Id>(objc.class_named("MTLCompileOptions"), "new"));
  for (Id options : {Id{}, defaults.get()}) {
    check_refused("fast math", gpu, "newLibraryWithSource:options:error:", objc.string(""), options, nullptr);
  }
}

TEST_CASE_FIXTURE(Messages, "encoders check their arguments, and work waits for a wait") {
  const objc::Pool pool(objc);
  metal::PipelineBuilder builder("test", objc, gpu, 1);
  const Source source = {preamble + kernel_text("test", "x[group.x] += y[group.x];"), {"test"}};
  const auto& pipeline = *static_cast<const metal::Pipeline*>(builder.build({&source, 1})[0].entries[0]);
  const Owned queue(objc, objc.send<Id>(gpu, "newCommandQueue"));
  const Owned buffer = new_buffer(gpu, 64);
  float& value = *objc.send<float*>(buffer.get(), "contents");
  value = 2;

  Id commands = objc.send<Id>(queue.get(), "commandBuffer");
  Id encoder = objc.send<Id>(commands, "computeCommandEncoder");
  const char* const bind = "setBuffer:offset:atIndex:";
  const char* const dispatch = "dispatchThreadgroups:threadsPerThreadgroup:";
  objc.send(encoder, "setComputePipelineState:", pipeline.state.get());
  check_refused("below 31", encoder, bind, buffer.get(), u64{0}, u64{31});
  check_refused("exceed 64", encoder, bind, buffer.get(), u64{64}, u64{0});
  check_refused("multiple of 4", encoder, bind, buffer.get(), u64{2}, u64{0});
  check_refused("another device", encoder, bind, new_buffer(gpus[1].get(), 64).get(), u64{0}, u64{0});
  objc.send(encoder, bind, buffer.get(), u64{0}, u64{0});
  check_refused("missing buffer binding at index 1", encoder, dispatch, metal::Size{}, metal::Size{});
  objc.send(encoder, bind, buffer.get(), u64{0}, u64{1});
  check_refused("must be 1 to 64", encoder, dispatch, metal::Size{}, metal::Size{65});
  objc.send(encoder, dispatch, metal::Size{}, metal::Size{});
  check_refused("already encoding", commands, "blitCommandEncoder");
  check_refused("has not ended", commands, "commit");
  objc.send(encoder, "endEncoding");

  Id blit = objc.send<Id>(commands, "blitCommandEncoder");
  const char* const copy = "copyFromBuffer:sourceOffset:toBuffer:destinationOffset:size:";
  check_refused("multiple of 4", blit, copy, buffer.get(), u64{0}, buffer.get(), u64{32}, u64{6});
  check_refused("exceed 64", blit, copy, buffer.get(), u64{0}, buffer.get(), u64{48}, u64{32});
  objc.send(blit, "endEncoding");

  check_refused("would never end", commands, "waitUntilCompleted");
  objc.send(commands, "commit");
  CHECK(value == 2);
  objc.send(commands, "waitUntilCompleted");
  CHECK(value == 4);
}

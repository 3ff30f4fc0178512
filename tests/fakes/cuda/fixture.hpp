// A `CudaDevice` on the fake, and short ways to give it kernels and data.
#pragma once

#include <doctest/doctest.h>

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "support/messages.hpp"
#include "support/sandbox.hpp"
#include "tinygrad/runtime/cuda/cuda_device.hpp"

namespace tests {

using namespace tinygrad::detail;
using tinygrad::Error;

inline Settings fake_settings() {
  return {.cache = "0", .cuda_library = CUDA_FAKE_LIBRARY, .nvrtc_library = CUDA_FAKE_LIBRARY};
}

inline long long count_of(const char* what) {
  return SharedLibrary("test", {CUDA_FAKE_LIBRARY}, "no fake").find<long long(const char*)>("fake_count")(what);
}

/// How much a count has grown since this was made.
class Growth {
 public:
  explicit Growth(const char* what) : what_(what), start_(count_of(what)) {}
  long long operator()() const { return count_of(what_) - start_; }

 private:
  const char* what_;
  long long start_;
};

inline constexpr const char* kernel_types = R"(
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32; typedef int i32; typedef float f32;
typedef struct __attribute__((aligned(8))) { i32 at[2]; } i32x2;
typedef struct __attribute__((aligned(16))) { i32 at[4]; } i32x4;
typedef struct __attribute__((aligned(8))) { f32 at[2]; } f32x2;
typedef struct __attribute__((aligned(16))) { f32 at[4]; } f32x4;
typedef struct __attribute__((aligned(8))) { u32 at[2]; } u32x2;
typedef struct __attribute__((aligned(16))) { u32 at[4]; } u32x4;
#ifndef __CUDA_ARCH__
#include <ptx_on_host.hpp>
#endif
)";

/// A kernel named `k` over `out` and `in`, for up to 256 threads. `t` is the thread, and `i` its place in the grid.
inline Source kernel_source(const std::string& body) {
  return {text_of(kernel_types, R"(extern "C" __global__ void __launch_bounds__(256, 2) k(f32* out, const f32* in) {
extern __shared__ __align__(16) u8 shared[];
f32* tile = (f32*)shared;
const int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
)",
                  body, "\n}\n"),
          {"k"}};
}

using Floats = std::vector<float>;

inline Floats ramp(std::size_t count, float first = 0) {
  Floats values(count);
  for (float& value : values) value = first++;
  return values;
}

/// The last one to end checks that nothing has leaked.
class Gpu {
 private:
  struct LeakCheck {
    static inline int gpus = 0;
    LeakCheck() { ++gpus; }
    ~LeakCheck() {
      if (--gpus == 0) CHECK(count_of("live") == 0);
    }
  };
  LeakCheck leak_check_;
  std::vector<std::pair<void*, std::size_t>> blocks_;

 public:
  explicit Gpu(const Settings& settings = fake_settings(), int index = 0) : device(index, settings) {}
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu() {
    for (const auto& [memory, bytes] : blocks_) device.release(memory, bytes);
  }

  Entry compile(const std::string& body) {
    const Source source = kernel_source(body);
    return device.compile({&source, 1}).at(0).entries.at(0);
  }

  Address empty(std::size_t count) {
    blocks_.emplace_back(device.allocate(count * sizeof(float)), count * sizeof(float));
    REQUIRE(blocks_.back().first != nullptr);
    return {blocks_.back().first};
  }

  Address put(const Floats& values) {
    const Address address = empty(values.size());
    device.upload(address, values.data(), values.size() * sizeof(float));
    return address;
  }

  Floats get(Address address, std::size_t count) {
    Floats values(count);
    device.download(values.data(), address, count * sizeof(float));
    return values;
  }

  /// The output is as long as the input.
  Floats run(const std::string& body, const Floats& input, int groups, int threads, std::size_t shared_bytes = 0) {
    const Address arguments[] = {empty(input.size()), put(input)};
    device.launch({compile(body), arguments, groups, shared_bytes, threads});
    return get(arguments[0], input.size());
  }

  CudaDevice device;
};

}  // namespace tests

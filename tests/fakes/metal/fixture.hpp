// What the tests against the Metal fake share.
#pragma once

#include <doctest/doctest.h>

#include <string>
#include <vector>

#include "controls.hpp"
#include "tinygrad/runtime/metal/metal_device.hpp"

namespace tests {

using namespace tinygrad::detail;

inline Settings fake_settings() { return {.cache = "0", .metal_library = METAL_FAKE}; }

/// Gives a test the fake's controls at their defaults, and checks afterwards that nothing has leaked.
struct Fake {
  SharedLibrary library{"test", {METAL_FAKE}, "cannot load the fake"};
  metal_fake::Controls& controls = *library.find<metal_fake::Controls>("metal_fake_controls");

  Fake() { controls = {}; }
  Fake(const Fake&) = delete;
  Fake& operator=(const Fake&) = delete;
  ~Fake() {
    CHECK(controls.references == 0);
    CHECK(controls.autoreleases_without_pool == 0);
  }
};

template <class T>
class DeviceArray {
 public:
  DeviceArray(Device& device, const std::vector<T>& values)
      : device_(device), count_(values.size()), memory_(device.allocate(bytes())) {
    write(values);
  }
  DeviceArray(const DeviceArray&) = delete;
  DeviceArray& operator=(const DeviceArray&) = delete;
  ~DeviceArray() { device_.release(memory_, bytes()); }

  [[nodiscard]] std::size_t bytes() const { return count_ * sizeof(T); }
  [[nodiscard]] Address at(std::size_t index = 0) const { return {memory_, index * sizeof(T)}; }
  void write(const std::vector<T>& values) { device_.upload(at(), values.data(), values.size() * sizeof(T)); }

  [[nodiscard]] std::vector<T> read() const {
    std::vector<T> values(count_);
    device_.download(values.data(), at(), bytes());
    return values;
  }

 private:
  Device& device_;
  std::size_t count_;
  void* memory_;
};

using Floats = std::vector<float>;

inline const std::string preamble = "#include <metal_stdlib>\nusing namespace metal;\n";

/// `body` sees the arguments `x` and `y`, and `group` and `member`.
inline std::string kernel_text(const std::string& name, const std::string& body, int threads = 64) {
  return text_of("[[max_total_threads_per_threadgroup(", threads, ")]] kernel void ", name,
                 "(device float* x [[buffer(0)]], device const float* y [[buffer(1)]], "
                 "uint3 group [[threadgroup_position_in_grid]], uint3 member [[thread_position_in_threadgroup]]) {\n",
                 body, "\n}\n");
}

inline std::vector<Entry> build(Device& device, const Source& source) {
  return device.compile({&source, 1}).at(0).entries;
}

inline Entry build_kernel(Device& device, const std::string& body, const std::string& declarations = "") {
  return build(device, {preamble + declarations + kernel_text("test", body), {"test"}}).at(0);
}

/// x += y, an element to a group.
inline Entry build_add(Device& device) { return build_kernel(device, "x[group.x] += y[group.x];"); }

inline void launch(Device& device, Entry entry, Address x, Address y, i64 groups = 1, int threads = 1) {
  const Address arguments[] = {x, y};
  device.launch({.entry = entry, .arguments = arguments, .tasks = groups, .threads = threads});
}

}  // namespace tests

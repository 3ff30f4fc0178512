// Hand-written OpenCL kernels, and buffers of floats for them.
#pragma once

#include <string>
#include <vector>

#include "tinygrad/runtime/opencl/opencl_device.hpp"

namespace tests {

using tinygrad::detail::Address;
using tinygrad::detail::Entry;
using tinygrad::detail::OpenClDevice;
using tinygrad::detail::Settings;
using tinygrad::detail::Source;

inline constexpr int group_size = 64;

/// `body` sees the input `x`, the output `y`, and its index `i`.
inline Source kernel(const std::string& body) {
  return {
      "__kernel __attribute__((reqd_work_group_size(64, 1, 1)))\n"
      "void run(__global const uchar* base0, ulong offset0, __global uchar* base1, ulong offset1) {\n"
      "  __global const float* x = (__global const float*)(base0 + offset0);\n"
      "  __global float* y = (__global float*)(base1 + offset1);\n"
      "  const size_t i = get_global_id(0);\n" +
          body + "\n}\n",
      {"run"}};
}

/// Reverses each group through local memory, which is a race unless `between` is a barrier.
inline Source reversal(const std::string& between) {
  return kernel("__local float row[64]; row[i % 64] = x[i];\n" + between + "\ny[i] = row[63 - i % 64];");
}

inline Entry build(OpenClDevice& device, const Source& source) { return device.compile({&source, 1})[0].entries[0]; }

inline void launch(OpenClDevice& device, Entry entry, Address x, Address y, int groups = 1) {
  const Address arguments[] = {x, y};
  device.launch({.entry = entry, .arguments = arguments, .tasks = groups, .threads = group_size});
}

class Floats {
 public:
  Floats(OpenClDevice& device, const std::vector<float>& values)
      : device_(device), bytes_(values.size() * sizeof(float)), memory_(device.allocate(bytes_)) {
    device.upload(at(0), values.data(), bytes_);
  }
  Floats(const Floats&) = delete;
  Floats& operator=(const Floats&) = delete;
  ~Floats() { device_.release(memory_, bytes_); }

  [[nodiscard]] Address at(std::size_t index) const { return {memory_, index * sizeof(float)}; }

  [[nodiscard]] std::vector<float> read() const {
    std::vector<float> values(bytes_ / sizeof(float));
    device_.download(values.data(), at(0), bytes_);
    return values;
  }

 private:
  OpenClDevice& device_;
  std::size_t bytes_;
  void* memory_;
};

inline std::vector<float> apply(OpenClDevice& device, Entry entry, const std::vector<float>& values) {
  const Floats x(device, values);
  const Floats y(device, std::vector<float>(values.size()));
  launch(device, entry, x.at(0), y.at(0), static_cast<int>(values.size()) / group_size);
  return y.read();
}

}  // namespace tests

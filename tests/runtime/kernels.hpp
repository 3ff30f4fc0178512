// Builds and launches small handwritten kernels.
#pragma once

#include <string>
#include <vector>

#include "tinygrad/runtime/cpu/cpu_device.hpp"

namespace tests {

using tinygrad::detail::Binary;
using tinygrad::detail::CpuDevice;
using tinygrad::detail::Settings;
using tinygrad::detail::Source;

/// An empty `compiler` stands for the library's own choice, which is libclang if the build has it.
inline Settings settings_for(const std::string& compiler, const std::string& cache = "0") {
  Settings settings;
  settings.compiler = compiler;
  settings.cache = cache;
  return settings;
}

inline std::vector<std::string> every_compiler() { return {"", "clang", "gcc"}; }

/// `body` sees its one argument as `float* x`, and `task` and `scratch`.
inline Source kernel(const std::string& body, const std::string& declarations = "") {
  const std::string signature = "\nvoid kernel(void* const* arguments, long task, void* scratch)";
  return {declarations + signature + " {\n  float* x = arguments[0];\n  " + body + "\n}\n", {"kernel"}};
}

inline Binary build(CpuDevice& device, const Source& source) { return device.compile({&source, 1}).at(0); }

/// Runs one task for each value, and returns the values afterwards.
inline std::vector<float> apply(CpuDevice& device, const Binary& binary, std::vector<float> values) {
  const tinygrad::detail::Address arguments[] = {{values.data()}};
  device.launch({binary.entries.at(0), arguments, std::ssize(values), 256});
  return values;
}

}  // namespace tests

// Who is told how long kernels and compilations take.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <string>

#include "tinygrad/compiler/program/generated_kernel.hpp"
#include "tinygrad/runtime/device.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

class TimeObserver {
 public:
  TimeObserver() = default;
  TimeObserver(const TimeObserver&) = delete;
  TimeObserver& operator=(const TimeObserver&) = delete;
  virtual ~TimeObserver() = default;

  /// For what has just ended: a kernel, which lives as long as the process, or with none the making of a program.
  virtual void add(const GeneratedKernel* kernel, const std::string& origin, const Device& device, double seconds) = 0;
};

inline double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

inline double billions_a_second(double count, double seconds) { return count / std::max(seconds * 1e9, 1.0); }

inline void print_kernel_time(const GeneratedKernel& kernel, const std::string& origin, double seconds) {
  std::fprintf(stderr, "tinygrad: %9.3f ms %7.1f GFLOP/s %6.1f GB/s  %s  %s\n", seconds * 1e3,
               billions_a_second(static_cast<double>(kernel.flops), seconds),
               billions_a_second(static_cast<double>(kernel.bytes), seconds), kernel.name.c_str(), origin.c_str());
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

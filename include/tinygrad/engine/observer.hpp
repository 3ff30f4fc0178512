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

/// What has been timed: a call of a kernel, which lives as long as the process, or with none the making of a program.
struct TimedCall {
  const GeneratedKernel* kernel = nullptr;
  std::string origin = {};
  bool only_packs = false;  ///< it readies an operand for other calls, which do the kernel's work
};

class TimeObserver {
 public:
  TimeObserver() = default;
  TimeObserver(const TimeObserver&) = delete;
  TimeObserver& operator=(const TimeObserver&) = delete;
  virtual ~TimeObserver() = default;

  /// For what has just ended.
  virtual void add(const TimedCall& call, const Device& device, double seconds) = 0;
};

inline double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

inline double billions_a_second(double count, double seconds) { return count / std::max(seconds * 1e9, 1.0); }

inline void print_kernel_time(const TimedCall& call, double seconds) {
  const auto rate_of = [&](i64 count) {
    return call.only_packs ? 0 : billions_a_second(static_cast<double>(count), seconds);
  };
  std::fprintf(stderr, "tinygrad: %9.3f ms %7.1f GFLOP/s %6.1f GB/s  %s\n", seconds * 1e3, rate_of(call.kernel->flops),
               rate_of(call.kernel->bytes), call.kernel->name.c_str());
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

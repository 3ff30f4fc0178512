// A `Launch`, checked and put in the form that the driver takes.
#pragma once

#include <climits>
#include <cstddef>

#include "tinygrad/base/error.hpp"
#include "tinygrad/runtime/cuda/cuda_context.hpp"
#include "tinygrad/runtime/device.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

class CudaLaunch {
 public:
  static constexpr int max_threads = 1024;
  static constexpr std::size_t max_arguments = 512;  ///< 4 KiB, which every driver takes

  CudaLaunch(const CudaContext& context, const Launch& launch) {
    check_limits(context, launch);
    for (std::size_t index = 0; index < launch.arguments.size(); ++index) {
      pointers_[index] = cuda_pointer(launch.arguments[index]);
      parameters_[index] = &pointers_[index];
    }
    node_.function = const_cast<void*>(launch.entry);
    node_.grid[0] = static_cast<unsigned>(launch.tasks);
    node_.block[0] = static_cast<unsigned>(launch.threads);
    node_.shared_bytes = static_cast<unsigned>(launch.scratch_bytes);
    node_.parameters = parameters_;
  }
  CudaLaunch(const CudaLaunch&) = delete;
  CudaLaunch& operator=(const CudaLaunch&) = delete;

  [[nodiscard]] const CudaKernelNode& node() const { return node_; }

 private:
  /// For any of these the driver would only say "invalid argument".
  static void check_limits(const CudaContext& context, const Launch& launch) {
    const auto at_most = [&](i64 most, const char* what, i64 count) {
      if (count > most) fail(context.driver.owner(), "a kernel takes at most ", most, what, ", got ", count);
    };
    at_most(max_arguments, " arguments", static_cast<i64>(launch.arguments.size()));
    at_most(INT_MAX, " groups", launch.tasks);
    at_most(max_threads, " threads in a group", launch.threads);
    at_most(context.device.shared_bytes, " bytes of shared memory", static_cast<i64>(launch.scratch_bytes));
  }

  CudaPointer pointers_[max_arguments];
  void* parameters_[max_arguments];
  CudaKernelNode node_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

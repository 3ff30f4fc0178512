// The driver, loaded and initialised, and what it says about each device.
#pragma once

#include <cstddef>
#include <string>

#include "tinygrad/base/error.hpp"
#include "tinygrad/base/settings.hpp"
#include "tinygrad/runtime/cuda/cuda_library.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

struct CudaProperties {
  int handle = 0;
  std::string model;
  int architecture = 0;  ///< 90 for sm_90
  int multiprocessors = 0;
  int shared_bytes = 0;  ///< the most that a kernel can ask for
  std::size_t memory_bytes = 0;
  int driver_version = 0;  ///< 13000 for CUDA 13.0

  [[nodiscard]] std::string description() const {
    return text_of(model, " (sm_", architecture, ", ", multiprocessors, " multiprocessors, ", memory_bytes >> 20,
                   " MiB)");
  }
};

class CudaDriver final : public CudaLibrary {
 public:
  TINYGRAD_OUTLINE CudaDriver(const std::string& owner, const Settings& settings)
      : CudaLibrary(owner, {settings.cuda_library.empty() ? "libcuda.so.1" : settings.cuda_library},
                    "cannot load NVIDIA's driver. Install it, or set TINYGRAD_CUDA_LIBRARY to its path.") {
    initialize(0);
  }

  [[nodiscard]] std::string explain(int status) const override {
    const char* name = nullptr;
    const char* text = nullptr;
    if (error_name.attempt(status, &name) != cuda_success || error_text.attempt(status, &text) != cuda_success) {
      return text_of("error ", status);
    }
    const bool kernel_fault = status == cuda_illegal_address || status == cuda_launch_timeout ||
                              status == cuda_misaligned_address || status == cuda_launch_failed;
    return text_of(
        text, " (", name, ')',
        kernel_fault ? ". An earlier kernel failed, and the driver takes no more work from this process" : "");
  }

  [[nodiscard]] int devices() const {
    int count = 0;
    device_count(&count);
    return count;
  }

  [[nodiscard]] CudaProperties properties(int index) const {
    if (index < 0 || index >= devices()) fail(owner(), "no such device: the driver lists ", devices());
    CudaProperties device;
    device_at(&device.handle, index);
    const auto attribute = [&](int which) {
      int value = 0;
      device_attribute(&value, which, device.handle);
      return value;
    };
    char model[256] = {};
    device_name(model, sizeof model - 1, device.handle);
    device.model = model;
    device.architecture = attribute(cuda_major_version) * 10 + attribute(cuda_minor_version);
    device.multiprocessors = attribute(cuda_multiprocessors);
    device.shared_bytes = attribute(cuda_opt_in_shared_bytes);
    device_memory(&device.memory_bytes, device.handle);
    version(&device.driver_version);
    return device;
  }

  TINYGRAD_CUDA_FUNCTIONS(TINYGRAD_CUDA_MEMBER)
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

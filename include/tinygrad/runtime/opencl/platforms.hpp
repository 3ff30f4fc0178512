// Finds the OpenCL devices of the machine, and what each can do.
#pragma once

#include <algorithm>
#include <mutex>
#include <string>
#include <vector>

#include "tinygrad/base/config.hpp"
#include "tinygrad/runtime/opencl/khronos.hpp"
#include "tinygrad/runtime/opencl/opencl_abi.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::opencl {

/// GPUs come first. It keeps away from the bindings' default objects, whose destructors corrupt Oclgrind's heap.
inline std::vector<cl::Device> all_devices() {
  static std::mutex starting;  // PoCL shows no device to a thread that asks while another starts it
  const std::lock_guard lock(starting);
  std::vector<cl::Platform> platforms;
  cl::Platform::get(&platforms);
  std::vector<cl::Device> gpus;
  std::vector<cl::Device> others;
  for (const cl::Platform& platform : platforms) {
    std::vector<cl::Device> devices;
    platform.getDevices(CL_DEVICE_TYPE_ALL, &devices);  // a driver without its hardware fails, and hides no other
    for (const cl::Device& device : devices) {
      const bool is_gpu = (device.getInfo<CL_DEVICE_TYPE>() & CL_DEVICE_TYPE_GPU) != 0;
      (is_gpu ? gpus : others).push_back(device);
    }
  }
  gpus.insert(gpus.end(), others.begin(), others.end());
  return gpus;
}

inline bool is_oclgrind(const cl::Device& device) {
  return cl::Platform(device.getInfo<CL_DEVICE_PLATFORM>()).getInfo<CL_PLATFORM_NAME>().starts_with("Oclgrind");
}

inline cl_int list_devices(void (*receive)(void* context, const TinygradClFacts* facts), void* context) {
  for (const cl::Device& device : all_devices()) {
    const cl::Platform platform(device.getInfo<CL_DEVICE_PLATFORM>());
    const std::string name = device.getInfo<CL_DEVICE_NAME>();
    const std::string platform_name = platform.getInfo<CL_PLATFORM_NAME>();
    const std::string version = platform.getInfo<CL_PLATFORM_VERSION>() + '\n' + device.getInfo<CL_DEVICE_VERSION>() +
                                '\n' + device.getInfo<CL_DRIVER_VERSION>();
    const std::vector<std::size_t> extents = device.getInfo<CL_DEVICE_MAX_WORK_ITEM_SIZES>();
    const cl_device_fp_config floats = device.getInfo<CL_DEVICE_SINGLE_FP_CONFIG>();
    const TinygradClFacts facts{
        .name = name.c_str(),
        .platform = platform_name.c_str(),
        .version = version.c_str(),
        .memory_bytes = device.getInfo<CL_DEVICE_GLOBAL_MEM_SIZE>(),
        .local_bytes = device.getInfo<CL_DEVICE_LOCAL_MEM_SIZE>(),
        .parameter_bytes = device.getInfo<CL_DEVICE_MAX_PARAMETER_SIZE>(),
        .max_threads = extents.empty() ? 0 : std::min(extents[0], device.getInfo<CL_DEVICE_MAX_WORK_GROUP_SIZE>()),
        .compute_units = device.getInfo<CL_DEVICE_MAX_COMPUTE_UNITS>(),
        .has_double = device.getInfo<CL_DEVICE_DOUBLE_FP_CONFIG>() != 0,
        .can_round_correctly = (floats & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0,
        .is_oclgrind = is_oclgrind(device),
        .has_fma = (floats & CL_FP_FMA) != 0,
        .has_subnormals = (floats & CL_FP_DENORM) != 0,
        .largest_buffer = device.getInfo<CL_DEVICE_MAX_MEM_ALLOC_SIZE>(),
    };
    receive(context, &facts);
  }
  return CL_SUCCESS;
}

}  // namespace tinygrad::detail::opencl
TINYGRAD_END_COLD

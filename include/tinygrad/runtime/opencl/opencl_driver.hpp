// Reaches OpenCL: linked into the program with -DTINYGRAD_OPENCL, or else through the module that CMake builds.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/base/error.hpp"
#include "tinygrad/base/settings.hpp"
#include "tinygrad/base/shared_library.hpp"
#include "tinygrad/runtime/opencl/opencl_abi.hpp"

// Of the library's other headers, this one uses only opencl_abi.hpp, which the single header has by now.
#ifdef TINYGRAD_OPENCL
#include "tinygrad/runtime/opencl/linked_calls.hpp"
#endif

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

inline const TinygradClCalls& opencl_calls([[maybe_unused]] const Settings& settings) {
#ifdef TINYGRAD_OPENCL
  return opencl::linked_calls;
#else
  std::string path = settings.opencl_module;
#ifdef TINYGRAD_OPENCL_MODULE
  if (path.empty()) path = TINYGRAD_OPENCL_MODULE;
#endif
  if (path.empty()) {
    fail("CL",
         "this program was built without OpenCL. Install its headers (on Debian: apt install "
         "opencl-clhpp-headers ocl-icd-opencl-dev), then build with CMake or with -DTINYGRAD_OPENCL -lOpenCL");
  }
  const SharedLibrary module("CL", {path}, "cannot load the OpenCL module; TINYGRAD_OPENCL_MODULE can say where it is");
  return *module.find<decltype(tinygrad_opencl_calls_v2)>("tinygrad_opencl_calls_v2")();
#endif
}

/// The statuses in CL/cl.h that tell a user something.
inline std::string opencl_status_text(int status) {
  static constexpr std::pair<int, std::string_view> names[] = {
      {-1, "CL_DEVICE_NOT_FOUND"},          {-2, "CL_DEVICE_NOT_AVAILABLE"},
      {-3, "CL_COMPILER_NOT_AVAILABLE"},    {-4, "out of memory: CL_MEM_OBJECT_ALLOCATION_FAILURE"},
      {-5, "CL_OUT_OF_RESOURCES"},          {-6, "out of memory: CL_OUT_OF_HOST_MEMORY"},
      {-11, "CL_BUILD_PROGRAM_FAILURE"},    {-30, "CL_INVALID_VALUE"},
      {-36, "CL_INVALID_COMMAND_QUEUE"},    {-43, "CL_INVALID_BUILD_OPTIONS"},
      {-46, "CL_INVALID_KERNEL_NAME"},      {-52, "CL_INVALID_KERNEL_ARGS"},
      {-54, "CL_INVALID_WORK_GROUP_SIZE"},  {-55, "CL_INVALID_WORK_ITEM_SIZE"},
      {-63, "CL_INVALID_GLOBAL_WORK_SIZE"},
  };
  for (const auto& [known, name] : names) {
    if (known == status) return std::string(name);
  }
  return text_of("OpenCL status ", status);
}

/// CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_RESOURCES, CL_OUT_OF_HOST_MEMORY or CL_INVALID_BUFFER_SIZE.
inline bool opencl_has_no_room(int status) { return status == -4 || status == -5 || status == -6 || status == -61; }

struct OpenClFacts {
  std::string description;
  std::string identity;  ///< for cache keys
  Target target;
  u64 memory_bytes = 0;
  bool can_round_correctly = false;
  bool has_fma = true;
  bool is_oclgrind = false;
};

/// Tiles are chosen for GPUs, so a driver that runs on the CPU is held to their limits.
inline Target opencl_target(const TinygradClFacts& facts) {
  constexpr std::size_t bytes_per_buffer = 16;  // a pointer and an offset
  Target target{.language = Language::opencl, .has_double = facts.has_double};
  target.max_buffers = static_cast<int>(std::min<std::size_t>(facts.parameter_bytes / bytes_per_buffer, 30));
  target.compute_units = static_cast<int>(facts.compute_units);
  target.max_threads = static_cast<int>(std::min<std::size_t>(facts.max_threads, 256));
  target.shared_bytes = static_cast<i64>(std::min<u64>(facts.local_bytes, 32 << 10));
  target.largest_buffer = static_cast<i64>(facts.largest_buffer);
  return target;
}

/// Never empty.
TINYGRAD_OUTLINE inline Vector<OpenClFacts> opencl_devices(const TinygradClCalls& calls) {
  Vector<OpenClFacts> devices;
  const auto receive = [](void* list, const TinygradClFacts* facts) {
    static_cast<Vector<OpenClFacts>*>(list)->push_back({
        .description =
            text_of(facts->name, " (", facts->platform, ')', facts->has_subnormals ? "" : ", without subnormal floats"),
        .identity = text_of(facts->name, '\n', facts->platform, '\n', facts->version, '\n'),
        .target = opencl_target(*facts),
        .memory_bytes = facts->memory_bytes,
        .can_round_correctly = facts->can_round_correctly,
        .has_fma = facts->has_fma,
        .is_oclgrind = facts->is_oclgrind,
    });
  };
  const int status = calls.list(receive, &devices);
  if (status != 0) fail("CL", "cannot list the OpenCL devices: ", opencl_status_text(status));
  if (devices.empty()) {
    fail("CL",
         "no OpenCL driver offers a device. Install your GPU's driver, or one for the CPU (on Debian: "
         "apt install pocl-opencl-icd)");
  }
  return devices;
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

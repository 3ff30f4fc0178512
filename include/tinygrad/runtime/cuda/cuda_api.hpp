// The part of cuda.h and nvrtc.h that is used, declared by hand so that no toolkit is needed to build.
// Handles are `void*` and enumerations `int`. A test compares all of this with the real headers.
#pragma once

#include <cstddef>

#include "tinygrad/base/config.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

using CudaPointer = unsigned long long;

/// CUDA_KERNEL_NODE_PARAMS_v2.
struct CudaKernelNode {
  void* function = nullptr;
  unsigned grid[3] = {1, 1, 1};
  unsigned block[3] = {1, 1, 1};
  unsigned shared_bytes = 0;
  void** parameters = nullptr;
  void** extra = nullptr;
  void* kernel = nullptr;
  void* context = nullptr;
};

/// X(our name, the name in cuda.h, value)
#define TINYGRAD_CUDA_CONSTANTS(X)                                                       \
  X(cuda_success, CUDA_SUCCESS, 0)                                                       \
  X(cuda_out_of_memory, CUDA_ERROR_OUT_OF_MEMORY, 2)                                     \
  X(cuda_not_ready, CUDA_ERROR_NOT_READY, 600)                                           \
  X(cuda_illegal_address, CUDA_ERROR_ILLEGAL_ADDRESS, 700)                               \
  X(cuda_launch_timeout, CUDA_ERROR_LAUNCH_TIMEOUT, 702)                                 \
  X(cuda_misaligned_address, CUDA_ERROR_MISALIGNED_ADDRESS, 716)                         \
  X(cuda_launch_failed, CUDA_ERROR_LAUNCH_FAILED, 719)                                   \
  X(cuda_multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                  \
  X(cuda_major_version, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                \
  X(cuda_minor_version, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                \
  X(cuda_opt_in_shared_bytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97) \
  X(cuda_static_shared_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, 1)                    \
  X(cuda_dynamic_shared_limit, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)       \
  X(cuda_non_blocking, CU_STREAM_NON_BLOCKING, 1)                                        \
  X(cuda_timed_event, CU_EVENT_DEFAULT, 0)                                               \
  X(cuda_untimed_event, CU_EVENT_DISABLE_TIMING, 2)

#define TINYGRAD_CUDA_CONSTANT(name, original, value) inline constexpr int name = value;
TINYGRAD_CUDA_CONSTANTS(TINYGRAD_CUDA_CONSTANT)
#undef TINYGRAD_CUDA_CONSTANT

/// X(our name, symbol, parameters...). Each returns a status, and each is in every driver from CUDA 12.0 on.
#define TINYGRAD_CUDA_FUNCTIONS(X)                                                                              \
  X(error_name, cuGetErrorName, int, const char**)                                                              \
  X(error_text, cuGetErrorString, int, const char**)                                                            \
  X(initialize, cuInit, unsigned)                                                                               \
  X(version, cuDriverGetVersion, int*)                                                                          \
  X(device_count, cuDeviceGetCount, int*)                                                                       \
  X(device_at, cuDeviceGet, int*, int)                                                                          \
  X(device_name, cuDeviceGetName, char*, int, int)                                                              \
  X(device_attribute, cuDeviceGetAttribute, int*, int, int)                                                     \
  X(device_memory, cuDeviceTotalMem_v2, std::size_t*, int)                                                      \
  X(retain_context, cuDevicePrimaryCtxRetain, void**, int)                                                      \
  X(release_context, cuDevicePrimaryCtxRelease_v2, int)                                                         \
  X(push_context, cuCtxPushCurrent_v2, void*)                                                                   \
  X(pop_context, cuCtxPopCurrent_v2, void**)                                                                    \
  X(allocate, cuMemAlloc_v2, CudaPointer*, std::size_t)                                                         \
  X(release, cuMemFree_v2, CudaPointer)                                                                         \
  X(allocate_pinned, cuMemHostAlloc, void**, std::size_t, unsigned)                                             \
  X(release_pinned, cuMemFreeHost, void*)                                                                       \
  X(upload, cuMemcpyHtoDAsync_v2, CudaPointer, const void*, std::size_t, void*)                                 \
  X(download, cuMemcpyDtoHAsync_v2, void*, CudaPointer, std::size_t, void*)                                     \
  X(copy, cuMemcpyDtoDAsync_v2, CudaPointer, CudaPointer, std::size_t, void*)                                   \
  X(create_stream, cuStreamCreate, void**, unsigned)                                                            \
  X(await_stream, cuStreamSynchronize, void*)                                                                   \
  X(stream_awaits_event, cuStreamWaitEvent, void*, void*, unsigned)                                             \
  X(destroy_stream, cuStreamDestroy_v2, void*)                                                                  \
  X(create_event, cuEventCreate, void**, unsigned)                                                              \
  X(record_event, cuEventRecord, void*, void*)                                                                  \
  X(query_event, cuEventQuery, void*)                                                                           \
  X(await_event, cuEventSynchronize, void*)                                                                     \
  X(milliseconds_between, cuEventElapsedTime, float*, void*, void*)                                             \
  X(destroy_event, cuEventDestroy_v2, void*)                                                                    \
  X(load_module, cuModuleLoadData, void**, const void*)                                                         \
  X(find_function, cuModuleGetFunction, void**, void*, const char*)                                             \
  X(unload_module, cuModuleUnload, void*)                                                                       \
  X(function_attribute, cuFuncGetAttribute, int*, int, void*)                                                   \
  X(set_function_attribute, cuFuncSetAttribute, void*, int, int)                                                \
  X(launch, cuLaunchKernel, void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, \
    void**, void**)                                                                                             \
  X(launch_on_host, cuLaunchHostFunc, void*, void (*)(void*), void*)                                            \
  X(create_graph, cuGraphCreate, void**, unsigned)                                                              \
  X(add_kernel_node, cuGraphAddKernelNode_v2, void**, void*, void* const*, std::size_t, const CudaKernelNode*)  \
  X(add_empty_node, cuGraphAddEmptyNode, void**, void*, void* const*, std::size_t)                              \
  X(destroy_graph, cuGraphDestroy, void*)                                                                       \
  X(instantiate, cuGraphInstantiateWithFlags, void**, void*, unsigned long long)                                \
  X(update_kernel_node, cuGraphExecKernelNodeSetParams_v2, void*, void*, const CudaKernelNode*)                 \
  X(launch_instance, cuGraphLaunch, void*, void*)                                                               \
  X(destroy_instance, cuGraphExecDestroy, void*)

#define TINYGRAD_NVRTC_FUNCTIONS(X)                                                                                    \
  X(version, nvrtcVersion, int*, int*)                                                                                 \
  X(architecture_count, nvrtcGetNumSupportedArchs, int*)                                                               \
  X(architectures, nvrtcGetSupportedArchs, int*)                                                                       \
  X(create_program, nvrtcCreateProgram, void**, const char*, const char*, int, const char* const*, const char* const*) \
  X(compile, nvrtcCompileProgram, void*, int, const char* const*)                                                      \
  X(log_size, nvrtcGetProgramLogSize, void*, std::size_t*)                                                             \
  X(log, nvrtcGetProgramLog, void*, char*)                                                                             \
  X(cubin_size, nvrtcGetCUBINSize, void*, std::size_t*)                                                                \
  X(cubin, nvrtcGetCUBIN, void*, char*)                                                                                \
  X(ptx_size, nvrtcGetPTXSize, void*, std::size_t*)                                                                    \
  X(ptx, nvrtcGetPTX, void*, char*)                                                                                    \
  X(destroy_program, nvrtcDestroyProgram, void**)

/// nvrtcGetErrorString, the one function that returns no status.
using NvrtcErrorText = const char*(int);

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

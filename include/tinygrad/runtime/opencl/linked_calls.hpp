// The backend's calls, made through the Khronos bindings. Whatever includes this must link OpenCL.
#pragma once

#include <memory>
#include <new>
#include <vector>

#include "tinygrad/runtime/opencl/opencl_abi.hpp"
#include "tinygrad/runtime/opencl/platforms.hpp"
#include "tinygrad/runtime/opencl/queue.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::opencl {

/// Turns exceptions into statuses. The bindings throw theirs only in a program that has asked them to.
template <auto function, class... Arguments>
int guarded(Arguments... arguments) noexcept {
  try {
    return function(arguments...);
#ifdef CL_HPP_ENABLE_EXCEPTIONS
  } catch (const cl::Error& error) {
    return error.err();
#endif
  } catch (const std::bad_alloc&) {
    return CL_OUT_OF_HOST_MEMORY;
  }
}

template <class Object, auto member, class... Arguments>
cl_int call_member(void* handle, Arguments... arguments) {
  return (static_cast<Object*>(handle)->*member)(arguments...);
}

template <class Object, auto member, class... Arguments>
int guarded_member(void* handle, Arguments... arguments) noexcept {
  return guarded<call_member<Object, member, Arguments...>>(handle, arguments...);
}

inline cl_int open_queue(std::size_t index, void** result) {
  const std::vector<cl::Device> devices = all_devices();
  if (index >= devices.size()) return CL_DEVICE_NOT_FOUND;
  auto queue = std::make_unique<Queue>();
  const cl_int status = queue->open(devices[index]);
  if (status == CL_SUCCESS) *result = queue.release();
  return status;
}

/// Once the process is exiting, the driver may be gone, and the system frees everything.
template <class Object>
int destroy(void* object) {
  if (!ExitGuard::is_exiting()) delete static_cast<Object*>(object);
  return CL_SUCCESS;
}

inline cl_int build_program(void* queue, const char* code, std::size_t size, bool is_binary, const char* flags,
                            TinygradClSink log, void** program) {
  return static_cast<Queue*>(queue)->build({code, size}, is_binary, flags, log, program);
}

inline cl_int launch_kernel(void* queue, void* kernel, const TinygradClAddress* arguments, std::size_t count,
                            std::size_t groups, std::size_t threads) {
  return static_cast<Queue*>(queue)->launch(*static_cast<cl::Kernel*>(kernel), {arguments, count}, groups, threads);
}

inline constexpr TinygradClCalls linked_calls{
    .list = guarded<list_devices>,
    .open = guarded<open_queue>,
    .close = destroy<Queue>,
    .allocate = guarded_member<Queue, &Queue::allocate>,
    .release = destroy<cl::Buffer>,
    .upload = guarded_member<Queue, &Queue::upload>,
    .download = guarded_member<Queue, &Queue::download>,
    .copy = guarded_member<Queue, &Queue::copy>,
    .build = guarded<build_program>,
    .save = guarded_member<Program, &Program::save>,
    .find = guarded_member<Program, &Program::find>,
    .launch = guarded<launch_kernel>,
    .wait = guarded_member<Queue, &Queue::wait>,
    .is_exiting = ExitGuard::is_exiting,
};

}  // namespace tinygrad::detail::opencl
TINYGRAD_END_COLD

// An opened OpenCL device: its context, its one in-order queue, and the programs built for it.
#pragma once

#include <cstddef>
#include <deque>
#include <forward_list>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tinygrad/runtime/opencl/exit_guard.hpp"
#include "tinygrad/runtime/opencl/khronos.hpp"
#include "tinygrad/runtime/opencl/opencl_abi.hpp"
#include "tinygrad/runtime/opencl/platforms.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::opencl {

struct Program {
  cl::Program program;
  std::forward_list<cl::Kernel> kernels;

  [[nodiscard]] cl_int save(TinygradClSink sink) const {
    cl_int status = CL_SUCCESS;
    for (const std::vector<unsigned char>& binary : program.getInfo<CL_PROGRAM_BINARIES>(&status)) {
      sink.receive(sink.context, reinterpret_cast<const char*>(binary.data()), binary.size());
    }
    return status;
  }

  cl_int find(const char* name, void** kernel) {
    cl_int status = CL_SUCCESS;
    *kernel = &kernels.emplace_front(program, name, &status);
    return status;
  }
};

/// Each member returns an OpenCL status. `TinygradClCalls` says which may run together.
class Queue {
 public:
  Queue() = default;
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue() {
    ExitGuard::instance().remove(&queue_);
    if (queue_.get() != nullptr) ::clFinish(queue_.get());
  }

  cl_int open(const cl::Device& device) {
    cl_int status = CL_SUCCESS;
    device_ = device;
    context_ = cl::Context(device, nullptr, nullptr, nullptr, &status);
    if (status == CL_SUCCESS) queue_ = cl::CommandQueue(context_, device, 0, &status);
    // Oclgrind has no threads to wait for, and a call to it from a thread that is ending corrupts the heap.
    if (status == CL_SUCCESS && !is_oclgrind(device)) ExitGuard::instance().add(&queue_);
    return status;
  }

  /// Drivers put off finding room until a buffer's first use, and migrating it is one.
  cl_int allocate(std::size_t bytes, void** memory) {
    cl_int status = CL_SUCCESS;
    const cl::Buffer buffer(context_, CL_MEM_READ_WRITE, bytes, nullptr, &status);
    if (status != CL_SUCCESS) return status;
    status = queue().enqueueMigrateMemObjects({buffer}, CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED);
    if (status == CL_SUCCESS) *memory = new cl::Buffer(buffer);
    return status;
  }

  /// A blocking write waits for all earlier launches, so it sends a copy of the bytes while there is room for one.
  cl_int upload(TinygradClAddress to, const void* from, std::size_t bytes) {
    if (const cl_int status = forget_finished_uploads(); status != CL_SUCCESS) return status;
    if (bytes > max_staged_bytes - staged_bytes_) {
      const cl_int status = queue().enqueueWriteBuffer(buffer_of(to), CL_TRUE, to.offset, bytes, from);
      return status == CL_SUCCESS ? wait() : status;
    }
    Upload& upload = uploads_.emplace_back(Upload{std::string(static_cast<const char*>(from), bytes), {}});
    const cl_int status = queue().enqueueWriteBuffer(buffer_of(to), CL_FALSE, to.offset, bytes, upload.bytes.data(),
                                                     nullptr, &upload.done);
    if (status != CL_SUCCESS) {
      uploads_.pop_back();
      return status;
    }
    staged_bytes_ += bytes;
    return queue_.flush();
  }

  cl_int download(void* to, TinygradClAddress from, std::size_t bytes) {
    const cl_int status = queue_.enqueueReadBuffer(buffer_of(from), CL_TRUE, from.offset, bytes, to);
    return status == CL_SUCCESS ? forget_finished_uploads() : status;
  }

  cl_int copy(TinygradClAddress to, TinygradClAddress from, std::size_t bytes) {
    return queue().enqueueCopyBuffer(buffer_of(from), buffer_of(to), from.offset, to.offset, bytes);
  }

  cl_int build(std::string_view code, bool is_binary, const char* flags, TinygradClSink log, void** result) {
    cl_int status = CL_SUCCESS;
    const std::vector<cl::Device> devices{device_};
    const cl::Program program =
        is_binary
            ? cl::Program(context_, devices, {std::vector<unsigned char>(code.begin(), code.end())}, nullptr, &status)
            : cl::Program(context_, std::string(code), false, &status);
    if (status != CL_SUCCESS) return status;
    status = program.build(devices, flags);
    if (status != CL_SUCCESS) {
      const std::string text = program.getBuildInfo<CL_PROGRAM_BUILD_LOG>(device_);
      log.receive(log.context, text.data(), text.size());
      return status;
    }
    const std::lock_guard lock(programs_mutex_);
    *result = &programs_.emplace_front(Program{program, {}});
    return CL_SUCCESS;
  }

  cl_int launch(cl::Kernel& kernel, std::span<const TinygradClAddress> arguments, std::size_t groups,
                std::size_t threads) {
    // A kernel remembers its arguments, so with too few it would run on those of an earlier launch.
    if (kernel.getInfo<CL_KERNEL_NUM_ARGS>() != 2 * arguments.size()) return CL_INVALID_KERNEL_ARGS;
    cl_int status = CL_SUCCESS;
    cl_uint position = 0;
    for (const TinygradClAddress& argument : arguments) {
      cl_mem memory = argument.buffer == nullptr ? nullptr : buffer_of(argument).get();
      status = kernel.setArg(position++, sizeof(cl_mem), &memory);
      if (status == CL_SUCCESS) status = kernel.setArg(position++, cl_ulong{argument.offset});
      if (status != CL_SUCCESS) return status;
    }
    status = queue().enqueueNDRangeKernel(kernel, cl::NullRange, cl::NDRange(groups * threads), cl::NDRange(threads));
    return status == CL_SUCCESS ? queue_.flush() : status;  // or the driver may hold it back until the next wait
  }

  cl_int wait() {
    const cl_int status = queue_.finish();
    return status == CL_SUCCESS ? forget_finished_uploads() : status;
  }

 private:
  static constexpr std::size_t max_staged_bytes = std::size_t{64} << 20;

  struct Upload {
    std::string bytes;
    cl::Event done;
  };

  static const cl::Buffer& buffer_of(TinygradClAddress address) { return *static_cast<cl::Buffer*>(address.buffer); }

  /// For commands that outlast their call.
  cl::CommandQueue& queue() {
    ExitGuard::cover_this_thread();
    return queue_;
  }

  /// An upload that failed has a negative state, which is its status.
  cl_int forget_finished_uploads() {
    while (!uploads_.empty()) {
      cl_int status = CL_SUCCESS;
      const cl_int state = uploads_.front().done.getInfo<CL_EVENT_COMMAND_EXECUTION_STATUS>(&status);
      if (status != CL_SUCCESS || state > CL_COMPLETE) return status;
      staged_bytes_ -= uploads_.front().bytes.size();
      uploads_.pop_front();
      if (state != CL_COMPLETE) return state;
    }
    return CL_SUCCESS;
  }

  cl::Device device_;
  cl::Context context_;
  cl::CommandQueue queue_;
  std::deque<Upload> uploads_;
  std::size_t staged_bytes_ = 0;
  std::mutex programs_mutex_;
  std::forward_list<Program> programs_;
};

}  // namespace tinygrad::detail::opencl
TINYGRAD_END_COLD

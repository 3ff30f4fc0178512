// Finishes queued work before the process exits, as a driver's threads crash once its static objects are destroyed.
#pragma once

#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "tinygrad/base/config.hpp"
#include "tinygrad/runtime/opencl/khronos.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::opencl {

class ExitGuard {
 public:
  /// Never destroyed. First call it after the driver has loaded, so that its handler runs before the driver's.
  static ExitGuard& instance() {
    static auto* const guard = new ExitGuard;
    return *guard;
  }

  static bool is_exiting() { return exiting_ || thread_has_ended_; }

  /// A handler alone is too late for what the driver creates on first use, such as the compiler that PoCL runs at a
  /// launch. The objects of the exiting thread are destroyed before all of those.
  static void cover_this_thread() {
    struct AtThreadEnd {
      ~AtThreadEnd() {
        instance().finish_all();
        thread_has_ended_ = true;
      }
    };
    thread_local const AtThreadEnd at_thread_end;
  }

  void add(cl::CommandQueue* queue) {
    const std::lock_guard lock(mutex_);
    queues_.push_back(queue);
  }

  void remove(cl::CommandQueue* queue) {
    const std::lock_guard lock(mutex_);
    std::erase(queues_, queue);
  }

 private:
  ExitGuard() {
    std::atexit([] {
      instance().finish_all();
      exiting_ = true;
    });
  }

  void finish_all() {
    if (::getpid() != process_) return;  // a forked child lacks the driver's threads, and would wait for ever
    const std::lock_guard lock(mutex_);
    for (const cl::CommandQueue* queue : queues_) ::clFinish(queue->get());
  }

  static inline std::atomic<bool> exiting_ = false;
  static inline thread_local bool thread_has_ended_ = false;
  pid_t process_ = ::getpid();
  std::mutex mutex_;
  std::vector<cl::CommandQueue*> queues_;
};

}  // namespace tinygrad::detail::opencl
TINYGRAD_END_COLD

// Compiles a program's kernels in parallel, and tells a terminal how far that has come if it takes long.
#pragma once

#include <unistd.h>

#include <chrono>
#include <cstddef>
#include <cstdio>
#include <exception>
#include <mutex>
#include <string>
#include <utility>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/base/settings.hpp"
#include "tinygrad/runtime/cpu/thread_pool.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// One line on standard error, which appears after a while, rewrites itself, and leaves nothing behind.
class ProgressLine {
 public:
  static constexpr std::chrono::milliseconds usual_patience{1000};

  ProgressLine(std::string activity, int total, std::chrono::milliseconds patience = usual_patience)
      : activity_(std::move(activity)), total_(total), first_showing_(std::chrono::steady_clock::now() + patience) {}
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() {
    if (is_shown_) std::fputs("\r\x1b[K", stderr);
  }

  /// May be called from any thread.
  void advance() {
    const std::lock_guard lock(mutex_);
    if (++done_ >= total_ || std::chrono::steady_clock::now() < first_showing_) return;
    if (::isatty(STDERR_FILENO) != 1 || environment_text("TERM") == "dumb") return;
    std::fprintf(stderr, "\rtinygrad: %s %d/%d\x1b[K", activity_.c_str(), done_, total_);
    is_shown_ = true;
  }

 private:
  std::string activity_;
  int total_;
  std::chrono::steady_clock::time_point first_showing_;
  std::mutex mutex_;
  int done_ = 0;
  bool is_shown_ = false;
};

/// Calls `compile` with each number below `count`. When all have ended, it throws the first failure.
TINYGRAD_OUTLINE inline void compile_each(ThreadPool& pool, int count, FunctionRef<void(int)> compile) {
  struct Job {
    FunctionRef<void(int)> compile;
    Vector<std::exception_ptr> failures;
    ProgressLine progress;
  } job{compile, Vector<std::exception_ptr>(count), {"compiling kernels", count}};

  const auto task = [](void* const* arguments, i64 position, void* /*scratch*/) {
    Job& shared = *static_cast<Job*>(arguments[0]);
    try {
      shared.compile(static_cast<int>(position));
    } catch (...) {
      shared.failures[position] = std::current_exception();
    }
    shared.progress.advance();
  };
  void* const arguments[] = {&job};
  pool.run({.function = task, .arguments = arguments, .tasks = count});
  for (const std::exception_ptr& failure : job.failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

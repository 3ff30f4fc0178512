// Runs the tasks of a job on the calling thread and on whichever workers arrive in time to take some.
#pragma once

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <new>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/base/error.hpp"
#include "tinygrad/base/ints.hpp"
#include "tinygrad/base/system.hpp"
#include "tinygrad/runtime/cpu/host_memory.hpp"
#include "tinygrad/runtime/cpu/subnormals.hpp"
#include "tinygrad/runtime/cpu/thread_scratch.hpp"
#include "tinygrad/runtime/cpu/watched_word.hpp"

namespace tinygrad::detail {

struct PoolJob {
  /// A kernel's signature. It must not throw.
  using Function = void (*)(void* const* arguments, i64 task, void* scratch);

  Function function = nullptr;
  void* const* arguments = nullptr;
  i64 tasks = 0;
  std::size_t scratch_bytes = 0;
};

class ThreadPool {
 public:
  /// `threads` counts the caller. Workers start with the first job that can use them.
  explicit ThreadPool(int threads) : workers_(std::max(threads - 1, 0)) {
    zero_in_forked_child(page_.data(), sizeof(Board));
  }
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  ~ThreadPool() {
    if (!can_use_workers()) return;
    board_.stopping = true;
    board_.round.value += 2;
    board_.round.wake(threads());
    for (int worker = 0; worker < board_.started; ++worker) ::pthread_join(workers_[worker], nullptr);
  }

  [[nodiscard]] int threads() const { return workers_.size() + 1; }

  /// Returns when every task has run. A caller that finds the workers taken runs its tasks alone.
  void run(const PoolJob& job) {
    const KeepSubnormals exact;  // Workers start inside this scope, and inherit it.
    void* const scratch = scratch_.reserve(job.scratch_bytes);
    if (scratch == nullptr) fail("CPU", "out of memory: a kernel needs ", job.scratch_bytes, " bytes of scratch");
    if (job.tasks > 1 && can_use_workers() && !board_.taken.exchange(true, std::memory_order_acquire)) {
      share(job, scratch);
      board_.taken.store(false, std::memory_order_release);
    } else {
      for (i64 task = 0; task < job.tasks; ++task) call(job, task, scratch);
    }
  }

 private:
  /// A stretch of a job's tasks. Each thread starts on the same share of every job, and so finds in its own cache much
  /// of what the last kernel wrote.
  struct Share {
    alignas(cache_line_bytes) std::atomic<i64> next = 0;
    i64 end = 0;
  };
  static constexpr int most_shares = 16;  // Each thread looks into all of them.

  /// All that the threads share. It starts as zeros, and lives in a page that `fork` zeroes in the child,
  /// which so finds a free pool with no workers, and starts its own.
  struct Board {
    alignas(cache_line_bytes) WatchedWord round;  ///< odd while `job` is open to workers
    PoolJob job;
    std::atomic<bool> stopping = false;
    Share shares[most_shares];
    alignas(cache_line_bytes) WatchedWord helpers;  ///< workers that may be reading `job`
    alignas(cache_line_bytes) std::atomic<bool> taken = false;
    int started = 0;
    std::atomic<int> numbered = 0;  ///< workers
  };

  /// macOS cannot zero the page, so there a forked child leaves the board alone and has no workers.
  [[nodiscard]] bool can_use_workers() const { return !workers_.empty() && (!is_macos || ::getpid() == process_); }

  // Clang's check would look for a type signature in front of the function, and loaded code has none.
#if defined(__clang__)
  __attribute__((no_sanitize("function", "cfi-icall")))
#endif
  static void
  call(const PoolJob& job, i64 task, void* scratch) {
    job.function(job.arguments, task, scratch);
  }

  void share(const PoolJob& job, void* scratch) {
    const auto wanted = static_cast<int>(std::min<i64>(job.tasks, threads()) - 1);
    if (board_.started < wanted) start_workers(wanted);
    board_.job = job;
    for (int i = 0, count = shares_of(job); i < count; ++i) {
      board_.shares[i].next.store(job.tasks * i / count, std::memory_order_relaxed);
      board_.shares[i].end = job.tasks * (i + 1) / count;
    }
    ++board_.round.value;
    board_.round.wake(wanted);
    take_tasks(job, scratch, 0);
    // Closing the round turns latecomers away, so a worker that gets no CPU holds nobody up.
    ++board_.round.value;
    for (std::uint32_t left = board_.helpers.value; left != 0;) left = board_.helpers.await_change(left);
  }

  [[nodiscard]] int shares_of(const PoolJob& job) const {
    return static_cast<int>(std::min<i64>(job.tasks, std::min(threads(), most_shares)));
  }

  /// Takes runs of neighbouring tasks, which share cache lines and prefetches, from the thread's own share and then
  /// from the others. Runs shrink so that all end together.
  void take_tasks(const PoolJob& job, void* scratch, int thread) {
    const int count = shares_of(job);
    const i64 runs = 3 * ceil_div(threads(), count);
    for (int turn = 0; turn < count; ++turn) {
      Share& share = board_.shares[(thread + turn) % count];
      i64 first = share.next.load(std::memory_order_relaxed);
      while (first < share.end) {
        const i64 end = first + std::max<i64>((share.end - first) / runs, 1);
        if (!share.next.compare_exchange_weak(first, end, std::memory_order_relaxed)) continue;
        for (; first < end; ++first) call(job, first, scratch);
      }
    }
  }

  void help(std::uint32_t round, int thread) {
    ++board_.helpers.value;
    if (board_.round.value == round) {
      const PoolJob job = board_.job;
      if (void* scratch = scratch_.reserve(job.scratch_bytes)) take_tasks(job, scratch, thread);
    }
    if (--board_.helpers.value == 0) board_.helpers.wake(1);
  }

  static void* work(void* owner) {
    ThreadPool& pool = *static_cast<ThreadPool*>(owner);
    const int thread = ++pool.board_.numbered;
    for (std::uint32_t round = 0; !pool.board_.stopping; round = pool.board_.round.await_change(round)) {
      if (round % 2 == 1) pool.help(round, thread);
    }
    return nullptr;
  }

  /// If the system refuses a thread, the pool goes on with those it has.
  TINYGRAD_OUTLINE void start_workers(i64 count) {
    // Workers inherit this mask, which leaves the program's signals to the program's own threads.
    sigset_t blocked;
    sigset_t previous;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGPROF}) sigdelset(&blocked, fault);
    ::pthread_sigmask(SIG_BLOCK, &blocked, &previous);
    while (board_.started < count && ::pthread_create(&workers_[board_.started], nullptr, &work, this) == 0) {
      ++board_.started;
    }
    ::pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  }

  MappedPages page_{sizeof(Board)};
  Board& board_ = *new (page_.data()) Board;
  ThreadScratch scratch_;
  Vector<pthread_t> workers_;
  pid_t process_ = ::getpid();
};

}  // namespace tinygrad::detail

// A number that threads can wait on: they spin for a moment, then sleep until woken.
#pragma once

#include <atomic>
#include <cstdint>
#include <ctime>

#include "tinygrad/base/config.hpp"
#include "tinygrad/base/system.hpp"

namespace tinygrad::detail {

/// Unlike `std::atomic::wait`, it keeps no table outside itself, which a forked child would inherit half-updated.
class WatchedWord {
 public:
  std::atomic<std::uint32_t> value = 0;

  /// Returns the first value seen that differs from `old`.
  std::uint32_t await_change(std::uint32_t old) {
    std::uint32_t now = spin_while(old);
    while (now == old) {
      ++sleepers_;
      sleep_while_equal(&value, old);
      --sleepers_;
      now = value;
    }
    return now;
  }

  /// Call after a change. Costs no system call while all who wait are still spinning.
  void wake(int most) {
    if (sleepers_ != 0) wake_sleepers(&value, most);
  }

 private:
  /// Waking a sleeper takes about 30 us and reaching a spinner 0.1 us. This spans the gaps between a step's kernels.
  static constexpr i64 spin_nanoseconds = 250'000;
  static constexpr int polls_per_clock_reading = 32;

  [[nodiscard]] std::uint32_t spin_while(std::uint32_t old) const {
    i64 deadline = 0;
    while (true) {
      for (int poll = 0; poll < polls_per_clock_reading; ++poll) {
        if (const std::uint32_t now = value; now != old) return now;
        relax();
      }
      const i64 time = nanoseconds();
      if (deadline == 0) deadline = time + spin_nanoseconds;
      if (time >= deadline) return old;
    }
  }

  static i64 nanoseconds() {
    timespec time{};
    ::clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1'000'000'000 + time.tv_nsec;
  }

  static void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    __asm__ volatile("yield");
#endif
  }

  std::atomic<int> sleepers_ = 0;
};

}  // namespace tinygrad::detail

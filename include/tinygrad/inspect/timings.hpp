// What a Profile collects: time by kernel, and each event.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "tinygrad/base/system.hpp"
#include "tinygrad/compiler/program/program.hpp"

namespace tinygrad::detail {

inline double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

class Timings {
 public:
  struct Row {
    const CompiledKernel* kernel;
    i64 calls;
    double seconds;

    [[nodiscard]] double billions_a_second(i64 each_call) const {
      return static_cast<double>(each_call) * static_cast<double>(calls) / std::max(seconds * 1e9, 1.0);
    }
  };

  struct Event {
    const CompiledKernel* kernel;  ///< null for the making of a program
    const Device* device;
    u64 thread;
    double start;  ///< in seconds since the profile began
    double seconds;
  };

  static constexpr const char* heading = "        ms   calls  GFLOP/s     GB/s  kernel\n";

  static std::string format(const Row& row) {
    char figures[80];
    std::snprintf(figures, sizeof figures, "%10.3f %7lld %8.1f %8.1f  ", row.seconds * 1e3,
                  static_cast<long long>(row.calls), row.billions_a_second(row.kernel->flops),
                  row.billions_a_second(row.kernel->bytes));
    return figures + row.kernel->name + "\n";
  }

  /// For a line that has no heading above it.
  static std::string format_with_units(const Row& row) {
    char figures[96];
    std::snprintf(figures, sizeof figures, "tinygrad: %9.3f ms %7.1f GFLOP/s %6.1f GB/s  ", row.seconds * 1e3,
                  row.billions_a_second(row.kernel->flops), row.billions_a_second(row.kernel->bytes));
    return figures + row.kernel->name + "\n";
  }

  /// For what has just ended. It keeps the rows in order of falling time.
  void add(const CompiledKernel* kernel, const Device& device, double seconds) {
    constexpr std::size_t most_events = 1'000'000;
    const double start = std::max(seconds_since(began_) - seconds, 0.0);
    const std::lock_guard lock(mutex_);
    if (events_.size() < most_events) {
      events_.push_back({kernel, &device, thread_number(), start, seconds});
    } else {
      ++dropped_events_;
    }
    if (kernel == nullptr) return;
    auto row = std::find_if(rows_.begin(), rows_.end(), [&](const Row& other) { return other.kernel == kernel; });
    if (row == rows_.end()) row = rows_.insert(row, {kernel, 0, 0});
    ++row->calls;
    row->seconds += seconds;
    for (; row != rows_.begin() && row[-1].seconds < row->seconds; --row) std::swap(row[-1], *row);
  }

  [[nodiscard]] std::string table() const {
    const std::lock_guard lock(mutex_);
    std::string text = heading;
    for (const Row& row : rows_) text += format(row);
    return text;
  }

  /// Those that were kept, and how many came after them.
  [[nodiscard]] std::pair<std::vector<Event>, i64> events() const {
    const std::lock_guard lock(mutex_);
    return {events_, dropped_events_};
  }

 private:
  const std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
  mutable std::mutex mutex_;
  std::vector<Row> rows_;
  std::vector<Event> events_;
  i64 dropped_events_ = 0;
};

}  // namespace tinygrad::detail

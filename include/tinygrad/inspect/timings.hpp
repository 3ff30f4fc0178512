// What a Profile collects: time by kernel, and each event.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <mutex>
#include <string>
#include <utility>

#include "tinygrad/base/system.hpp"
#include "tinygrad/engine/observer.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

class Timings final : public TimeObserver {
 public:
  struct Row {
    const GeneratedKernel* kernel;
    i64 calls;
    double seconds;

    [[nodiscard]] double billions_a_second(i64 each_call) const {
      return detail::billions_a_second(static_cast<double>(each_call) * static_cast<double>(calls), seconds);
    }
  };

  struct Event {
    const GeneratedKernel* kernel;  ///< null for the making of a program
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

  void add(const GeneratedKernel* kernel, const Device& device, double seconds) override {
    constexpr int most_events = 1'000'000;
    const double start = std::max(seconds_since(began_) - seconds, 0.0);
    const std::lock_guard lock(mutex_);
    if (events_.size() < most_events) {
      events_.push_back({kernel, &device, thread_number(), start, seconds});
    } else {
      ++dropped_events_;
    }
    if (kernel == nullptr) return;
    Row& row = rows_[kernel];
    row = {kernel, row.calls + 1, row.seconds + seconds};
  }

  [[nodiscard]] std::string table() const {
    const std::lock_guard lock(mutex_);
    std::string text = heading;
    Vector<Row> rows;
    for (const auto& [kernel, row] : rows_) rows.push_back(row);
    sort(rows, [](const Row& a, const Row& b) { return a.seconds > b.seconds; });
    for (const Row& row : rows) text += format(row);
    return text;
  }

  /// Those that were kept, and how many came after them.
  [[nodiscard]] std::pair<Vector<Event>, i64> events() const {
    const std::lock_guard lock(mutex_);
    return {events_, dropped_events_};
  }

 private:
  const std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
  mutable std::mutex mutex_;
  HashMap<const GeneratedKernel*, Row> rows_;
  Vector<Event> events_;
  i64 dropped_events_ = 0;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

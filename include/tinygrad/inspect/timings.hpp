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
    Vector<int> origins;  ///< several, if different operations came to the same kernel

    [[nodiscard]] double billions_a_second(i64 each_call) const {
      return detail::billions_a_second(static_cast<double>(each_call) * static_cast<double>(calls), seconds);
    }
  };

  struct Event {
    const GeneratedKernel* kernel;  ///< null for the making of a program
    int origin;
    const Device* device;
    u64 thread;
    double start;  ///< in seconds since the profile began
    double seconds;
  };

  void add(const GeneratedKernel* kernel, const std::string& origin, const Device& device, double seconds) override {
    constexpr int most_events = 1'000'000;
    const double start = std::max(seconds_since(began_) - seconds, 0.0);
    const std::lock_guard lock(mutex_);
    const auto [number, is_new] = origin_numbers_.insert(origin);
    if (is_new) {
      number = origins_.size();
      origins_.push_back(origin);
    }
    if (events_.size() < most_events) {
      events_.push_back({kernel, number, &device, thread_number(), start, seconds});
    } else {
      ++dropped_events_;
    }
    if (kernel == nullptr) return;
    Row& row = rows_[kernel];
    row = {kernel, row.calls + 1, row.seconds + seconds, std::move(row.origins)};
    if (!origin.empty() && !row.origins.contains(number)) row.origins.push_back(number);
  }

  [[nodiscard]] std::string table() const {
    const std::lock_guard lock(mutex_);
    Vector<Row> rows;
    for (const auto& [kernel, row] : rows_) rows.push_back(row);
    sort(rows, [](const Row& a, const Row& b) { return a.seconds > b.seconds; });
    const std::string title = "kernel";
    std::size_t width = title.size();
    for (const Row& row : rows) width = std::max(width, row.kernel->name.size());
    std::string text = text_of("        ms   calls  GFLOP/s     GB/s  ", title, std::string(width - title.size(), ' '), "  from\n");
    for (const Row& row : rows) text += format(row, width);
    return text;
  }

  /// Those that were kept, and how many came after them.
  [[nodiscard]] std::pair<Vector<Event>, i64> events() const {
    const std::lock_guard lock(mutex_);
    return {events_, dropped_events_};
  }

  [[nodiscard]] std::string origin_of(const Event& event) const {
    const std::lock_guard lock(mutex_);
    return origins_[event.origin];
  }

 private:
  [[nodiscard]] std::string format(const Row& row, std::size_t name_width) const {
    char figures[80];
    std::snprintf(figures, sizeof figures, "%10.3f %7lld %8.1f %8.1f  ", row.seconds * 1e3,
                  static_cast<long long>(row.calls), row.billions_a_second(row.kernel->flops),
                  row.billions_a_second(row.kernel->bytes));
    std::string text = figures + row.kernel->name;
    const std::string gap(name_width + 2 - row.kernel->name.size(), ' ');
    for (const int origin : row.origins) text += text_of(origin == row.origins[0] ? gap : "; ", origins_[origin]);
    return text + "\n";
  }

  const std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
  mutable std::mutex mutex_;
  HashMap<const GeneratedKernel*, Row> rows_;
  Vector<std::string> origins_;
  HashMap<std::string, int> origin_numbers_;
  Vector<Event> events_;
  i64 dropped_events_ = 0;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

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
    const GeneratedKernel* kernel = nullptr;
    std::string name;             ///< a second kernel of one form and extents gets "#2", and so on
    Vector<std::string> origins;  ///< several, if different operations came to the same kernel
    i64 calls = 0;
    double seconds = 0;

    [[nodiscard]] double billions_a_second(i64 each_call) const {
      return detail::billions_a_second(static_cast<double>(each_call) * static_cast<double>(calls), seconds);
    }
  };

  struct Event {
    static constexpr int compiling = -1;

    int row;     ///< or `compiling`
    int origin;  ///< among those of the row
    const Device* device;
    u64 thread;
    double start;  ///< in seconds since the profile began
    double seconds;
  };

  struct Record {
    Vector<Row> rows;
    Vector<Event> events;
    i64 dropped_events = 0;  ///< which came after those
  };

  void add(const TimedCall& call, const Device& device, double seconds) override {
    constexpr int most_events = 1'000'000;
    const double start = std::max(seconds_since(began_) - seconds, 0.0);
    Event event{Event::compiling, 0, &device, thread_number(), start, seconds};
    const std::lock_guard lock(mutex_);
    if (call.kernel != nullptr) {
      event.row = row_for(call.kernel);
      Row& row = record_.rows[event.row];
      if (!row.origins.contains(call.origin)) row.origins.push_back(call.origin);
      event.origin = row.origins.find(call.origin);
      row.calls += call.only_packs ? 0 : 1;
      row.seconds += seconds;
    }
    if (record_.events.size() < most_events) {
      record_.events.push_back(event);
    } else {
      ++record_.dropped_events;
    }
  }

  [[nodiscard]] Record record() const {
    const std::lock_guard lock(mutex_);
    return record_;
  }

  [[nodiscard]] std::string table() const {
    Vector<Row> rows = record().rows;
    sort(rows, [](const Row& a, const Row& b) { return a.seconds > b.seconds; });
    std::string title = "kernel";
    for (const Row& row : rows) title.resize(std::max(title.size(), row.name.size()), ' ');
    std::string text = text_of("        ms   calls  GFLOP/s     GB/s  ", title, "  from\n");
    for (const Row& row : rows) text += format(row, title.size());
    return text;
  }

 private:
  int row_for(const GeneratedKernel* kernel) {
    const auto [row, is_new] = rows_.insert(kernel);
    if (!is_new) return row;
    const int count = ++namesakes_[kernel->name];
    record_.rows.push_back({kernel, count > 1 ? text_of(kernel->name, "#", count) : kernel->name, {}});
    return row = record_.rows.size() - 1;
  }

  static std::string format(const Row& row, std::size_t name_width) {
    char figures[80];
    std::snprintf(figures, sizeof figures, "%10.3f %7lld %8.1f %8.1f  ", row.seconds * 1e3,
                  static_cast<long long>(row.calls), row.billions_a_second(row.kernel->flops),
                  row.billions_a_second(row.kernel->bytes));
    std::string text = figures + row.name;
    std::string gap(name_width + 2 - row.name.size(), ' ');
    for (const std::string& origin : row.origins) {
      if (!origin.empty()) text += std::exchange(gap, "; ") + origin;
    }
    return text + "\n";
  }

  const std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
  mutable std::mutex mutex_;
  Record record_;
  HashMap<const GeneratedKernel*, int> rows_;
  HashMap<std::string, int> namesakes_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

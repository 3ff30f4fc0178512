// What a Profile collects: time by kernel.
#pragma once

#include <algorithm>
#include <cstdio>
#include <mutex>
#include <string>
#include <vector>

#include "tinygrad/engine/program.hpp"

namespace tinygrad::detail {

class Timings {
 public:
  struct Row {
    const CompiledKernel* kernel;
    i64 calls;
    double seconds;
  };

  static constexpr const char* heading = "        ms   calls  GFLOP/s     GB/s  kernel\n";

  static std::string format(const Row& row) {
    const double per_nanosecond = static_cast<double>(row.calls) / std::max(row.seconds * 1e9, 1.0);
    char figures[80];
    std::snprintf(figures, sizeof figures, "%10.3f %7lld %8.1f %8.1f  ", row.seconds * 1e3,
                  static_cast<long long>(row.calls), static_cast<double>(row.kernel->flops) * per_nanosecond,
                  static_cast<double>(row.kernel->bytes) * per_nanosecond);
    return figures + row.kernel->name + "\n";
  }

  /// Keeps the rows in order of falling time.
  void add(const CompiledKernel& kernel, double seconds) {
    const std::lock_guard lock(mutex_);
    auto row = std::find_if(rows_.begin(), rows_.end(), [&](const Row& other) { return other.kernel == &kernel; });
    if (row == rows_.end()) row = rows_.insert(row, {&kernel, 0, 0});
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

 private:
  mutable std::mutex mutex_;
  std::vector<Row> rows_;
};

}  // namespace tinygrad::detail

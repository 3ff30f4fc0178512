// Times a step the way timing.py does.
#pragma once

#include <algorithm>
#include <chrono>
#include <fstream>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

namespace bench {

using Step = std::function<void()>;

inline double seconds_of(const Step& step) {
  const auto start = std::chrono::steady_clock::now();
  step();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// `getrusage` would give no less than the peak of the process that started this one.
inline long peak_resident_mb() {
  std::ifstream status("/proc/self/status");
  long kib = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:" && status >> kib) return kib / 1024;
  }
  throw std::runtime_error("/proc/self/status does not give the peak resident memory");
}

struct Timing {
  double median_ms;
  double best_ms;
  double first_step_seconds;
  long peak_rss_mb;
};

inline Timing measure(const Step& step, double least_seconds) {
  constexpr int warmup_steps = 3;
  constexpr std::size_t least_steps = 5;

  const double first = seconds_of(step);
  for (int i = 1; i < warmup_steps; ++i) step();
  std::vector<double> times;
  for (double total = 0; times.size() < least_steps || total < least_seconds;)
    total += times.emplace_back(seconds_of(step));
  std::sort(times.begin(), times.end());
  return {times[times.size() / 2] * 1e3, times.front() * 1e3, first, peak_resident_mb()};
}

}  // namespace bench

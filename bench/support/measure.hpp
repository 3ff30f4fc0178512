// Times a step the way timing.py does.
#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <functional>
#include <string>
#include <vector>

namespace bench {

using Step = std::function<void()>;

inline double seconds_of(const Step& step) {
  const auto start = std::chrono::steady_clock::now();
  step();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// `getrusage` gives no less than the peak of the process that started this one, so it serves only where the system
/// has no VmHWM, as on macOS and in some sandboxes.
inline long peak_resident_mb() {
  std::ifstream status("/proc/self/status");
  long kib = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:" && status >> kib) return kib / 1024;
  }
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
#ifdef __APPLE__
  return usage.ru_maxrss / 1024 / 1024;  // It counts bytes there.
#else
  return usage.ru_maxrss / 1024;
#endif
}

struct Timing {
  double median_ms;
  double best_ms;
  double first_step_seconds;
  long peak_rss_mb;
};

/// `first_step` is timed on its own, and is the first of the warm-up steps.
inline Timing measure(const Step& first_step, const Step& step, double least_seconds) {
  constexpr int warmup_steps = 3;
  constexpr std::size_t least_steps = 5;

  const double first = seconds_of(first_step);
  for (int i = 1; i < warmup_steps; ++i) step();
  std::vector<double> times;
  for (double total = 0; times.size() < least_steps || total < least_seconds;)
    total += times.emplace_back(seconds_of(step));
  std::sort(times.begin(), times.end());
  return {times[times.size() / 2] * 1e3, times.front() * 1e3, first, peak_resident_mb()};
}

}  // namespace bench

// Times consecutive stretches of work.
#pragma once

#include <chrono>
#include <utility>

namespace bench {

class Stopwatch {
 public:
  /// The milliseconds since the last lap, or since construction.
  double lap_ms() {
    const Clock::time_point now = Clock::now();
    return std::chrono::duration<double, std::milli>(now - std::exchange(start_, now)).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

}  // namespace bench

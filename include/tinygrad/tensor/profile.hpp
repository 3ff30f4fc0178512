// Times kernels.
#pragma once

#include <memory>
#include <string>

#include "tinygrad/waist/api.hpp"

namespace tinygrad {

/// Times each kernel that any thread runs while it lives.
class Profile {
 public:
  /// One line for each kernel, the most costly first.
  [[nodiscard]] std::string table() const { return detail::timings_table(*timings_); }

  /// Writes each run of a kernel so far, and the time spent compiling, as JSON that Perfetto opens.
  void save_trace(const std::string& path) const { detail::save_trace(*timings_, path); }

 private:
  std::shared_ptr<detail::Timings> timings_ = detail::start_timings();
};

}  // namespace tinygrad

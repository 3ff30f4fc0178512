// Times kernels.
#pragma once

#include <memory>
#include <string>

#include "tinygrad/engine/api.hpp"

namespace tinygrad {

/// Times each kernel that any thread runs while it lives.
class Profile {
 public:
  /// One line for each kernel, the most costly first.
  [[nodiscard]] std::string table() const { return detail::timings_table(*timings_); }

 private:
  std::shared_ptr<detail::Timings> timings_ = detail::start_timings();
};

}  // namespace tinygrad

// Reaches into the engine: other settings for a scope, and how often the device was asked for memory.
#pragma once

#include <cstdint>
#include <utility>

#include "tinygrad/base/context.hpp"
#include "tinygrad/base/ref.hpp"
#include "tinygrad/base/settings.hpp"
#include "tinygrad/engine/state.hpp"

namespace tests {

class Tuning {
 public:
  explicit Tuning(tinygrad::detail::Settings settings) : settings_(std::move(settings)) {}

 private:
  tinygrad::detail::Settings settings_;
  tinygrad::detail::Override<const tinygrad::detail::Settings*> active_{tinygrad::detail::thread_context().settings,
                                                                        &settings_};
};

inline std::int64_t device_allocations() {
  return tinygrad::detail::engine().devices.get_default().pool.usage().allocations;
}

}  // namespace tests

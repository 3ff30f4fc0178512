// Reaches into the engine: other settings for a scope, and how often the device was asked for memory.
#pragma once

#include <cstdint>
#include <utility>

#include "tinygrad/base/context.hpp"
#include "tinygrad/base/override.hpp"
#include "tinygrad/base/settings.hpp"
#include "tinygrad/engine/engine_state.hpp"

namespace tests {

class Tuning {
 public:
  explicit Tuning(tinygrad::detail::Settings settings) : settings_(std::move(settings)) {}

 private:
  tinygrad::detail::Settings settings_;
  tinygrad::detail::Override<const tinygrad::detail::Settings*> active_{tinygrad::detail::thread_context().settings,
                                                                        &settings_};
};

/// For a fuzzer's seed. Tiny caches make small tensors take the paths that large ones do.
inline tinygrad::detail::Settings settings_for(std::int64_t seed) {
  using namespace tinygrad::detail;
  Settings settings;
  const Target cramped{.l1_bytes = 1 << 10, .l2_bytes = 8 << 10, .has_bfloat16_dots = true};
  switch (seed % 6) {
    case 0: settings.noopt = true; break;
    case 1: settings.target = cramped; break;
    case 2:
      settings.target = Target{.vector_bytes = 64,
                               .vector_registers = 32,
                               .l1_bytes = 2 << 10,
                               .l2_bytes = 32 << 10,
                               .has_bfloat16_dots = true};
      break;
    case 3:
      settings.target = Target{.vector_bytes = 32, .has_fma = true, .l1_bytes = 2 << 10, .l2_bytes = 16 << 10};
      break;
    default: break;
  }
  // Likewise a GPU with one compute unit.
  if (Target gpu = engine().devices.get_default().runtime->target(); gpu.is_gpu() && settings.target) {
    gpu.compute_units = 1;
    settings.target = gpu;
  }
  return settings;
}

inline std::int64_t device_allocations() {
  return tinygrad::detail::engine().devices.get_default().pool.usage().allocations;
}

}  // namespace tests

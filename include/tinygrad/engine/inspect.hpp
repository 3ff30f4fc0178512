// Counters, profiles and devices, as users see them.
#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "tinygrad/engine/api.hpp"
#include "tinygrad/engine/state.hpp"

namespace tinygrad {

TINYGRAD_API Counters counters() {
  detail::Engine& state = detail::engine();
  const detail::MemoryPool::Usage memory = state.pool.usage();
  return {.kernels = state.kernels_run,
          .flops = state.flops,
          .bytes = state.bytes,
          .memory_used = memory.used,
          .memory_peak = memory.peak,
          .compiles = state.compiles,
          .tensors = detail::process_context().live_tensors};
}

TINYGRAD_API void reset_counters() {
  detail::Engine& state = detail::engine();
  state.kernels_run = state.flops = state.bytes = state.compiles = 0;
  state.pool.reset_peak();
}

namespace detail {

inline void stop_timings(Timings* timings) {
  const std::unique_ptr<Timings> owned(timings);
  const std::lock_guard lock(engine().profile_mutex);
  std::erase(engine().profiles, timings);
  engine().profiling = !engine().profiles.empty();
}

TINYGRAD_API std::shared_ptr<Timings> start_timings() {
  Engine& state = engine();
  std::shared_ptr<Timings> timings(new Timings, stop_timings);
  const std::lock_guard lock(state.profile_mutex);
  state.profiles.push_back(timings.get());
  state.profiling = true;
  return timings;
}

TINYGRAD_API std::string timings_table(const Timings& timings) { return timings.table(); }

TINYGRAD_API std::string find_device(const std::string& name) { return usual_device_name(name); }
TINYGRAD_API std::string default_device() { return engine().device->name(); }

/// The one device is always the default.
TINYGRAD_API void set_default_device(const std::string& name) { usual_device_name(name); }

TINYGRAD_API void synchronize(const std::string& name) {
  usual_device_name(name);
  engine().device->wait();
}

}  // namespace detail
}  // namespace tinygrad

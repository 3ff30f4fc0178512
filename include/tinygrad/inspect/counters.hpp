// Counters, profiles and settings, as users see them.
#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "tinygrad/engine/engine_state.hpp"
#include "tinygrad/inspect/trace.hpp"
#include "tinygrad/io/atomic_save.hpp"
#include "tinygrad/runtime/notices.hpp"
#include "tinygrad/waist/api.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad {

TINYGRAD_API Counters counters() {
  detail::Engine& state = detail::engine();
  detail::MemoryPool::Usage memory;
  state.devices.for_each_pool([&](detail::MemoryPool& pool) {
    const detail::MemoryPool::Usage own = pool.usage();
    memory.used += own.used;
    memory.peak += own.peak;
  });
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
  state.devices.for_each_pool([](detail::MemoryPool& pool) { pool.reset_peak(); });
}

namespace detail {

inline void stop_timings(Timings* timings) {
  const std::unique_ptr<Timings> owned(timings);
  const std::lock_guard lock(engine().profile_mutex);
  engine().profiles.erase_if([&](const TimeObserver* profile) { return profile == timings; });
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

TINYGRAD_API void save_trace(const Timings& timings, const std::string& path) {
  const std::string text = trace_text(timings);
  const std::string_view whole = text;
  io::save_atomically(path, {&whole, 1});
}

TINYGRAD_API const Settings& settings_in_force() { return current_settings(); }
TINYGRAD_API void show_notices() { print_notices(); }

}  // namespace detail
}  // namespace tinygrad
TINYGRAD_END_COLD

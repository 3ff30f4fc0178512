// The engine's state: one for the process, never destroyed so that tensors may outlive `main`, and one for each thread.
#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdio>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "tinygrad/base/hash.hpp"
#include "tinygrad/base/settings.hpp"
#include "tinygrad/engine/backends.hpp"
#include "tinygrad/graph/value.hpp"
#include "tinygrad/inspect/timings.hpp"
#include "tinygrad/runtime/group.hpp"

namespace tinygrad::detail {

template <class T>
using ByWords = std::unordered_map<std::vector<i64>, T, WordsHash>;

using WeakValues = std::vector<Ref<Value>::Weak>;

/// Makes the object for a thread's `slot`, and deletes it when the thread ends. Static destructors run after that, and
/// may use tensors, so they get another, which is never deleted.
template <class State>
TINYGRAD_OUTLINE State& start_for_thread(State*& slot) {
  struct Deleter {
    State*& slot;
    ~Deleter() { delete std::exchange(slot, nullptr); }
  };
  static thread_local const Deleter deleter{slot};
  slot = new State;
  return *slot;
}

inline namespace v1 {

struct Engine {
  const Settings settings = settings_from_environment();
  DeviceTable devices{settings};

  /// Guards the operands and buffers of all values. Nothing runs or compiles under it.
  std::mutex graph_mutex;
  std::condition_variable landed;  ///< some values are no longer in flight

  std::mutex cache_mutex;
  ByWords<CompiledKernel> kernels;
  ByWords<std::shared_ptr<const Program>> programs;
  i64 program_key_words = 0;

  std::atomic<i64> kernels_run{0};
  std::atomic<i64> flops{0};
  std::atomic<i64> bytes{0};
  std::atomic<i64> compiles{0};

  std::atomic<Group*> group{nullptr};  ///< if the job has several ranks

  std::mutex profile_mutex;
  std::vector<Timings*> profiles;
  std::atomic<bool> profiling{false};
};

struct EngineThread {
  WeakValues pending;  ///< assigned since the last realize
  u64 random_state = scramble(process_context().next_random_stream.fetch_add(1));
  Ref<Cell> random_cell;  ///< mirrors `random_state`, once someone has asked for it
  u64 random_serial = 0;  ///< of the value last put there
};

TINYGRAD_SHARED inline Engine& engine() {
  static Engine& instance = *new Engine;
  return instance;
}

TINYGRAD_SHARED inline EngineThread& engine_thread() {
  static constinit thread_local EngineThread* state = nullptr;
  return state != nullptr ? *state : start_for_thread(state);
}

/// The values that this thread gave to tensors while they were lazy.
TINYGRAD_SHARED inline WeakValues& thread_backlog() {
  static constinit thread_local WeakValues* backlog = nullptr;
  return backlog != nullptr ? *backlog : start_for_thread(backlog);
}

}  // namespace v1

inline const Settings& current_settings() {
  const Settings* scoped = thread_context().settings;
  return scoped != nullptr ? *scoped : engine().settings;
}

/// Tells the profiles of a kernel that has just run or, with none, of a program that has just been made.
inline void report_time(const CompiledKernel* kernel, const Device& device, double seconds) {
  if (kernel != nullptr && current_settings().debug >= 2)
    std::fputs(Timings::format_with_units({kernel, 1, seconds}).c_str(), stderr);
  const std::lock_guard lock(engine().profile_mutex);
  for (Timings* profile : engine().profiles) profile->add(kernel, device, seconds);
}

inline const Target& target_for(const OpenDevice& device) {
  const std::optional<Target>& other = current_settings().target;
  const Target& own = device.runtime->target();
  return other && other->language == own.language ? *other : own;
}

/// The settings that kernels and programs depend on, to start their keys with.
inline std::vector<i64> tuning_key(const OpenDevice& device) {
  const Settings& settings = current_settings();
  const Target& target = target_for(device);
  return {static_cast<i64>(device.serial),
          settings.tf32,
          settings.noopt,
          settings.winograd,
          settings.beam,
          target.vector_bytes,
          target.vector_registers,
          target.has_fma,
          target.l1_ways,
          target.l1_bytes,
          target.l2_bytes,
          target.max_buffers,
          target.compute_units,
          target.max_threads,
          target.warp,
          target.shared_bytes,
          static_cast<i64>(target.matrix_units)};
}

}  // namespace tinygrad::detail

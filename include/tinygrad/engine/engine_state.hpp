// The engine's state: one for the process, never destroyed so that tensors may outlive `main`, and one for each thread.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "tinygrad/base/settings.hpp"
#include "tinygrad/compiler/program/isolated_kernel.hpp"
#include "tinygrad/engine/device_table.hpp"
#include "tinygrad/engine/observer.hpp"
#include "tinygrad/graph/value.hpp"
#include "tinygrad/runtime/group.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

using WeakValues = Vector<WeakRef<Value>>;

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

inline namespace v2 {

struct Engine {
  const Settings settings = settings_from_environment();
  DeviceTable devices{settings};

  /// Guards the operands and buffers of all values. Nothing runs or compiles under it.
  std::mutex graph_mutex;
  std::condition_variable landed;  ///< some values are no longer in flight

  std::atomic<i64> kernels_run{0};
  std::atomic<i64> flops{0};
  std::atomic<i64> bytes{0};
  std::atomic<i64> compiles{0};

  std::atomic<Group*> group{nullptr};  ///< if the job has several ranks

  std::mutex profile_mutex;
  Vector<TimeObserver*> profiles;
  std::atomic<bool> profiling{false};
};

struct EngineThread {
  WeakValues pending;  ///< assigned since the last realize
  u64 random_state = scramble(process_context().next_random_stream.fetch_add(1));
  Ref<Cell> random_cell;  ///< mirrors `random_state`, once someone has asked for it
  u64 random_serial = 0;  ///< of the value last put there
  Closure<void(const IsolatedKernel&, const CompileOptions&)> inspect_kernel;  ///< for tests: those of each new program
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

}  // namespace v2

inline const Settings& current_settings() {
  const Settings* scoped = thread_context().settings;
  return scoped != nullptr ? *scoped : engine().settings;
}

/// Tells the profiles of what has just ended.
inline void report_time(const TimedCall& call, const Device& device, double seconds) {
  if (call.kernel != nullptr && current_settings().debug >= 2) print_kernel_time(call, seconds);
  const std::lock_guard lock(engine().profile_mutex);
  for (TimeObserver* profile : engine().profiles) profile->add(call, device, seconds);
}

inline CompileOptions options_for(const OpenDevice& device) {
  const Settings& settings = current_settings();
  const Target& own = device.runtime->target();
  const bool imitates = settings.target && settings.target->language == own.language;
  return {.target = imitates ? *settings.target : own,
          .plain_loops = settings.noopt,
          .winograd = settings.winograd,
          .tf32 = settings.tf32,
          .beam = settings.beam};
}

/// Appends to a list that is only ever read for the values that are `still_wanted`, and drops the others when it is
/// full. So the list stays in proportion to those.
inline void append_pruning(WeakValues& list, const Ref<Value>& value, bool (*still_wanted)(const WeakRef<Value>&)) {
  if (list.size() == list.capacity()) {
    list.erase_if([&](const WeakRef<Value>& earlier) { return !still_wanted(earlier); });
    list.reserve(2 * i64{list.size()});
  }
  list.push_back(WeakRef<Value>(value));
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

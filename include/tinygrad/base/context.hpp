// The state that building a graph needs: one context for the process and one for each thread.
#pragma once

#include <atomic>

#include "tinygrad/base/config.hpp"
#include "tinygrad/base/override.hpp"
#include "tinygrad/base/stay_loaded.hpp"

namespace tinygrad::detail {

class Tracer;
struct LengthLog;
struct Settings;

// The version keeps libraries built against different releases from sharing state.
inline namespace v2 {

struct ProcessContext {
  std::atomic<u64> next_serial{1};  ///< orders values, histories and recordings by creation
  std::atomic<u64> next_random_stream{0};
  std::atomic<i64> live_tensors{0};
};

struct ThreadContext {
  bool no_grad = false;
  bool training = false;
  bool defers_backlog = false;
  u64 recording = 0;                   ///< the serial of the `jit` recording under way, or 0
  Tracer* tracer = nullptr;            ///< set while `recording` is
  LengthLog* lengths = nullptr;        ///< likewise
  const Settings* settings = nullptr;  ///< overrides the environment's
  i64 bytes_taken = 0;                 ///< for values and buffers, since the thread last looked at its backlog
  const char* operation = "";          ///< the name of the one that is being lowered or differentiated
  bool differentiates = false;
};

TINYGRAD_SHARED inline ProcessContext& process_context() {
  static constinit ProcessContext context;
  return context;
}

TINYGRAD_SHARED inline ThreadContext& thread_context() {
  static constinit thread_local ThreadContext context;
  return context;
}

}  // namespace v2

/// While it lives, this thread computes nothing unasked, as that would cut up a step that is half assigned.
inline Override<bool> without_backlog() { return {thread_context().defers_backlog, true}; }

inline u64 next_serial() { return process_context().next_serial.fetch_add(1, std::memory_order_relaxed); }

}  // namespace tinygrad::detail

// Each thread's generator. Its state is one word, which each draw takes as its key and then steps on.
#pragma once

#include "tinygrad/engine/cells.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

inline void publish_random_state(EngineThread& thread) {
  const Var state = from_host(DType::u64, {}, &thread.random_state, nullptr);
  set_value(*thread.random_cell, state.value);
  thread.random_serial = state.value->serial;
}

/// Returns the key of the first of `draws` draws.
inline u64 advance_random_state(u64 draws) {
  EngineThread& thread = engine_thread();
  const bool was_loaded = thread.random_cell && thread.random_cell->content.value->serial != thread.random_serial;
  if (was_loaded) to_host(thread.random_cell->content, &thread.random_state);
  const u64 key = std::exchange(thread.random_state, thread.random_state + draws * golden_ratio);
  if (thread.random_cell) publish_random_state(thread);
  return key;
}

TINYGRAD_API Var next_random_key() {
  if (Tracer* tracer = thread_context().tracer) return Var(tracer->random_key) + tracer->draws++ * golden_ratio;
  return detach(Var::weak_scalar(Op::number, advance_random_state(1)));
}

TINYGRAD_API Ref<Cell> random_state_cell() {
  if (thread_context().recording != 0) fail("random_state", "cannot be used while jit records");
  EngineThread& thread = engine_thread();
  if (!thread.random_cell) {
    thread.random_cell = Ref<Cell>::make();
    publish_random_state(thread);
  }
  return thread.random_cell;
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

TINYGRAD_API void tinygrad::manual_seed(std::uint64_t seed) {
  if (detail::thread_context().recording != 0) detail::fail("manual_seed", "cannot be called while jit records");
  detail::EngineThread& thread = detail::engine_thread();
  thread.random_state = detail::scramble(~seed);  // Inverted, to keep clear of the threads' unseeded streams.
  if (thread.random_cell) detail::publish_random_state(thread);
}

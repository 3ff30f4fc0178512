// A lazy tensor keeps all that it is made from. So a loop that adds up a count, and reads it only at the end, would
// keep every batch. Now and then such tensors are therefore computed without being asked for.
#pragma once

#include <mutex>
#include <new>
#include <utility>

#include "tinygrad/engine/realize.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// Those of `candidates` that the program still holds, and that are far smaller than what only lazy values keep alive
/// for them. None, unless all that comes to `least_bytes`.
inline Values hoarders_among(const Values& candidates, i64 least_bytes) {
  const std::lock_guard lock(engine().graph_mutex);
  LazyWalk walk;
  walk.visit_all(candidates);
  HashMap<const Value*, long> known_owners;
  for (const Ref<Value>& candidate : candidates) ++known_owners[candidate.get()];
  for (const Link value : walk.lazy) {
    for (const Ref<Value>& operand : value->operands) ++known_owners[operand.get()];
  }
  const auto is_held = [&](const Ref<Value>& value) { return value.owners() > known_owners[value.get()]; };

  // What is reached in two ways counts twice here, but once in the total.
  HashMap<const Value*, double> kept_bytes;
  i64 total_bytes = walk.lazy.size() * i64{sizeof(Value)};
  for (const Link value : walk.lazy) {
    double bytes = sizeof(Value);
    for (const Ref<Value>& operand : value->operands) {
      const auto [kept, is_input] = kept_bytes.insert(operand.get());  // Lazy operands have come before.
      if (is_input && !is_held(operand)) {
        kept = static_cast<double>(operand->buffer->bytes());
        total_bytes += operand->buffer->bytes();
      }
      bytes += kept;
    }
    kept_bytes[value.get()] = bytes;
  }
  if (total_bytes < least_bytes) return {};

  Values hoarders;
  for (const Ref<Value>& value : candidates) {
    const auto own_bytes = static_cast<double>(value->shape.product() * bytes_of(value->dtype));
    if (!value->buffer && is_held(value) && kept_bytes[value.get()] > 2 * own_bytes) hoarders.push_back(value);
  }
  return hoarders;
}

inline Values living(const WeakValues& values) {
  Values alive;
  for (const WeakRef<Value>& weak : values) {
    if (Ref<Value> value = weak.lock()) alive.push_back(std::move(value));
  }
  return alive;
}

/// Notes that a tensor now has the value `content`. If the thread has taken much memory since it last looked, this
/// computes the hoarders among such values.
inline void add_to_backlog(const Var& content) {
  constexpr i64 bytes_between_looks = i64{32} << 20;
  ThreadContext& thread = thread_context();
  if (thread.recording != 0) return;
  WeakValues& backlog = thread_backlog();
  // Computing a value frees nothing that its gradient needs.
  if (content.value->op != Op::input && !content.history)
    append_pruning(backlog, content.value, [](const WeakRef<Value>& weak) { return !weak.expired(); });
  if (thread.defers_backlog || thread.bytes_taken < bytes_between_looks) return;

  try {
    const Values hoarders = hoarders_among(living(backlog), bytes_between_looks / 2);
    if (!hoarders.empty()) realize_values(hoarders);
  } catch (const Error&) {           // A value that fails is left for its own readers to report.
  } catch (const std::bad_alloc&) {  // Nobody asked for this work, so nobody is told.
  }
  thread.bytes_taken = 0;
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

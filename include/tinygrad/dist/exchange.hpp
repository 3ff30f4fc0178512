// Collectives in the graph. Every rank must make the same ones in the same order, so none is ever left lazy or dropped.
#pragma once

#include <string>

#include "tinygrad/engine/cells.hpp"
#include "tinygrad/ir/collective_attributes.hpp"

namespace tinygrad::detail {

TINYGRAD_API Ranks ranks() {
  const Group* group = engine().group;
  return group != nullptr ? group->ranks() : Ranks{};
}

TINYGRAD_API void join_group(Group* group) { engine().group = group; }

TINYGRAD_API void take_share_of_host(int threads, int local_rank) {
  auto& cpu = static_cast<CpuDevice&>(*engine().devices.host().runtime);
  if (engine().settings.threads == 0 && threads != cpu.threads()) {
    cpu.set_threads(threads);
    announce(engine().settings.debug, text_of("CPU: threads: ", threads, ", as this rank's share of the host"));
  }
  engine().devices.spread_default(local_rank);
}

TINYGRAD_API const Placement* device_for_rank(const std::string& backend, int local_rank) {
  return &engine().devices.open_for_rank(backend, local_rank);
}

TINYGRAD_API Var exchange(const Collective& collective, const Vector<Var>& parts, bool is_urgent) {
  if (any_of(parts, [](const Var& part) { return part.is_bounded(); }))
    fail(collective.name(), "needs fixed extents, as ranks may have different lengths; use padded()");
  Ints shape = parts[0].shape();
  for (int i = 1; i < parts.size(); ++i) shape[0] += parts[i].shape()[0];
  Tracer* tracer = thread_context().tracer;
  const i64 position = tracer != nullptr ? tracer->collective_count++ : 0;
  const Ref<Value> result = make_value(Op::collective, parts[0].dtype(), shape, parts, encode(collective, position));
  if (tracer != nullptr) {
    result->is_urgent = is_urgent;
    tracer->collectives.push_back(result);
  } else {
    // On its own, because a realize that fails along with pending values is tried again.
    realize(parts);
    realize_together({result}, nullptr);
  }
  return Var(result);
}

}  // namespace tinygrad::detail

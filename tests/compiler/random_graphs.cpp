// Random graphs through the whole compiler, tuned for several machines and plain, against the reference evaluator.
#include <doctest/doctest.h>

#include <vector>

#include "random_graph.hpp"
#include "tuning.hpp"

namespace tinygrad::detail {
namespace {

/// Tiny caches make small tensors take the paths that large ones do.
Settings settings_for(i64 seed) {
  Settings settings;
  const Target cramped{.l1_bytes = 1 << 10, .l2_bytes = 8 << 10};
  switch (seed % 6) {
    case 0: settings.noopt = true; break;
    case 1: settings.target = cramped; break;
    case 2:
      settings.target = Target{.vector_bytes = 64, .vector_registers = 32, .l1_bytes = 2 << 10, .l2_bytes = 32 << 10};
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

void check_graph(i64 seed, void (RandomGraph::*grow)()) {
  CAPTURE(seed);
  RandomGraph graph(seed);
  (graph.*grow)();
  const std::vector<Var> outputs = graph.outputs();
  for (const Var& output : outputs) graph.evaluate(output.value);

  const tests::Tuning tuning(settings_for(seed));
  CHECK_NOTHROW(detail::realize(outputs));
  for (const Var& output : outputs) CHECK(error_of(reference::read_back(output), graph.evaluate(output.value)) < 2e-4);
}

}  // namespace

TEST_CASE("random graphs match the reference") {
  for (const i64 seed : seeds(90)) check_graph(seed, &RandomGraph::grow_freely);
}

TEST_CASE("random networks match the reference") {
  for (const i64 seed : seeds(48)) check_graph(seed, &RandomGraph::grow_like_a_network);
}

}  // namespace tinygrad::detail

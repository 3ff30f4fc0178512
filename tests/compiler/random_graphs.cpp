// Random graphs through the whole compiler, tuned for several machines and plain, against the reference evaluator.
#include <doctest/doctest.h>

#include <vector>

#include "random_graph.hpp"
#include "tuning.hpp"

namespace tinygrad::detail {
namespace {

void check_graph(i64 seed, void (RandomGraph::*grow)()) {
  CAPTURE(seed);
  RandomGraph graph(seed);
  (graph.*grow)();
  const Vector<Var> outputs = graph.outputs();
  for (const Var& output : outputs) graph.evaluate(output.value);

  const tests::Tuning tuning(tests::settings_for(seed));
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

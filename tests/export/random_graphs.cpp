// Random graphs as C programs under the sanitizers, for every target, against the reference evaluator.
#include <doctest/doctest.h>

#include <unordered_map>
#include <vector>

#include "compiled.hpp"
#include "compiler/random_graph.hpp"
#include "tinygrad/base/settings.hpp"

namespace tinygrad::detail {
namespace {

/// A recording takes what was made outside it as an input, so the graph is made again inside.
Var made_again(const Ref<Value>& value, std::unordered_map<const Value*, Var>& made) {
  if (value->buffer) return Var(value);
  if (const auto known = made.find(value.get()); known != made.end()) return known->second;
  Vector<Var> operands;
  for (const Ref<Value>& operand : value->operands) operands.push_back(made_again(operand, made));
  return made[value.get()] = Var(make_value(value->op, value->dtype, value->shape, operands, value->attributes));
}

void check_graph(i64 seed) {
  CAPTURE(seed);
  RandomGraph graph(seed);
  seed % 3 == 0 ? graph.grow_like_a_network() : graph.grow_freely();
  const Vector<Var> outputs = graph.outputs();
  const auto step = [&](const Cells& /*arguments*/) {
    std::unordered_map<const Value*, Var> made;
    Cells results;
    for (const Var& output : outputs) results.push_back(make_cell(made_again(output.value, made)));
    return results;
  };

  const tests::TemporaryFolder folder;
  const std::vector<std::string> targets{"native", "portable", "sse2", "portable", "avx512", "neon", "native"};
  const Settings plain{.noopt = true};
  const Override settings(thread_context().settings, seed % 7 == 6 ? &plain : nullptr);
  export_recorded({.path = folder / "model",
                   .names = {},
                   .target = item(targets, seed % 7),
                   .weights = seed % 4 == 0 ? Weights::embedded : Weights::file,
                   .timing = false,
                   .main = true,
                   .threads = 2,
                   .prepare = seed % 5 == 0},
                  {}, step);
  // Some warnings need the optimiser, and the sanitizers are far quicker to build without it.
  const std::string optimised = seed % 2 == 0 ? "gcc -O2 -march=native" : "clang -O2";
  tests::output_of("cd " + folder.path() + " && " + optimised + tests::strict +
                   "model.c -lm && ./a.out --out optimised && gcc -fopenmp" + tests::strict + tests::sanitized +
                   "model.c -lm && ./a.out --out sanitized");

  for (const char* build : {"optimised", "sanitized"}) {
    const std::string results = tests::read_file(folder / build);
    const char* next = results.data();
    for (const Var& output : outputs) {
      const reference::Array got = reference::read_back(from_host(output.dtype(), output.shape(), next));
      CHECK(reference::error_of(got, graph.evaluate(output.value)) < 2e-4);
      next += output.numel() * bytes_of(output.dtype());
    }
  }
}

}  // namespace

TEST_CASE("random graphs match the reference as exported C") {
  for (const i64 seed : seeds(7)) check_graph(seed);
}

}  // namespace tinygrad::detail

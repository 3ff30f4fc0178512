// The tilings that a search may reach, and the waits between a replay's launches.
#include "against_cpu.hpp"
#include "tinygrad/compiler/program/dependencies.hpp"
#include "tinygrad/compiler/schedule/schedule.hpp"
#include "tinygrad/engine/search.hpp"
#include "tinygrad/graph/translate.hpp"

namespace tinygrad::detail {
namespace {

using tests::whole_numbers;

/// A search would only drop a wrong tiling, so this is where one shows.
void check_neighbours(const Var& result) {
  const OpenDevice& device = opened(*placement_of(tests::gpu()));
  Target target = tests::gpu_target();
  target.compute_units = 1;
  const Values roots{result.value};
  Translator graph;
  graph.append(roots);
  graph.computation.outputs.push_back({graph.step_of(roots[0])});
  Conditions conditions{.input_orders = {}, .target = target, .product_time = product_time_on(target, false)};
  for (const Link input : graph.inputs) conditions.input_orders.push_back((*input)->buffer->order);
  const Schedule schedule = make_schedule(graph.computation, conditions);
  const IsolatedKernel isolated(schedule.kernels[0], access_bytes);

  std::vector<Tiling> tilings = tilings_near(isolated.kernel, target, tiling_by_rules(isolated.kernel, target, {}));
  REQUIRE(tilings.size() >= 4);
  tilings.emplace_back(GpuTiling());
  std::vector<CompiledKernel> kernels(tilings.size());
  std::vector<Source> sources;
  for (std::size_t i = 0; i < tilings.size(); ++i)
    sources.push_back(generate(isolated, target, tilings[i], kernels[i]));
  const std::vector<Binary> binaries = device.runtime->compile(sources);
  for (std::size_t i = 0; i < tilings.size(); ++i) kernels[i].entries = binaries[i].entries;
  Trial trial(device, isolated, kernels.back());
  for (std::size_t i = 0; i + 1 < tilings.size(); ++i)
    CHECK_MESSAGE(trial.agrees(kernels[i]), describe_tiling(tilings[i]));
}

}  // namespace

TEST_CASE("the neighbours of a tiling agree with plain loops" * doctest::test_suite("long")) {
  check_neighbours(ops::softmax(whole_numbers({30, 200}), 1));
  check_neighbours(ops::sum(whole_numbers({300, 40}), {0}));
  check_neighbours(ops::cumsum(whole_numbers({3, 500}), 1));
  check_neighbours(ops::matmul(whole_numbers({130, 72}), whole_numbers({72, 100})));
  check_neighbours(ops::matmul(whole_numbers({128, 160}, DType::f16), whole_numbers({160, 120}, DType::f16)));
}

TEST_CASE("a search changes no exact result") {
  Settings settings = engine().settings;
  settings.beam = 1;
  const Var x = whole_numbers({256, 256});
  const Var wanted = ops::max(x * x, {0});
  detail::realize({wanted});
  const tests::Tuning tuning(settings);
  tests::check_same(tensor_of<AnyTensor>(ops::max(x * x, {0})), tensor_of<AnyTensor>(wanted));
}

TEST_CASE("a launch waits for those that wrote what it uses, or use what it writes") {
  CompiledKernel copy;
  copy.arguments = {{DType::u8, 100, false}, {DType::u8, 100, true}};
  copy.entries = {nullptr};
  const std::vector<Program::Call> calls{
      {&copy, {{0, 0}, {1, 0}}},  {&copy, {{0, 0}, {1, 100}}}, {&copy, {{1, 50}, {2, 0}}},
      {&copy, {{3, 0}, {0, 99}}}, {&copy, {{2, 0}, {1, 0}}},   {&copy, {{3, 0}, {3, 100}}},
  };
  CHECK(dependencies_of(calls) == Dependencies{{}, {}, {0, 1}, {0, 1}, {2, 0, 2}, {}});
}

}  // namespace tinygrad::detail

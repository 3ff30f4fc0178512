// The tilings that a search may reach, and the waits between a replay's launches.
#include "against_cpu.hpp"
#include "support/computation.hpp"
#include "tinygrad/compiler/program/dependencies.hpp"
#include "tinygrad/engine/search.hpp"

namespace tinygrad::detail {
namespace {

using tests::whole_numbers;

/// A search would only drop a wrong tiling, so this is where one shows.
void check_neighbours(const Var& result) {
  const OpenDevice& device = opened(*placement_of(tests::gpu()));
  Target target = tests::gpu_target();
  target.compute_units = 1;
  const CompileOptions options{.target = target};
  const Schedule schedule = CompilerInput({result.value}).schedule(options);
  const IsolatedKernel isolated(schedule.kernels[0], access_bytes);

  Vector<Tiling> tilings = tilings_near(isolated.kernel, target, tiling_by_rules(isolated.kernel, options));
  REQUIRE(tilings.size() >= 4);
  tilings.push_back({});
  Vector<GeneratedKernel> generated;
  for (const Tiling& tiling : tilings) generated.push_back(generate(isolated, target, tiling));
  const Vector<LoadedKernel> kernels = load_kernels(*device.runtime, generated);
  Trial trial(device, isolated, kernels.back());
  for (int i = 0; i + 1 < tilings.size(); ++i)
    CHECK_MESSAGE(trial.agrees(kernels[i]), describe_tiling(target, tilings[i]));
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
  constexpr auto tensor = GeneratedKernel::Role::tensor;
  GeneratedKernel copy;
  copy.arguments = {{tensor, DType::u8, 100, false}, {tensor, DType::u8, 100, true}};
  copy.entries = {{"copy", 1}};
  Program program;
  program.kernels = {Ref<const GeneratedKernel>::make(copy)};
  const Vector<Vector<Program::Location>> arguments{{{0, 0}, {1, 0}},  {{0, 0}, {1, 100}}, {{1, 50}, {2, 0}},
                                                    {{3, 0}, {0, 99}}, {{2, 0}, {1, 0}},   {{3, 0}, {3, 100}}};
  for (const Vector<Program::Location>& each : arguments) program.calls.push_back({CallKind::whole_kernel, 0, each});
  CHECK(dependencies_of(program, program.calls) == Vector<Vector<int>>{{}, {}, {0, 1}, {0, 1}, {2, 0, 2}, {}});
}

}  // namespace tinygrad::detail

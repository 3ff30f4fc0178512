// What the benchmarks would launch on an H100. Values cannot show any of this, so it looks at tilings and counts.
// It runs on the fake, which is told to run no kernel.
#include <map>
#include <string>
#include <vector>

#include "../../bench/support/workload.hpp"
#include "against_cpu.hpp"
#include "thread_work.hpp"

namespace tinygrad::detail {
namespace {

struct PlannedKernel {
  std::string description;
  Form form;
  i64 points;
  i64 columns;  ///< of its result
  i64 launches;
  bool multiplies;
  bool on_matrix_units;
  double fair_shares;
  double fair_shares_untuned;
  bool gives_scalar;
  i64 widened_elements;  ///< the most that it makes of narrow floats and stores as float32, partial sums aside
  i64 largest_argument;  ///< in elements
  bool loads_whole_vectors;
  bool stores_whole_vectors;
  std::string source;
};

/// Whether most of the bytes that `accesses` move to or from global memory go 16 at a time.
bool goes_by_whole_vectors(const Nodes& accesses) {
  i64 whole = 0;
  i64 all = 0;
  for (const Node access : accesses) {
    if (access->op != Op::load || buffer_space(access.buffer()) != Space::argument) continue;
    const int bytes = access->type.lanes * bytes_of(access.dtype());
    all += bytes;
    whole += bytes == access_bytes ? bytes : 0;
  }
  return 2 * whole > all;
}

PlannedKernel plan_of(const IsolatedKernel& isolated, const CompileOptions& options) {
  const Kernel& kernel = isolated.kernel;
  const Tiling tiling = tiling_by_rules(kernel, options);
  const LoopProgram loops = loops_of(isolated, options.target, tiling);
  const Optional<Matmul> matmul = as_matmul(kernel);
  const Nodes factors = matmul ? find_in(matmul->sum, Op::buffer) : kernel.find(Op::buffer);
  Nodes loaded;
  Nodes stored;
  for_each_statement(loops.functions[0].body, [&](const Statement& statement) {
    if (statement.kind == Statement::Kind::assign) stored.append(statement.targets);
    for (const Node node : reachable(statement.kind == Statement::Kind::copy ? statement.targets : statement.values)) {
      if (node->op == Op::load && factors.contains(node.buffer())) loaded.push_back(node);
    }
  });
  const MatrixUnits units = tiling.gpu.attention ? tiling.gpu.attention->units : tiling.gpu.blocking->units;
  PlannedKernel plan{.description = text_of(kernel_name(kernel), ": ", describe_tiling(options.target, tiling)),
                     .form = kernel.form,
                     .points = volume(kernel.axes()),
                     .columns = matmul ? volume(matmul->n) : INT64_MAX,
                     .launches = loops.functions.size(),
                     .multiplies = matmul || kernel.form == Form::attention || kernel.form == Form::block_product,
                     .on_matrix_units = units != MatrixUnits::none,
                     .fair_shares = fair_shares_of_busiest_thread(isolated, options.target, tiling),
                     .fair_shares_untuned =
                         kernel.form == Form::scatter ? fair_shares_of_busiest_thread(isolated, options.target, {}) : 0,
                     .gives_scalar = kernel.form == Form::reduce && kernel.outer.empty(),
                     .widened_elements = 0,
                     .largest_argument = 0,
                     .loads_whole_vectors = goes_by_whole_vectors(loaded),
                     .stores_whole_vectors = goes_by_whole_vectors(stored),
                     .source = render(loops, options.target.language)};
  const bool reads_narrow = any_of(kernel.find(Op::load), [](Node access) { return is_narrow_float(access.dtype()); });
  for (const Node buffer : reads_narrow && !(matmul && !matmul->g.empty()) ? kernel.written() : Nodes()) {
    if (buffer.dtype() == DType::f32) plan.widened_elements = std::max(plan.widened_elements, buffer_elements(buffer));
  }
  for (const Node buffer : loops.arguments)
    plan.largest_argument = std::max(plan.largest_argument, buffer_elements(buffer));
  return plan;
}

bench::Workloads all_workloads() {
  bench::Workloads all = bench::usual_workloads();
  all.merge(bench::large_workloads());
  return all;
}

/// The distinct kernels of a step.
const std::vector<PlannedKernel>& kernels_of(const std::string& name) {
  static std::map<std::string, std::vector<PlannedKernel>> known;
  if (known.contains(name)) return known[name];
  const bench::Workload workload = all_workloads().at(name)();
  std::vector<PlannedKernel>& kernels = known[name];
  const Override<decltype(EngineThread::inspect_kernel)> inspecting(
      engine_thread().inspect_kernel, [&](const IsolatedKernel& isolated, const CompileOptions& options) {
        kernels.push_back(plan_of(isolated, options));
      });
  workload.step();
  REQUIRE(!kernels.empty());
  return kernels;
}

TEST_CASE("no kernel gives a thread more than a few fair shares") {
  for (const auto& each : all_workloads()) {
    for (const PlannedKernel& kernel : kernels_of(each.first))
      CHECK_MESSAGE(kernel.fair_shares <= 8, each.first, ", ", kernel.description);
  }
  CHECK(kernels_of("scatter_histogram").back().fair_shares_untuned > 1000);
}

TEST_CASE("in mixed precision, every large product runs on the matrix units, and activations have 16 bits") {
  for (const std::string name :
       {"gpt2_train_mixed", "llama_train_mixed", "resnet50_train_mixed", "efficientnet_train_mixed"}) {
    int products = 0;
    bool is_before_loss = true;
    for (const PlannedKernel& kernel : kernels_of(name)) {
      INFO(name, ", ", kernel.description);
      if (is_before_loss) CHECK(kernel.widened_elements < 1'000'000);
      is_before_loss = is_before_loss && !kernel.gives_scalar;
      if (!kernel.multiplies || kernel.points < 100'000'000) continue;
      ++products;
      CHECK(kernel.on_matrix_units);
      CHECK(kernel.loads_whole_vectors);
      CHECK((kernel.stores_whole_vectors || kernel.columns < 32));
    }
    CHECK(products > 10);
  }
}

TEST_CASE("long attention is one launch, its gradients are two more, and none holds a square of scores") {
  constexpr i64 elements_of_queries = i64{4} * 16 * 4096 * 64;
  const std::vector<PlannedKernel>& forward = kernels_of("attention_4096_bfloat16");
  REQUIRE(forward.size() == 1);
  CHECK(forward[0].largest_argument == elements_of_queries);
  const bench::Workload workload = all_workloads().at("attention_4096_bfloat16")();
  workload.step();
  const long long warm = tests::count_on_fake("cuLaunchKernel");
  workload.step();
  CHECK(tests::count_on_fake("cuLaunchKernel") - warm == 1);

  i64 launches = 0;
  for (const PlannedKernel& kernel : kernels_of("attention_4096_bfloat16_train")) {
    CHECK(kernel.largest_argument <= elements_of_queries);
    if (kernel.form == Form::attention && kernel.on_matrix_units) launches += kernel.launches;
  }
  CHECK(launches == 3);
}

TEST_CASE("a prompt multiplies codes on the matrix units, and a token with dp4a") {
  const auto count = [](const std::string& name, const std::string& text) {
    return std::ranges::count_if(
        kernels_of(name), [&](const PlannedKernel& each) { return each.source.find(text) != std::string::npos; });
  };
  CHECK(count("llama_prompt", "= mma_bytes(") >= 4);
  CHECK(count("llama_decode", "dp4a") >= 5);
  for (const std::string name : {"llama_prompt", "llama_decode"}) {
    for (const PlannedKernel& kernel : kernels_of(name)) {
      INFO(name, ", ", kernel.description);
      CHECK(kernel.form != Form::contraction);
      CHECK(kernel.form != Form::scatter);
      if (kernel.form == Form::attention && name == "llama_decode") CHECK(kernel.launches == 2);
    }
  }
}

TEST_CASE("a decoded token is one graph launch, and the host waits for nothing") {
  const bench::Workload workload = all_workloads().at("llama_decode")();
  for (int i = 0; i < 3; ++i) workload.step();
  tests::gpu().synchronize();
  const std::map<std::string, int> wanted{{"cuGraphLaunch", 1},        {"cuLaunchKernel", 0},
                                          {"cuMemcpyDtoHAsync_v2", 0}, {"cuStreamSynchronize", 0},
                                          {"cuEventSynchronize", 0},   {"cuGraphInstantiateWithFlags", 0}};
  std::map<std::string, long long> before;
  for (const auto& each : wanted) before[each.first] = tests::count_on_fake(each.first.c_str());
  workload.step();
  for (const auto& each : wanted)
    CHECK_MESSAGE(tests::count_on_fake(each.first.c_str()) - before[each.first] == each.second, each.first);
}

TEST_CASE("what a kernel writes is restrict only if it has no barrier") {
  CHECK(kernels_of("stream_copy").at(0).source.find(", f32* __restrict__ data1)") != std::string::npos);
  CHECK(kernels_of("stream_softmax").at(0).source.find(", f32* data1)") != std::string::npos);
}

TEST_CASE("topk sorts a little of its axis, and a transposition goes through shared memory") {
  i64 sorted = 0;
  for (const PlannedKernel& kernel : kernels_of("topk_vocabulary"))
    sorted += kernel.form == Form::sort ? kernel.points : 0;
  CHECK(sorted > 0);
  CHECK(sorted < 256 * 50257 / 20);
  const PlannedKernel& turning = kernels_of("stream_transpose").at(0);
  CHECK(turning.loads_whole_vectors);
  CHECK(turning.stores_whole_vectors);
}

}  // namespace
}  // namespace tinygrad::detail

// The scheduler and the tilings without a device: how their work grows, and the machine code of the main tile.
#include <doctest/doctest.h>

#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

#include "support/sandbox.hpp"
#include "tinygrad/compiler/program/generate.hpp"
#include "tinygrad/compiler/schedule/schedule.hpp"
#include "tinygrad/graph/ops/neural.hpp"
#include "tinygrad/graph/translate.hpp"
#include "tinygrad/runtime/cpu/c_compiler.hpp"
#include "tinygrad/runtime/cpu/spawned_compiler.hpp"

namespace tinygrad::detail {
namespace {

Var placeholder(const Ints& extents) { return Var(make_value(Op::input, DType::f32, extents)); }

/// `build` makes a graph from placeholders.
template <class Build>
Schedule schedule_of(const Build& build, const Target& target = {}) {
  const Override recording(thread_context().recording, next_serial());
  const Values roots{build().value};
  Translator graph(thread_context().recording);
  graph.append(roots);
  graph.computation.outputs.push_back({graph.step_of(roots[0])});
  Conditions conditions{.input_orders = {}, .target = target};
  for (const Link input : graph.inputs) conditions.input_orders.push_back(row_major((*input)->shape.size()));
  return make_schedule(graph.computation, conditions);
}

struct Machine {
  std::string flags;
  Target target;
  std::string product;  ///< the instruction
  std::string stack;    ///< what an access to the stack holds
};

/// The lines of the basic block that has the most products.
std::vector<std::string> hottest_block(const std::string& path, const Machine& machine, int& products) {
  std::ifstream assembly(path);
  std::vector<std::string> hottest;
  std::vector<std::string> block;
  int count = 0;
  for (std::string line; std::getline(assembly, line);) {
    if (!line.starts_with('\t') && !line.starts_with(' ')) {
      if (count > products) hottest = block;
      products = std::max(products, std::exchange(count, 0));
      block.clear();
    }
    block.push_back(line);
    count += line.find(machine.product) != std::string::npos ? 1 : 0;
  }
  return hottest;
}

}  // namespace

TEST_CASE("the main tile keeps all its vectors in registers on each instruction set" *
          doctest::skip(find_program("clang").empty())) {
  const std::string x86 = "--target=x86_64-linux-gnu -march=";
  const Machine machines[] = {
      {x86 + "x86-64", {}, "mulps", "(%rsp)"},
      {x86 + "haswell", {.vector_bytes = 32, .has_fma = true}, "vfmadd", "(%rsp)"},
      {x86 + "skylake-avx512 -mprefer-vector-width=512",
       {.vector_bytes = 64, .vector_registers = 32, .has_fma = true},
       "vfmadd",
       "(%rsp)"},
      {"--target=aarch64-linux-gnu", {.vector_registers = 32, .has_fma = true, .l1_ways = 4}, "fmla", "[sp"},
  };
  for (const Machine& machine : machines) {
    CAPTURE(machine.flags);
    const auto layer = [] {
      return ops::relu(ops::matmul(placeholder({768, 1024}), placeholder({1024, 1024})) + placeholder({1024}));
    };
    const Schedule schedule = schedule_of(layer, machine.target);
    REQUIRE(schedule.kernels.size() == 1);
    const IsolatedKernel isolated(schedule.kernels[0]);
    const CpuTiling tiling = choose_tiling(isolated.kernel, machine.target);
    CompiledKernel compiled;
    const tests::TemporaryFolder folder;
    std::ofstream(folder / "tile.c") << kernel_prelude << generate(isolated, machine.target, tiling, compiled).text;
    const std::string command = text_of("clang -S ", kernel_flags, ' ', machine.flags, " -o '", folder / "tile.s",
                                        "' '", folder / "tile.c", "'");
    REQUIRE(std::system(command.c_str()) == 0);

    int products = 0;
    const std::vector<std::string> loop = hottest_block(folder / "tile.s", machine, products);
    const auto& tile = std::get<MatmulTiling>(tiling);
    CHECK(tile.rows * tile.vectors >= machine.target.vector_registers / 2);
    CHECK(products >= tile.rows * tile.vectors);
    for (const std::string& line : loop) CHECK_MESSAGE(line.find(machine.stack) == std::string::npos, line);
  }
}

TEST_CASE("a narrow product has a task for each of many threads") {
  const Target target{.vector_bytes = 32, .has_fma = true, .compute_units = 64};
  for (const i64 depth : {768, 3072}) {
    const Schedule schedule = schedule_of(
        [&] {
          return ops::matmul(placeholder({256, depth}), placeholder({depth, 768}));
        },
        target);
    const IsolatedKernel isolated(schedule.kernels[0]);
    CompiledKernel compiled;
    generate(isolated, target, choose_tiling(isolated.kernel, target), compiled);
    CHECK(compiled.tasks.back() >= 128);
  }
}

TEST_CASE("the scheduler makes nodes in proportion to the graph") {
  const auto nodes_for = [](int layers) {
    const auto network = [&] {
      Var x = placeholder({16, 32});
      for (int i = 0; i < layers; ++i)
        x = x + ops::gelu(ops::matmul(ops::standardize(x, {1}, 1e-5), placeholder({32, 32})));
      return x;
    };
    return schedule_of(network).graph->size();
  };
  CHECK(nodes_for(300) <= 11 * nodes_for(30));
}

}  // namespace tinygrad::detail

// The compiler without a device: how its work grows, and the machine code of the main tile.
#include <doctest/doctest.h>
#include <algorithm>

#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

#include "support/computation.hpp"
#include "support/sandbox.hpp"
#include "tinygrad/engine/engine_state.hpp"
#include "tinygrad/export/targets.hpp"
#include "tinygrad/graph/autograd/backward.hpp"
#include "tinygrad/graph/autograd/fused_attention.hpp"
#include "tinygrad/graph/ops/convolution.hpp"
#include "tinygrad/quant/quantized_ops.hpp"
#include "tinygrad/runtime/cpu/toolchain/c_compiler.hpp"
#include "tinygrad/runtime/cpu/toolchain/spawned_compiler.hpp"

namespace tinygrad::detail {
namespace {

Var placeholder(const Ints& extents, DType dtype = DType::f32) { return Var(make_value(Op::input, dtype, extents)); }

/// `build` makes a graph from placeholders.
template <class Build>
CompilerInput input_from(const Build& build) {
  const Override recording(thread_context().recording, next_serial());
  return CompilerInput({build().value});
}

Var dense_layer() {
  return ops::relu(ops::matmul(placeholder({768, 1024}), placeholder({1024, 1024})) + placeholder({1024}));
}

struct Machine {
  std::string flags;
  Target target;
  std::string product;  ///< the instruction
  std::string stack;    ///< what an access to the stack holds
};

/// The lines of the basic block that has the most products.
std::vector<std::string> hottest_block(const GeneratedKernel& kernel, const Machine& machine, int& products) {
  const tests::TemporaryFolder folder;
  std::ofstream(folder / "tile.c") << kernel_prelude << kernel.source;
  const std::string command =
      text_of("clang -S ", kernel_flags, ' ', machine.flags, " -o '", folder / "tile.s", "' '", folder / "tile.c", "'");
  REQUIRE(std::system(command.c_str()) == 0);

  std::ifstream assembly(folder / "tile.s");
  std::vector<std::string> hottest;
  std::vector<std::string> block;
  int count = 0;
  for (std::string line; std::getline(assembly, line);) {
    if (!line.empty() && !line.starts_with('\t') && !line.starts_with(' ')) {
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
    const CompilerInput layer = input_from(dense_layer);
    const Program program = layer.program({.target = machine.target});
    REQUIRE(program.kernels.size() == 1);
    int products = 0;
    const std::vector<std::string> loop = hottest_block(*program.kernels[0], machine, products);
    const MatmulTiling tile =
        choose_tiling(layer.schedule({.target = machine.target}).kernels[0], machine.target).matmul.value();
    CHECK(tile.rows * tile.vectors >= machine.target.vector_registers / 2);
    CHECK(products >= tile.rows * tile.vectors);
    for (const std::string& line : loop) CHECK_MESSAGE(line.find(machine.stack) == std::string::npos, line);
  }
}

TEST_CASE("integer tiles use each instruction set's own dot product, and keep their sums in registers" *
          doctest::skip(find_program("clang").empty())) {
  const auto quantized_layer = [] {
    const quant::Encoding& encoding = quant::encoding_of(nn::WeightFormat::q4_0);
    const quant::PackedShapes shapes(encoding, 1024, 1024);
    const Var x = placeholder({96, 1024});
    x.value->device = &engine().devices.host();
    return quant::quantized_product(
        x, {placeholder(shapes.codes, DType::i32), placeholder(shapes.scales, DType::f16), {}}, encoding, 1024, true);
  };
  const auto layer_of_bytes = [] {
    return ops::matmul(placeholder({96, 1024}, DType::i8), placeholder({1024, 1024}, DType::i8));
  };
  struct Case {
    std::string target;
    std::string for_blocks;
    std::string for_bytes;
  };
  for (const Case& each : {Case{"avx2", "vpmaddubsw", "vpmaddwd"},
                           {"avx512", "vpmaddubsw", "vpmaddwd"},
                           {"avx2-vnni", "vpdpbusd", "vpdpbusd"},
                           {"avx512-vnni", "vpdpbusd", "vpdpbusd"},
                           {"neon-dotprod", "sdot", "sdot"}}) {
    CAPTURE(each.target);
    const ExportTarget known = export_target(each.target, {});
    const bool is_arm = each.target.starts_with("neon");
    Machine machine{text_of("--target=", is_arm ? "aarch64" : "x86_64", "-linux-gnu", known.flags), known.target,
                    each.for_blocks, is_arm ? "[sp" : "(%rsp)"};
    const auto check_loop = [&](const CompilerInput& layer, int products_per_spill) {
      int products = 0;
      const std::vector<std::string> loop =
          hottest_block(*layer.program({.target = known.target}).kernels.back(), machine, products);
      const auto spills = std::ranges::count_if(
          loop, [&](const std::string& line) { return line.find(machine.stack) != std::string::npos; });
      CHECK(products >= 8);
      CHECK(spills * products_per_spill <= products);
    };
    check_loop(input_from(quantized_layer), 2);  // The sums of floats, which a group updates once, may lie in memory.
    machine.product = each.for_bytes;
    check_loop(input_from(layer_of_bytes), 1000);
  }
}

TEST_CASE("products, convolutions and attention of bfloat16 run on its dot products, in both passes" *
          doctest::skip(find_program("clang").empty())) {
  const auto with_gradients = [](const Ints& first, const Ints& second, const auto& forward) {
    const Override recording(thread_context().recording, next_serial());
    Vector<Var> leaves;
    for (const Ints& shape : {first, second}) {
      leaves.push_back(Var(placeholder(shape, DType::bf16).value, Ref<History>::make()));
      leaves.back().value->device = &engine().devices.host();
    }
    const Var y = ops::cast(forward(ops::cast(leaves[0], DType::f32), ops::cast(leaves[1], DType::f32)), DType::bf16);
    Values results{y.value};
    for (const Var& each : source_gradients(ops::sum(y * placeholder(y.shape(), DType::bf16)), leaves))
      results.push_back(each.value);
    return CompilerInput(results);
  };
  const ops::Sliding sliding{{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};
  const CompilerInput layers[] = {
      with_gradients({96, 512}, {512, 256}, [](const Var& x, const Var& w) { return ops::matmul(x, w); }),
      with_gradients({2, 64, 6, 6}, {64, 64, 3, 3},
                     [&](const Var& x, const Var& w) { return ops::conv(x, w, sliding, 1, x.shape()); }),
      with_gradients({8, 256, 64}, {8, 256, 64}, [](const Var& q, const Var& k) {
        return ops::scaled_dot_product_attention(q, k, k, {}, {0.125, Causality::none, DType::f32}, q.shape());
      })};
  for (const bool is_arm : {false, true}) {
    const ExportTarget known = export_target(is_arm ? "neon-bf16" : "avx512-bf16", {});
    const Machine machine{text_of("--target=", is_arm ? "aarch64" : "x86_64", "-linux-gnu", known.flags), known.target,
                          is_arm ? "bfdot" : "vdpbf16ps", is_arm ? "[sp" : "(%rsp)"};
    int checked = 0;
    for (const CompilerInput& layer : layers) {
      for (const Ref<const GeneratedKernel>& kernel : layer.program({.target = known.target}).kernels) {
        if (!kernel->name.starts_with("contraction") && !kernel->name.starts_with("attention")) continue;
        INFO(known.name, ": ", kernel->name);
        int products = 0;
        for (const std::string& line : hottest_block(*kernel, machine, products))
          CHECK_MESSAGE(line.find(machine.stack) == std::string::npos, line);
        CHECK(products >= 16);
        ++checked;
      }
    }
    CHECK(checked == 8);
  }
}

TEST_CASE("a narrow product has a task for each of many threads") {
  const Target target{.vector_bytes = 32, .has_fma = true, .compute_units = 64};
  for (const i64 depth : {768, 3072}) {
    const CompilerInput product = input_from([&] {
      return ops::matmul(placeholder({256, depth}), placeholder({depth, 768}));
    });
    CHECK(product.program({.target = target}).kernels[0]->entries.back().tasks >= 128);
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
    return input_from(network).schedule({}).graph->size();
  };
  CHECK(nodes_for(300) <= 11 * nodes_for(30));
}

TEST_CASE("a program depends on its options, and on no setting") {
  const CompilerInput layer = input_from(dense_layer);
  const auto source_for = [&](const CompileOptions& options) { return layer.program(options).kernels[0]->source; };
  const std::string usual = source_for({});
  CHECK(source_for({.plain_loops = true}) != usual);
  CHECK(source_for({.target = {.language = Language::cuda}}).find("__global__") != std::string::npos);

  const Settings others{.noopt = true, .target = Target{.vector_bytes = 64}};
  const Override<const Settings*> scope(thread_context().settings, &others);
  CHECK(source_for({}) == usual);
}

TEST_CASE("the packing of an invariant operand is a call of its own, before those of each run") {
  CompilerInput layer = input_from(dense_layer);
  layer.layouts[1].is_invariant = true;
  const Program program = layer.program({});
  REQUIRE(program.preparations().size() == 1);
  REQUIRE(program.calls_of_each_run().size() == 1);
  CHECK(program.preparations()[0].kind == CallKind::pack_weights);
  CHECK(program.calls_of_each_run()[0].kind == CallKind::multiply_packed);
  REQUIRE(program.kernels[0]->workspace() != nullptr);
  CHECK(program.calls_of_each_run()[0].arguments.back().slot == program.first_prepared_slot());
  CHECK(program.buffers[program.prepared[0].buffer].bytes >= 1024 * 1024 * 4);
}

}  // namespace tinygrad::detail

// Kernels that a GPU runs better in a plainer form, whose tiling then serves them too.
#pragma once

#include "tinygrad/compiler/compile_options.hpp"
#include "tinygrad/compiler/schedule/stages.hpp"
#include "tinygrad/ir/products.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// A product of quantised operands as a sum over its groups, each term of which multiplies words of four codes.
inline Kernel as_sum_over_groups(Kernel kernel) {
  const BlockProduct product(kernel);
  Graph& graph = kernel.graph();
  const Node totals = product[BlockOperand::totals];
  Node dots = product.has_offsets ? constant(graph, {DType::i32, 0}) : totals;
  for (int i = 0; i < product.words(); ++i) {
    const Node word = index_constant(graph, i);
    dots = apply(Op::dot_bytes, {product.weight_word(word), product.code_word(word), dots});
  }
  Node term = cast(dots, DType::f32) * (product[BlockOperand::scales] * product[BlockOperand::weight_scales]);
  if (product.has_offsets) term = apply(Op::fma, {totals, product[BlockOperand::weight_offsets], term});

  const bool is_one_group = is_constant(product.group);
  const Node sum = is_one_group ? term : graph.make(Op::reduce, term->type, {term}, {static_cast<i64>(Op::add)});
  kernel.rewrite(Rewriter(graph).replace(product.node, sum));
  kernel.form = is_one_group ? Form::map : Form::reduce;
  kernel.inner = is_one_group ? Nodes() : Nodes{product.group};
  return kernel;
}

inline Kernel in_form_for_gpu(const Stage& stage, const CompileOptions& options) {
  const Kernel& kernel = stage.kernel;
  if (kernel.form == Form::block_product) {
    const bool has_units = options.target.matrix_units == MatrixUnits::mma_sync && !options.plain_loops;
    return has_units && volume(BlockProduct(kernel).rows) > memory_bound_rows ? kernel : as_sum_over_groups(kernel);
  }
  if (kernel.form != Form::scatter || !(stage.has_distinct_places || kernel.inner.empty())) return kernel;
  Kernel map{Form::map, kernel.axes(), {}, kernel.stores, kernel.limits};
  sort_by_stride(map.outer, kernel.stores[0].address());
  return map;
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

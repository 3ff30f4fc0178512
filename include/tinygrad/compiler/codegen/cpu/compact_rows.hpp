// Numbers the rows of a matrix product so that those within its limits come first. Twenty sentences of five tokens
// then fill whole tiles, and share each block of weights, rather than being twenty products of five rows.
#pragma once

#include "tinygrad/ir/products.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// `kernel` with one axis for all its rows, if limits leave gaps among them and A is read a row at a time.
inline Kernel with_compact_rows(Kernel kernel) {
  const Matmul matmul = as_matmul(kernel).value();
  const Nodes& axes = matmul.m;
  const bool has_gaps = kernel.is_limited({axes.begin() + 1, axes.end()});
  if (!has_gaps || !runs_along(matmul.a, kernel.inner.back()) || !Number(volume(axes)).fits(DType::i32)) return kernel;

  Graph& graph = kernel.graph();
  const auto as_index = [&](Node integer, i64 extent) {
    return graph.make(Op::to_index, {DType::index}, {integer}, {extent});
  };
  const auto count_of = [&](Node axis) { return cast(kernel.end_of(axis), DType::u32); };
  Node live_rows = constant(graph, Number(1).as(DType::u32));
  for (const Node axis : axes) live_rows = live_rows * count_of(axis);

  // The last tile may have rows to spare. They stand for the last point of the nest, which is then padding.
  const Node row = make_axis(graph, kernel.unused_axis_id(), volume(axes));
  const Node is_live = cast(row, DType::u32) < live_rows;
  Rewriter rewriter(graph);
  Node rest = cast(row, DType::u32);
  for (int i = axes.size() - 1; i >= 0; --i) {
    const Node axis = axes[i];
    const Node coordinate = i == 0 ? rest : apply(Op::rem, rest, count_of(axis));
    rewriter.replace(axis, as_index(select(is_live, coordinate, extent_of(axis) - 1), extent_of(axis)));
    rest = divide(rest, count_of(axis));
  }
  kernel.rewrite(rewriter);
  replace(kernel.outer, axes[0], row);
  kernel.outer.erase_if([&](Node axis) { return axes.contains(axis); });
  kernel.limits.push_back({row, as_index(live_rows, volume(axes) + 1)});
  return kernel;
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

// Reshapes a kernel's loop nest without changing what it computes: as few axes as possible, each moving through
// memory by a constant stride wherever a split can make it so.
#pragma once

#include "tinygrad/ir/products.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

inline void merge_axes(Kernel& kernel, Nodes& axes) {
  for (int i = axes.size() - 1; i > 0; --i) {
    const Node high = axes[i - 1];
    const Node low = axes[i];
    if (kernel.is_limited({high, low})) continue;
    if (!run_together(joined(kernel.nodes(), kernel.accesses()), high, extent_of(low), low)) continue;
    const Node both = make_axis(kernel.graph(), kernel.unused_axis_id(), extent_of(high) * extent_of(low));
    kernel.rewrite(Rewriter(kernel.graph()).replace(high, constant_like(high, 0)).replace(low, both));
    axes[i - 1] = both;
    axes.erase(i);
  }
}

/// Splits one of `axes` at a place where some index divides it.
inline bool split_an_axis(Kernel& kernel, Nodes& axes) {
  if (kernel.axes().size() >= Kernel::most_axes - 4) return false;
  for (const Node node : kernel.nodes()) {
    if (node->op != Op::index_div && node->op != Op::index_mod) continue;
    for (const auto [axis, factor] : Sum(node[0]).terms) {
      const i64 length = divisor_of(node) / factor;
      const bool aligned = length > 1 && length * factor == divisor_of(node);
      if (!aligned || !axes.contains(axis) || extent_of(axis) <= length || extent_of(axis) % length != 0) continue;
      if (kernel.is_limited({axis})) continue;
      const Node high = make_axis(kernel.graph(), axis_id(axis), extent_of(axis) / length);
      const Node low = make_axis(kernel.graph(), kernel.unused_axis_id(), length);
      kernel.rewrite(Rewriter(kernel.graph()).replace(axis, high * length + low));
      const int place = axes.find(axis);
      axes[place] = low;
      axes.insert(place, high);
      return true;
    }
  }
  return false;
}

/// Orders a reduction's inner axes by the operand that is read in place.
inline void order_inner_axes(Kernel& kernel) {
  const Optional<Matmul> matmul = as_matmul(kernel);
  const Nodes loads = matmul ? find_in(matmul->a, Op::load) : kernel.find(Op::load);
  if (const Node leader = leading_load(loads, axis_set(kernel.inner))) sort_by_stride(kernel.inner, leader.address());
}

inline void tidy_axes(Kernel& kernel) {
  merge_axes(kernel, kernel.outer);
  while (split_an_axis(kernel, kernel.outer)) {
  }
  merge_axes(kernel, kernel.outer);
  if (kernel.form != Form::reduce && kernel.form != Form::contraction) return;
  while (split_an_axis(kernel, kernel.inner)) {
  }
  order_inner_axes(kernel);
  merge_axes(kernel, kernel.inner);
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

// Rewrites the input gradient of a strided convolution into one kernel per phase, so that no zeros are multiplied.
// With stride 2 and taps 0, 1 and 2, the even elements only meet taps 0 and 2, and the odd ones only tap 1.
#pragma once

#include <numeric>

#include "tinygrad/compiler/schedule/stages.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// Restricts `axis` to `first + step * i`.
inline void restrict_axis(Kernel& kernel, Node axis, i64 first, i64 step) {
  if (is_constant(axis)) return;
  const int id = axis_id(axis);
  const Node fewer = make_axis(axis.graph(), id, ceil_div(extent_of(axis) - first, step));
  kernel.rewrite(Rewriter(axis.graph()).replace(axis, fewer * step + first));
  for (Nodes* axes : {&kernel.outer, &kernel.inner}) {
    replace(*axes, axis, fewer);
    axes->erase_if(is_constant);
  }
}

/// Replaces the sum by `term(sum)`, which leaves a map.
inline void remove_sum(Kernel& kernel, Node (*term)(Node)) {
  Rewriter rewriter(kernel.graph(), [term](Node node) { return node->op == Op::reduce ? term(node) : node; });
  kernel.rewrite(rewriter);
  kernel.form = Form::map;
  kernel.inner.clear();
}

/// The kernel for the elements whose coordinate along the stride's axis is `phase` modulo its step.
inline Kernel phase_of(Kernel kernel, const Stride& stride, i64 phase) {
  const Subscript& subscript = stride.subscript;
  restrict_axis(kernel, stride.axis, phase, subscript.step);
  if (!kernel.inner.contains(stride.tap) && !is_constant(stride.tap)) return kernel;  // Already filled with zeros.
  for (i64 tap = 0; tap < extent_of(stride.tap); ++tap) {
    if ((phase - subscript.offset - tap * subscript.dilation) % subscript.step != 0) continue;
    restrict_axis(kernel, stride.tap, tap, subscript.step / std::gcd(subscript.step, subscript.dilation));
    if (kernel.inner.empty()) remove_sum(kernel, [](Node sum) { return sum[0]; });
    return kernel;
  }
  remove_sum(kernel, [](Node sum) { return constant_like(sum, 0); });
  return kernel;
}

inline Vector<Kernel> split_into_phases(const Stage& stage) {
  constexpr i64 most_phases = 64;  // Beyond this, compiling them costs more than the masks do.
  Vector<Kernel> kernels{stage.kernel};
  for (const Stride& stride : stage.strides) {
    const i64 phases = std::min(stride.subscript.step, extent_of(stride.axis));
    if (phases * kernels.size() > most_phases) continue;
    Vector<Kernel> finer;
    for (const Kernel& kernel : kernels) {
      for (i64 phase = 0; phase < phases; ++phase) finer.push_back(phase_of(kernel, stride, phase));
    }
    kernels = std::move(finer);
  }
  return kernels;
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

// The shapes of contraction that have tilings of their own, recognised by which operand moves along which axis.
#pragma once

#include <utility>

#include "tinygrad/ir/words.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// The one `reduce` node of a contraction, if it sums a product of floats or of words of narrow values.
inline Node sum_of_products(const Kernel& kernel) {
  if (kernel.form != Form::contraction || kernel.outer.empty()) return {};
  const Nodes sums = kernel.find(Op::reduce);
  if (sums.size() != 1) return {};
  const Node term = sums[0][0];
  return (term->op == Op::mul && is_float(term.dtype())) || is_dot(term->op) ? sums[0] : Node();
}

/// Such an operand, as quantised weights are, is packed only a block at a time.
inline bool is_recomputed(Node operand) { return !find_in(operand, Op::recompute).empty(); }

/// Whether neighbours along `axis` are neighbours in the largest tensor that `operand` reads, under one mask.
TINYGRAD_OUTLINE inline bool lies_along(Node operand, Node axis) {
  const Node leader = leading_load(find_in(operand, Op::load), 0);
  return leader && stride_along(leader.address(), axis) == 1 && !depends_on(leader.mask(), axis);
}

/// The same, or each step along `run` takes a word of neighbours.
inline bool runs_along(Node operand, Node run) {
  const Node leader = leading_load(find_in(operand, Op::load), 0);
  const bool takes_words = leader && stride_along(leader.address(), run) == parts_of(operand);
  return lies_along(operand, run) || (takes_words && !depends_on(leader.mask(), run));
}

/// A contraction as a batch of matrix products: `sum[g, m, n]` adds `a[g, m, k] * b[g, k, n]` over the inner axes.
struct Matmul {
  Node sum;
  Node a;
  Node b;  ///< the operand that moves along the result's last axis
  Nodes g;
  Nodes m;
  Nodes n;

  /// In which the operands are packed and multiplied.
  [[nodiscard]] DType operand_type() const { return a.dtype(); }
  [[nodiscard]] DType sum_type() const { return sum.dtype(); }
};

/// Up to so many rows, a product goes at the speed at which its weights are read.
inline constexpr i64 memory_bound_rows = 8;

/// Nothing for a contraction with too little reuse to gain from tiles, such as a matrix-vector product or a stencil.
TINYGRAD_OUTLINE inline Optional<Matmul> as_matmul(const Kernel& kernel) {
  constexpr i64 least_side = 4;
  const Node sum = sum_of_products(kernel);
  if (!sum) return std::nullopt;
  Matmul matmul{sum, sum[0][0], sum[0][1], {}, {}, {}};
  if (depends_on(matmul.a, kernel.outer.back())) std::swap(matmul.a, matmul.b);
  for (const Node axis : kernel.outer) {
    if (!depends_on(matmul.b, axis)) {
      matmul.m.push_back(axis);
    } else if (depends_on(matmul.a, axis)) {
      matmul.g.push_back(axis);
    } else {
      matmul.n.push_back(axis);
    }
  }
  const bool reuses = volume(matmul.m) >= least_side && volume(matmul.n) >= least_side;
  if (!reuses || matmul.n.back() != kernel.outer.back()) return std::nullopt;
  return matmul;
}

/// B alone, as a loop nest over the batch, the columns and the depth. Its store only serves to hold B.
inline Kernel operand_b_of(const Kernel& kernel, const Matmul& matmul) {
  const Node any_place = find_in(matmul.b, Op::load)[0];
  return {Form::map, joined(matmul.g, matmul.n), kernel.inner, {{any_place, matmul.b}}};
}

/// The loads of `x` but for those of scalars, such as a length.
inline Nodes moving_loads(Node x) {
  Nodes loads = find_in(x, Op::load);
  loads.erase_if([](Node access) { return access->axes == 0; });
  return loads;
}

/// A contraction whose operands both lie along the channels, its last outer axis, as in a depthwise convolution.
struct Stencil {
  Node sum;
  Node image;   ///< moves along both axes below
  Node factor;  ///< moves along the run, but not the slide axis
  Node slide;   ///< the outer axis before the channels
  Node run;     ///< the last inner axis
};

TINYGRAD_OUTLINE inline Optional<Stencil> as_stencil(const Kernel& kernel) {
  const Node sum = sum_of_products(kernel);
  if (!sum || kernel.outer.size() < 2) return std::nullopt;
  Stencil stencil{sum, sum[0][0], sum[0][1], kernel.outer.end()[-2], kernel.inner.back()};
  if (depends_on(stencil.factor, stencil.slide)) std::swap(stencil.image, stencil.factor);
  for (const Node operand : {stencil.image, stencil.factor}) {
    const Nodes loads = moving_loads(operand);
    const Node channel = kernel.outer.back();
    if (loads.size() != 1 || stride_along(loads[0].address(), channel) != 1 || depends_on(loads[0].mask(), channel))
      return std::nullopt;
  }
  if (depends_on(stencil.factor, stencil.slide)) return std::nullopt;
  return stencil;
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

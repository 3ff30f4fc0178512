// Rewrites a matrix product of 8-bit integers so that each step of its depth takes a word of several, which one
// instruction multiplies and sums. It then gets the tiles that a product of floats does.
#pragma once

#include "tinygrad/base/target.hpp"
#include "tinygrad/compiler/schedule/axes.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// int8 or uint8 if all values of `factor` are of that type.
inline Optional<DType> byte_type_of(Node factor) {
  if (is_integer(factor.dtype()) && bytes_of(factor.dtype()) == 1) return factor.dtype();
  if (factor.dtype() != DType::i32) return std::nullopt;
  if (factor->op == Op::where && is_literal(factor[2], 0)) return byte_type_of(factor[1]);
  return factor->op == Op::cast ? byte_type_of(factor[0]) : std::nullopt;
}

/// The values of `factor` at `count` neighbours along `run`, side by side in word number `word`.
inline Node word_of(Node factor, Node run, Node word, int count) {
  const int bits = 32 / count;
  Node packed;
  for (int i = 0; i < count; ++i) {
    const Node place = word * count + i;
    const Node is_inside = place < extent_of(run);
    Rewriter here(run.graph(), [&](Node node) { return node->op == Op::load ? masked(node, is_inside) : node; });
    const Node value = select(is_inside, cast(here.replace(run, place)(factor), DType::i32), 0);
    const Node field = value & ((1 << bits) - 1);
    packed = i == 0 ? field : packed | (field << (i * bits));
  }
  return packed;
}

/// The target's best operation for factors of which `with_sign` have a sign. Shorts hold bytes of either kind.
inline Op dot_for(int with_sign, IntegerDots dots) {
  if (with_sign == 1 && dots == IntegerDots::mixed_bytes) return Op::dot_bytes;
  const bool takes_bytes = dots == IntegerDots::mixed_bytes || dots == IntegerDots::signed_bytes;
  return with_sign == 2 && takes_bytes ? Op::dot_signed_bytes : Op::dot_shorts;
}

/// Any other kernel comes back as it is.
inline Kernel with_bytes_in_words(Kernel kernel, const Target& target) {
  const Nodes sums = kernel.form == Form::contraction ? kernel.find(Op::reduce) : Nodes();
  if (sums.size() != 1 || sums[0][0]->op != Op::mul) return kernel;
  Nodes factors = sums[0][0]->operands;
  if (!byte_type_of(factors[0]) || !byte_type_of(factors[1])) return kernel;
  const auto has_sign = [](Node factor) { return is_signed(*byte_type_of(factor)); };
  if (has_sign(factors[0])) std::swap(factors[0], factors[1]);
  const Op dot = dot_for(int{has_sign(factors[0])} + int{has_sign(factors[1])}, target.integer_dots);
  const int count = dot == Op::dot_shorts ? 2 : 4;

  Node run = kernel.inner[0];
  for (const Node axis : kernel.inner) run = extent_of(axis) > extent_of(run) ? axis : run;
  if (extent_of(run) <= count) return kernel;
  Graph& graph = kernel.graph();
  const Node word = make_axis(graph, axis_id(run), ceil_div(extent_of(run), count));
  Nodes operands{word_of(factors[0], run, word, count), word_of(factors[1], run, word, count)};
  if (info(dot).arity == 3) operands.push_back(constant_like(operands[0], 0));
  const Node sum = graph.make(Op::reduce, {DType::i32}, {apply(dot, operands)}, sums[0]->attributes);

  Kernel packed = kernel;
  packed.rewrite(Rewriter(graph).replace(sums[0], cast(sum, sums[0].dtype())));
  packed.limits.erase_if([&](const Limit& limit) { return limit.axis == run; });
  replace(packed.inner, run, word);
  tidy_axes(packed);
  return as_matmul(packed) ? packed : kernel;
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

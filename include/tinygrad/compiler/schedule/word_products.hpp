// Rewrites a matrix product of bytes or of bfloat16 so that each step of its depth takes a word of several, which one
// instruction multiplies and sums. It then gets the tiles that a product of floats does.
#pragma once

#include "tinygrad/base/target.hpp"
#include "tinygrad/compiler/schedule/axes.hpp"
#include "tinygrad/ir/words.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// One of the operations on words, and its two factors in the types that it takes them in.
struct Dot {
  Op op;
  Nodes factors;
  DType sum_type;

  [[nodiscard]] int parts() const { return bytes_of(sum_type) / bytes_of(factors[0].dtype()); }
};

/// Shorts hold bytes of either kind.
inline Dot dot_of_bytes(Node a, Node b, IntegerDots dots) {
  if (is_signed(a.dtype())) std::swap(a, b);
  const int with_sign = int{is_signed(a.dtype())} + int{is_signed(b.dtype())};
  if (with_sign == 1 && dots == IntegerDots::mixed_bytes) return {Op::dot_bytes, {a, b}, DType::i32};
  const bool takes_bytes = dots == IntegerDots::mixed_bytes || dots == IntegerDots::signed_bytes;
  if (with_sign == 2 && takes_bytes) return {Op::dot_signed_bytes, {a, b}, DType::i32};
  return {Op::dot_shorts, {cast(a, DType::i16), cast(b, DType::i16)}, DType::i32};
}

/// The target's best operation for the sum of `kernel`, if it has any.
inline Optional<Dot> dot_for(const Kernel& kernel, const Target& target) {
  const Nodes sums = kernel.form == Form::contraction ? kernel.find(Op::reduce) : Nodes();
  if (sums.size() != 1 || sums[0][0]->op != Op::mul) return std::nullopt;
  const Node product = sums[0][0];
  const Node a = before_widening(product[0]);
  const Node b = before_widening(product[1]);
  if (product.dtype() == DType::f32 && a.dtype() == DType::bf16 && b.dtype() == DType::bf16 &&
      target.multiplies_bfloat16())
    return Dot{Op::dot_bfloat16, {a, b}, DType::f32};
  const auto is_byte = [](Node x) { return is_integer(x.dtype()) && bytes_of(x.dtype()) == 1; };
  if (!is_byte(a) || !is_byte(b) || (product.dtype() != DType::i32 && !is_byte(product))) return std::nullopt;
  return dot_of_bytes(a, b, target.integer_dots);
}

/// The longest axis that fills its last word, or else the longest of all. Nothing if each fits in one word.
inline Node axis_for_words(const Nodes& axes, int parts) {
  const auto merit = [&](Node axis) { return std::pair(extent_of(axis) % parts == 0, extent_of(axis)); };
  Node best;
  for (const Node axis : axes) {
    if (extent_of(axis) > parts && (!best || merit(axis) >= merit(best))) best = axis;
  }
  return best;
}

/// Any other kernel comes back as it is.
inline Kernel with_factors_in_words(const Kernel& kernel, const Target& target) {
  if (!dot_for(kernel, target)) return kernel;
  Kernel packed = kernel;
  tidy_axes(packed);
  const Optional<Dot> dot = dot_for(packed, target);
  const Node run = dot ? axis_for_words(packed.inner, dot->parts()) : Node();
  if (!run) return kernel;

  Nodes operands;
  for (const Node factor : dot->factors) operands.push_back(words_along(run, factor, extent_of(run), dot->sum_type));
  if (info(dot->op).arity == 3) operands.push_back(constant_like(operands[0], 0));
  const Node old_sum = packed.find(Op::reduce)[0];
  const Node sum = run.graph().make(Op::reduce, {dot->sum_type}, {apply(dot->op, operands)}, old_sum->attributes);
  packed.rewrite(Rewriter(run.graph()).replace(old_sum, cast(sum, old_sum.dtype())));

  const Node words = word_axis(run, dot->parts());
  replace(packed.inner, run, words);
  for (Limit& limit : packed.limits) {
    if (limit.axis == run) limit = {words, (limit.count + (dot->parts() - 1)) / dot->parts()};
  }
  tidy_axes(packed);
  return as_matmul(packed) ? packed : kernel;
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

// Narrow values side by side in words of 32 bits, which is how a CPU's dot products take their factors.
#pragma once

#include "tinygrad/ir/kernel.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// `x` in the narrower type that it was cast from, or else as it is.
inline Node before_widening(Node x) {
  if (x->op == Op::where && is_literal(x[2], 0)) {
    const Node kept = before_widening(x[1]);
    return kept->op == Op::load && kept.mask() == x[0] ? kept : select(x[0], kept, 0);
  }
  return x->op == Op::cast && bytes_of(x[0].dtype()) < bytes_of(x.dtype()) ? x[0] : x;
}

inline bool holds_bfloat16(Node x) { return before_widening(x).dtype() == DType::bf16; }

/// How many values `x` holds.
inline int parts_of(Node x) { return x->op == Op::word ? x->operands.size() : 1; }

/// The axis that counts words of `parts` neighbours along `axis`. It takes the place of `axis`, and its id.
inline Node word_axis(Node axis, int parts) {
  return make_axis(axis.graph(), axis_id(axis), ceil_div(extent_of(axis), parts));
}

/// The values of `part` at neighbours along `axis`, as a word of `dtype` that moves along `word_axis`. Those from
/// `end` on are zeros, and are not read.
inline Node words_along(Node axis, Node part, const Operand& end, DType dtype) {
  const int count = bytes_of(dtype) / bytes_of(part.dtype());
  Nodes parts;
  for (int i = 0; i < count; ++i) {
    const Node place = word_axis(axis, count) * count + i;
    const Node is_inside = place < end;
    Rewriter here(axis.graph(), [&](Node node) { return node->op == Op::load ? masked(node, is_inside) : node; });
    const Node value = here.replace(axis, place)(part);
    parts.push_back(value->op == Op::load ? value : select(is_inside, value, 0));
  }
  return axis.graph().make(Op::word, {dtype}, parts);
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

// Rewrites what C lacks or leaves undefined into what it has, so that a renderer only has to print.
#pragma once

#include "tinygrad/compiler/codegen/elementary.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

inline Node saturating_cast(Node x, DType dtype) {
  if (bytes_of(dtype) < 4) return cast(saturating_cast(x, DType::i32), dtype);
  const Node too_low = x <= lowest_of(dtype).real();
  const Node too_high = x >= highest_of(dtype).real();
  const Node inside = cast(select(too_low | too_high | ~equal(x, x), 0.0, x), dtype);
  return select(too_low, lowest_of(dtype), select(too_high, highest_of(dtype), inside));
}

inline Node legal_cast(Node x, DType to) {
  const DType from = x.dtype();
  if (from == to) return x;
  const auto literal = [&](int value) { return constant(x.graph(), Number(value).as(to)); };
  if (is_narrow_float(from)) return legal_cast(widen(x), to);
  if (is_narrow_float(to)) return narrow(legal_cast(x, DType::f32), to);
  if (from == DType::boolean) return select(x, literal(1), literal(0));
  if (to == DType::boolean) return ~equal(x, 0);
  return is_float(from) && is_integer(to) ? saturating_cast(x, to) : cast(x, to);
}

/// Dividing by zero gives 0, and the lowest integer over -1 wraps.
inline Node legal_division(Op op, Node a, Node b) {
  const bool with_sign = is_signed(a.dtype());
  if (is_constant(b) && !is_literal(b, 0) && !(with_sign && is_literal(b, -1))) return apply(op, a, b);
  const Node by_minus_one = with_sign ? equal(b, -1) : truth(a.graph(), false);
  const Node special = equal(b, 0) | by_minus_one;
  return select(special, op == Op::div ? a * b : constant_like(a, 0), apply(op, a, select(special, 1, b)));
}

inline Node legal_shift(Op op, Node x, Node amount) {
  const int width = 8 * bytes_of(x.dtype());
  if (is_constant(amount) && static_cast<u64>(number_of(amount).bits) < static_cast<u64>(width))
    return apply(op, x, amount);
  const Node in_range = cast(amount, integer_of(width / 8, false)) < width;
  const Node shifted = apply(op, x, select(in_range, amount, width - 1));
  return op == Op::shr && is_signed(x.dtype()) ? shifted : select(in_range, shifted, 0);
}

inline Node legal_extreme(Op op, Node a, Node b) {
  if (is_constant(a)) std::swap(a, b);
  // A failed comparison already picks `a` when that is NaN.
  Node take_b = op == Op::max ? a < b : b < a;
  if (is_float(a.dtype()) && (!is_constant(b) || number_of(b).is_nan())) take_b = take_b | ~equal(b, b);
  return select(take_b, b, a);
}

inline Node legal_word(Node word) {
  const int bytes = bytes_of(word[0].dtype());
  Node bits;
  for (int i = 0; i < word->operands.size(); ++i) {
    const Node field = cast(bitcast(word[i], integer_of(bytes, false)), DType::u32);
    bits = i == 0 ? field : bits | (field << (8 * bytes * i));
  }
  return bitcast(bits, word.dtype());
}

inline Node legal_form(Node x);

inline Node legal_logaddexp(Node a, Node b) {
  const auto unary = [](Op op, Node x) { return legal_form(apply(op, Nodes{x})); };
  const Node gap = select(equal(a, b), 0.0, magnitude(a - b));  // Equal infinities have no difference.
  return legal_extreme(Op::max, a, b) + unary(Op::log1p, unary(Op::exp, unary(Op::neg, gap)));
}

inline Node legal_gate(Node value, Node logit) {
  if (value.dtype() == DType::f32) return divide(value, one_plus_exp_of_minus_f32(logit));
  return divide(value, apply(Op::exp, Nodes{negated(logit)}) + 1.0);
}

inline Node legal_form(Node x) {
  if (x.dtype() == DType::index || x->type.pointer || x->type.lanes > 1) return x;
  const bool single = x.dtype() == DType::f32;
  switch (x->op) {
    case Op::cast: return legal_cast(x[0], x.dtype());
    case Op::word: return legal_word(x);
    case Op::recompute: return x[0];
    case Op::abs: return magnitude(x[0]);
    case Op::exp: return single ? exp_f32(x[0]) : x;
    case Op::expm1: return single ? expm1_f32(x[0]) : x;
    case Op::log: return single ? log_f32(x[0]) : x;
    case Op::log2: return single ? log2_f32(x[0]) : x;
    case Op::log10: return single ? log10_f32(x[0]) : x;
    case Op::log1p: return single ? log1p_f32(x[0]) : x;
    case Op::tanh: return single ? tanh_f32(x[0]) : x;
    case Op::erf: return single ? erf_f32(x[0]) : x;
    case Op::div:
    case Op::rem: return is_integer(x.dtype()) ? legal_division(x->op, x[0], x[1]) : x;
    case Op::shl:
    case Op::shr: return legal_shift(x->op, x[0], x[1]);
    case Op::max:
    case Op::min: return legal_extreme(x->op, x[0], x[1]);
    case Op::logaddexp: return legal_logaddexp(x[0], x[1]);
    case Op::gate: return legal_gate(x[0], x[1]);
    case Op::random_bits: return threefry(x[0], x[1]);
    default: return x;
  }
}

/// Bools are bytes in memory. Stores and loads of them are spelled out before tiling.
inline Node as_bytes(Node access) {
  return access.graph().make(Op::load, {DType::u8}, access->operands, access->attributes);
}

/// The operands of `node` are legal already.
inline Node legal_node(Node node) {
  return node->op == Op::load && node.dtype() == DType::boolean ? ~equal(as_bytes(node), 0) : legal_form(node);
}

inline Node legalize(Node x) { return Rewriter(x.graph(), legal_node)(x); }

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

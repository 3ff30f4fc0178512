// ONNX's matrix products, and its operators for transformers.
#pragma once

#include <cmath>

#include "tinygrad/graph/ops/neural.hpp"
#include "tinygrad/onnx/operators/indexing_operators.hpp"

namespace tinygrad::detail::onnx {

using Product = FunctionRef<Var(const Var& a, const Var& b)>;

inline Var matrix_product(const Var& a, const Var& b) {
  require(a.dtype() == b.dtype(), "needs inputs of one type, got ", a.dtype(), " and ", b.dtype());
  return checked<calls::matmul>(a, b);
}

/// `multiply` gets the two matrices once they are transposed as the node says.
inline Var gemm_with(NodeCall& call, const Var& a, const Var& b, Product multiply) {
  const JoinedAxes joined = joined_axes_of(call, call[0]);
  require(a.rank() == joined.count + 1 && b.rank() == 2, "needs two matrices, got shapes ", a.shape(), " and ",
          b.shape());
  require(joined.count == 1 || (joined.first == 0 && !call.flag("transA") && (!call[2] || call[2].rank() < 2)),
          takes_joined_axes);
  Var result = multiply(call.flag("transA") ? ops::transpose(a) : a, call.flag("transB") ? ops::transpose(b) : b);
  const auto times = [&](const Var& x, std::string_view name) {
    return call.real(name, 1) == 1 ? x : x * call.real(name, 1);
  };
  result = times(result, "alpha");
  if (call[2] && call.real("beta", 1) != 0) result = checked<calls::add>(result, times(call[2], "beta"));
  return with_joined_axes(call, ops::cast(result, call[0].dtype()), joined);
}

inline Var einsum(NodeCall& call) {
  Vector<Given> given{Given(Argument{.key = Key::pattern, .text = call.attribute("equation").proto->texts[0]})};
  for (int i = 0; i < call.inputs.size(); ++i) given.push_back(call.ranked(i, 0));
  return apply(operation_of<calls::einsum>, given);
}

/// The library's attention gives zeros for a query that sees no key. A softmax gives NaN, unless the model guards it.
inline Var attended(const Var& q, const Var& k, const Var& v, const Var& mask, double scale, bool is_guarded) {
  Var result = checked<calls::scaled_dot_product_attention>(q, k, v, mask, Given::setting(Key::score_scale, scale));
  if (!mask || is_guarded) return result;
  const Var spread = ops::reshape(detach(mask), with_rank(mask.shape(), result.rank()));
  const Var sees = mask.dtype() == DType::boolean ? spread : ops::not_equal(spread, -infinity);
  return ops::where(ops::any(sees, {result.rank() - 1}, true), result, not_a_number);
}

/// (batch, heads, length, channels), from that or from (batch, length, heads * channels).
inline Var by_head(const NodeCall& call, int position, std::string_view heads) {
  Var x = call.ranked(position, 3, 4);
  require(x.rank() == 3 || call.integer(heads, x.shape()[1]) == x.shape()[1], "has a ", heads,
          " that its input does not have");
  if (x.rank() == 4) return x;
  return ops::transpose(checked<calls::unflatten>(x, along(2), Given(Key::shape, {call.integer(heads), -1})), 1, 2);
}

inline Var in_layout_of(const Var& model, const Var& heads) {
  return model.rank() == 4 ? heads : checked<calls::flatten>(ops::transpose(heads, 1, 2), along(2));
}

/// What the mask, causality and the lengths of the keys add to the scores, if anything.
inline Var attention_bias(const NodeCall& call, const Var& q, const Var& k) {
  const Var key = ops::reshape(ops::positions_along(k, 2), {1, 1, 1, k.shape()[2]});
  Var bias = call[3];
  if (bias && bias.dtype() == DType::boolean) bias = ops::cast(ops::where(bias, 0.0, -infinity), q.dtype());
  if (bias && bias.rank() > 0 && bias.shape().back() != 1 && bias.shape().back() < k.shape()[2] && !k.is_bounded())
    bias = ops::pad(bias, {0, k.shape()[2] - bias.shape().back()}, -infinity);
  const auto hide_unless = [&](const Var& is_seen) {
    bias = checked<calls::where>(is_seen, bias ? bias : ops::zeros({}, q.dtype()), Var(-infinity));
  };
  if (call.flag("is_causal")) hide_unless(key <= ops::coordinate(q, 2) + (call[4] ? call[4].shape()[2] : 0));
  if (call[6]) hide_unless(checked<calls::less>(key, ops::along(call[6], 0, 4)));
  return bias;
}

inline Var attention(NodeCall& call) {
  const Var q = by_head(call, 0, "q_num_heads");
  const auto with_past = [&](int position) {
    const Var present = by_head(call, position, "kv_num_heads");
    Var all = call[position + 3] ? concatenated({call[position + 3], present}, 2) : present;
    call.also(position, all);
    return all;
  };
  const Var k = with_past(1);
  const Var v = with_past(2);
  const Var bias = attention_bias(call, q, k);
  const double scale = call.real("scale", 1 / std::sqrt(static_cast<double>(q.shape().back())));
  const double cap = call.real("softcap", 0);
  const DType precision = promote(computed_as(q.dtype()), call.type("softmax_precision", DType::f32));
  const auto precise = [&](const Var& x) { return ops::cast(x, precision); };
  const Var fused = attended(precise(q), precise(k), precise(v), bias, scale, true);  // It also checks the shapes.
  if (cap == 0 && !call.wants(3)) return in_layout_of(call[0], ops::cast(fused, q.dtype()));

  Var stages[4] = {ops::grouped_matmul(precise(q), precise(k), true) * scale};
  stages[1] = bias ? stages[0] + bias : stages[0];
  stages[2] = cap == 0 ? stages[1] : ops::tanh(stages[1] / cap) * cap;
  stages[3] = ops::softmax(stages[2], 3, true);
  call.also(3, ops::cast(stages[call.integer("qk_matmul_output_mode", 0)], q.dtype()));
  return in_layout_of(call[0], ops::cast(ops::grouped_matmul(stages[3], precise(v), false), q.dtype()));
}

inline Var rotary_embedding(NodeCall& call) {
  const Var x = by_head(call, 0, "num_heads");
  const i64 channels = x.shape().back();
  const i64 turned = call.integer("rotary_embedding_dim", 0) != 0 ? call.integer("rotary_embedding_dim") : channels;
  require(turned > 0 && turned <= channels && turned % 2 == 0, "cannot turn ", turned, " of ", channels, " channels");
  const auto table = [&](int position) {
    const Var given = call.ranked(position, call[3] ? 2 : 3, call[3] ? 2 : 3);
    require(given.shape().back() >= turned / 2, "needs ", turned / 2, " sines and cosines for each position");
    const Var rows = call[3] ? taken(given, 0, call.positions(call.ranked(3, 2, 2), given, 0)) : given;
    return ops::unsqueeze(ops::slice(rows, 2, 0, turned / 2), 1);
  };
  const bool interleaves = call.flag("interleaved");
  const Var first = ops::slice(x, 3, 0, turned / 2, interleaves ? 2 : 1);
  const Var second = ops::slice(x, 3, interleaves ? 1 : turned / 2, turned / 2, interleaves ? 2 : 1);
  const auto times = [](const Var& a, const Var& b) { return checked<calls::mul>(a, b); };
  const Var pairs = checked<calls::stack>(times(first, table(1)) - times(second, table(2)),
                                          times(first, table(2)) + times(second, table(1)), along(interleaves ? 4 : 3));
  Var result = checked<calls::flatten>(pairs, along(3));
  if (turned < channels) result = concatenated({result, ops::slice(x, 3, turned, channels - turned)}, 3);
  return in_layout_of(call[0], result);
}

// clang-format off
inline constexpr Operator product_operators[] = {
    {"Attention", 23, 3, 7, 4, Bounded::any,
     "is_causal:i kv_num_heads:i q_num_heads:i qk_matmul_output_mode:i=0|1|2|3 scale:f softcap:f softmax_precision:T",
     attention, 1U << 3},
    {"Einsum", 12, 1, 16, 1, Bounded::any, "equation:s", einsum},
    {"Gemm", 7, 2, 3, 1, Bounded::joined, "alpha:f beta:f transA:i transB:i",
     [](NodeCall& call) { return gemm_with(call, call[0], call[1], [](const Var& a, const Var& b) { return matrix_product(a, b); }); }},
    {"MatMul", 1, 2, 2, 1, Bounded::any, "", [](NodeCall& call) { return matrix_product(call[0], call[1]); }},
    {"RotaryEmbedding", 23, 3, 4, 1, Bounded::any, "interleaved:i num_heads:i rotary_embedding_dim:i", rotary_embedding,
     inputs_from(1)},
};
// clang-format on

}  // namespace tinygrad::detail::onnx

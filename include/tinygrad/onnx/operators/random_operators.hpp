// ONNX's operators that draw random numbers.
#pragma once

#include "tinygrad/graph/ops/distributions.hpp"
#include "tinygrad/onnx/node_call.hpp"

namespace tinygrad::detail::onnx {

/// A node with a seed draws the same numbers in each run. Any other draws from the library's generator.
inline Var random_key(const NodeCall& call) {
  call.run.has_drawn = call.run.has_drawn || !call.has("seed");
  if (!call.has("seed")) return next_random_key();
  const AttributeProto& seed = *call.attribute("seed").proto;
  const i64 bits = seed.kind == AttributeKind::real ? Number(seed.reals[0]).bits : seed.integers[0];
  return ops::cast(ops::literal(Number(DType::u64, bits)), DType::u64);
}

inline Ints drawn_shape(const NodeCall& call) {
  return call[0] ? call[0].shape() : checked_shape(call.attribute("shape").proto->integers);
}

inline DType drawn_type(const NodeCall& call) {
  const DType dtype = call.type("dtype", call[0] ? call[0].dtype() : DType::f32);
  require(is_float(dtype), "draws floats, not ", dtype);
  return dtype;
}

inline Var random_normal(NodeCall& call) {
  const Var unit = ops::randn(random_key(call), drawn_shape(call), drawn_type(call));
  return ops::cast(unit * call.real("scale", 1) + call.real("mean", 0), drawn_type(call));
}

inline Var random_uniform(NodeCall& call) {
  const Var unit = ops::rand(random_key(call), drawn_shape(call), drawn_type(call));
  return ops::cast(unit * (call.real("high", 1) - call.real("low", 0)) + call.real("low", 0), drawn_type(call));
}

inline Var bernoulli(NodeCall& call) {
  return ops::cast(ops::rand(random_key(call), call[0].shape(), DType::f32) < call[0],
                   call.type("dtype", call[0].dtype()));
}

inline Var multinomial(NodeCall& call) {
  const Var logits = ops::unsqueeze(ops::cast(call.ranked(0, 2, 2), DType::f32), 1);
  const Var weights = ops::expand(checked<calls::softmax>(logits),
                                  checked_shape(logits.shape().with(1, call.integer("sample_size", 1))));
  return ops::cast(ops::reshape(ops::multinomial(weights, random_key(call)), weights.shape().slice(0, 2)),
                   call.type("dtype", DType::i32));
}

/// It drops elements only if its input `training_mode` says so, which opsets before 12 do not have.
inline Var dropout(NodeCall& call) {
  const Var x = call[0];
  const double ratio = !call[2] || call.number(call[2]).bits == 0 ? 0 : call[1] ? call.number(call[1]).real() : 0.5;
  require(ratio >= 0 && ratio < 1, "needs a ratio from 0 to below 1, got ", ratio);
  const Var kept = ratio == 0 ? ops::full_like(x, true, DType::boolean)
                              : ops::rand(random_key(call), x.shape(), DType::f32, x.lengths()) >= ratio;
  call.also(1, call.node.opset < 10 ? ops::cast(kept, x.dtype()) : kept);
  return ratio == 0 ? x : ops::where(kept, x * (1 / (1 - ratio)), 0);
}

// clang-format off
inline constexpr Operator random_operators[] = {
    {"Bernoulli", 15, 1, 1, 1, Bounded::none, "dtype:T seed:f", bernoulli},
    {"Dropout", 7, 1, 3, 2, Bounded::any, "ratio:f@7-11 seed:i@12", dropout, inputs_from(1)},
    {"Multinomial", 7, 1, 1, 1, Bounded::none, "dtype:T sample_size:i seed:f", multinomial},
    {"RandomNormal", 1, 0, 0, 1, Bounded::none, "dtype:T mean:f scale:f seed:f shape:I", random_normal},
    {"RandomNormalLike", 1, 1, 1, 1, Bounded::none, "dtype:T mean:f scale:f seed:f", random_normal},
    {"RandomUniform", 1, 0, 0, 1, Bounded::none, "dtype:T high:f low:f seed:f shape:I", random_uniform},
    {"RandomUniformLike", 1, 1, 1, 1, Bounded::none, "dtype:T high:f low:f seed:f", random_uniform},
};
// clang-format on

}  // namespace tinygrad::detail::onnx

// ONNX's arithmetic, comparisons, activations and conversions.
#pragma once

#include "tinygrad/graph/ops/functions.hpp"
#include "tinygrad/onnx/node_call.hpp"

namespace tinygrad::detail::onnx {

template <class Operation>
Var unary(NodeCall& call) {
  return checked<Operation>(call[0]);
}

/// The inputs have one type. With more than two, it goes from left to right.
template <class Operation>
Var binary(NodeCall& call) {
  Var result = call[0];
  for (int i = 1; i < call.inputs.size(); ++i) {
    const Var next = call.ranked(i, 0);
    require(next.dtype() == call[0].dtype(), "needs inputs of one type, got ", call[0].dtype(), " and ", next.dtype());
    result = checked<Operation>(result, next);
  }
  return result;
}

inline Var divide(NodeCall& call) {
  const Var real = binary<calls::div>(call);
  return is_float(call[0].dtype()) ? real : ops::binary(Op::div, call[0], call[1]);
}

/// A known exponent is a number to the library, which multiplies where it can.
inline Var power(NodeCall& call) {
  const Ref<const Known> exponent = call.run.folder.known(call[1]);
  const bool is_number =
      exponent && exponent->elements.size() == 1 && !exponent->varies() && call[1].rank() <= call[0].rank();
  return ops::cast(checked<calls::pow>(call[0], is_number ? ops::literal(exponent->elements[0].number) : call[1]),
                   call[0].dtype());
}

inline Var clip(NodeCall& call) {
  const auto bound = [&](std::string_view name, int position) {
    return call.has(name) ? Var(call.real(name, 0)) : call[position];
  };
  const Var low = bound("min", 1);
  const Var high = bound("max", 2);
  Var x = call[0];
  // As for PyTorch's relu6 and hardtanh, which it mostly stands for, no gradient passes at the bounds.
  if (low) x = checked<calls::where>(checked<calls::less_equal>(x, low), low, x);
  if (high) x = checked<calls::where>(checked<calls::greater_equal>(x, high), high, x);
  return ops::cast(x, call[0].dtype());
}

inline Var is_infinite(NodeCall& call) {
  const Var x = call.working(0);
  return (ops::equal(x, infinity) & call.flag("detect_positive", true)) |
         (ops::equal(x, -infinity) & call.flag("detect_negative", true));
}

inline Var shrink(NodeCall& call) {
  const double threshold = call.real("lambd", 0.5);
  const double bias = call.real("bias", 0);
  return ops::cast(ops::where(call[0] < -threshold, call[0] + bias, ops::where(call[0] > threshold, call[0] - bias, 0)),
                   call[0].dtype());
}

/// `saturate` and `round_mode` concern only types of 8 bits, which are refused.
inline constexpr std::string_view cast_attributes = "to:T saturate:i@19 round_mode:s@24";

// clang-format off
inline constexpr Operator elementwise_operators[] = {
    {"Abs", 6, 1, 1, 1, Bounded::elementwise, "", unary<calls::abs>},
    {"Acos", 7, 1, 1, 1, Bounded::elementwise, "", unary<calls::acos>},
    {"Acosh", 9, 1, 1, 1, Bounded::elementwise, "", unary<calls::acosh>},
    {"Add", 7, 2, 2, 1, Bounded::elementwise, "", binary<calls::add>},
    {"And", 7, 2, 2, 1, Bounded::elementwise, "", binary<calls::bitwise_and>},
    {"Asin", 7, 1, 1, 1, Bounded::elementwise, "", unary<calls::asin>},
    {"Asinh", 9, 1, 1, 1, Bounded::elementwise, "", unary<calls::asinh>},
    {"Atan", 7, 1, 1, 1, Bounded::elementwise, "", unary<calls::atan>},
    {"Atanh", 9, 1, 1, 1, Bounded::elementwise, "", unary<calls::atanh>},
    {"BitShift", 11, 2, 2, 1, Bounded::elementwise, "direction:s=LEFT|RIGHT", [](NodeCall& call) {
       return call.attribute("direction").proto->texts[0] == "LEFT" ? binary<calls::lshift>(call)
                                                                    : binary<calls::rshift>(call);
     }},
    {"BitwiseAnd", 18, 2, 2, 1, Bounded::elementwise, "", binary<calls::bitwise_and>},
    {"BitwiseNot", 18, 1, 1, 1, Bounded::elementwise, "", unary<calls::bitwise_not>},
    {"BitwiseOr", 18, 2, 2, 1, Bounded::elementwise, "", binary<calls::bitwise_or>},
    {"BitwiseXor", 18, 2, 2, 1, Bounded::elementwise, "", binary<calls::bitwise_xor>},
    {"Cast", 6, 1, 1, 1, Bounded::elementwise, cast_attributes, [](NodeCall& call) {
       require(call.integer("to") != 0, "needs a type to cast to");
       return ops::cast(call[0], call.type("to", DType::f32));
     }},
    {"CastLike", 15, 2, 2, 1, Bounded::any, cast_attributes.substr(5),
     [](NodeCall& call) { return ops::cast(call[0], call[1].dtype()); }},
    {"Ceil", 6, 1, 1, 1, Bounded::elementwise, "", unary<calls::ceil>},
    {"Celu", 12, 1, 1, 1, Bounded::elementwise, "alpha:f",
     [](NodeCall& call) { return checked<calls::celu>(call[0], Var(call.real("alpha", 1))); }},
    {"Clip", 6, 1, 3, 1, Bounded::elementwise, "min:f@6-10 max:f@6-10", clip, inputs_from(1)},
    {"Cos", 7, 1, 1, 1, Bounded::elementwise, "", unary<calls::cos>},
    {"Cosh", 9, 1, 1, 1, Bounded::elementwise, "", unary<calls::cosh>},
    {"Div", 7, 2, 2, 1, Bounded::elementwise, "", divide},
    {"Elu", 6, 1, 1, 1, Bounded::elementwise, "alpha:f",
     [](NodeCall& call) { return checked<calls::elu>(call[0], Var(call.real("alpha", 1))); }},
    {"Equal", 7, 2, 2, 1, Bounded::elementwise, "", binary<calls::equal>},
    {"Erf", 9, 1, 1, 1, Bounded::elementwise, "", unary<calls::erf>},
    {"Exp", 6, 1, 1, 1, Bounded::elementwise, "", unary<calls::exp>},
    {"Floor", 6, 1, 1, 1, Bounded::elementwise, "", unary<calls::floor>},
    {"Gelu", 20, 1, 1, 1, Bounded::elementwise, "approximate:s=none|tanh", [](NodeCall& call) {
       return call.text("approximate", "none") == "tanh" ? unary<calls::gelu>(call) : unary<calls::gelu_erf>(call);
     }},
    {"Greater", 7, 2, 2, 1, Bounded::elementwise, "", binary<calls::greater>},
    {"GreaterOrEqual", 12, 2, 2, 1, Bounded::elementwise, "", binary<calls::greater_equal>},
    {"HardSigmoid", 6, 1, 1, 1, Bounded::elementwise, "alpha:f beta:f", [](NodeCall& call) {
       return ops::cast(ops::hardsigmoid(call.working(0), call.real("alpha", 0.2), call.real("beta", 0.5)),
                        call[0].dtype());
     }},
    {"HardSwish", 14, 1, 1, 1, Bounded::elementwise, "", unary<calls::hardswish>},
    {"Identity", 1, 1, 1, 1, Bounded::joined, "", [](NodeCall& call) { return call[0]; }},
    {"IsInf", 10, 1, 1, 1, Bounded::elementwise, "detect_negative:i detect_positive:i", is_infinite},
    {"IsNaN", 9, 1, 1, 1, Bounded::elementwise, "", unary<calls::isnan>},
    {"LeakyRelu", 6, 1, 1, 1, Bounded::elementwise, "alpha:f",
     [](NodeCall& call) { return checked<calls::leaky_relu>(call[0], Var(call.real("alpha", 0.01))); }},
    {"Less", 7, 2, 2, 1, Bounded::elementwise, "", binary<calls::less>},
    {"LessOrEqual", 12, 2, 2, 1, Bounded::elementwise, "", binary<calls::less_equal>},
    {"Log", 6, 1, 1, 1, Bounded::elementwise, "", unary<calls::log>},
    {"Max", 6, 1, Operator::any, 1, Bounded::elementwise, "", binary<calls::maximum>},
    {"Mean", 6, 1, Operator::any, 1, Bounded::elementwise, "",
     [](NodeCall& call) { return binary<calls::add>(call) / call.inputs.size(); }},
    {"Min", 6, 1, Operator::any, 1, Bounded::elementwise, "", binary<calls::minimum>},
    {"Mish", 18, 1, 1, 1, Bounded::elementwise, "", unary<calls::mish>},
    {"Mod", 10, 2, 2, 1, Bounded::elementwise, "fmod:i",
     [](NodeCall& call) { return call.flag("fmod") ? binary<calls::fmod>(call) : binary<calls::mod>(call); }},
    {"Mul", 7, 2, 2, 1, Bounded::elementwise, "", binary<calls::mul>},
    {"Neg", 6, 1, 1, 1, Bounded::elementwise, "", unary<calls::neg>},
    {"Not", 1, 1, 1, 1, Bounded::elementwise, "", unary<calls::logical_not>},
    {"Or", 7, 2, 2, 1, Bounded::elementwise, "", binary<calls::bitwise_or>},
    {"Pow", 7, 2, 2, 1, Bounded::elementwise, "", power, inputs_from(1)},
    {"PRelu", 7, 2, 2, 1, Bounded::elementwise, "",
     [](NodeCall& call) { return checked<calls::where>(call[0] > 0, call[0], binary<calls::mul>(call)); }},
    {"Reciprocal", 6, 1, 1, 1, Bounded::elementwise, "", unary<calls::reciprocal>},
    {"Relu", 6, 1, 1, 1, Bounded::elementwise, "", unary<calls::relu>},
    {"Round", 11, 1, 1, 1, Bounded::elementwise, "", unary<calls::round>},
    {"Selu", 6, 1, 1, 1, Bounded::elementwise, "alpha:f gamma:f", [](NodeCall& call) {
       const Var x = call.working(0);
       return ops::cast(ops::selu(x, call.real("alpha", 1.67326319), call.real("gamma", 1.05070102)), call[0].dtype());
     }},
    {"Shrink", 9, 1, 1, 1, Bounded::elementwise, "bias:f lambd:f", shrink},
    {"Sigmoid", 6, 1, 1, 1, Bounded::elementwise, "", unary<calls::sigmoid>},
    {"Sign", 9, 1, 1, 1, Bounded::elementwise, "",
     [](NodeCall& call) { return ops::where(ops::isnan(call[0]), call[0], unary<calls::sign>(call)); }},
    {"Sin", 7, 1, 1, 1, Bounded::elementwise, "", unary<calls::sin>},
    {"Sinh", 9, 1, 1, 1, Bounded::elementwise, "", unary<calls::sinh>},
    {"Softplus", 1, 1, 1, 1, Bounded::elementwise, "",
     [](NodeCall& call) { return checked<calls::softplus>(call[0], Var(1)); }},
    {"Softsign", 1, 1, 1, 1, Bounded::elementwise, "", unary<calls::softsign>},
    {"Sqrt", 6, 1, 1, 1, Bounded::elementwise, "", unary<calls::sqrt>},
    {"Sub", 7, 2, 2, 1, Bounded::elementwise, "", binary<calls::sub>},
    {"Sum", 6, 1, Operator::any, 1, Bounded::elementwise, "", binary<calls::add>},
    {"Swish", 24, 1, 1, 1, Bounded::elementwise, "alpha:f",
     [](NodeCall& call) { return call[0] * checked<calls::sigmoid>(call[0] * call.real("alpha", 1)); }},
    {"Tan", 7, 1, 1, 1, Bounded::elementwise, "", unary<calls::tan>},
    {"Tanh", 6, 1, 1, 1, Bounded::elementwise, "", unary<calls::tanh>},
    {"ThresholdedRelu", 10, 1, 1, 1, Bounded::elementwise, "alpha:f",
     [](NodeCall& call) { return ops::where(call[0] > call.real("alpha", 1), call[0], 0); }},
    {"Where", 9, 3, 3, 1, Bounded::elementwise, "",
     [](NodeCall& call) { return checked<calls::where>(call[0], call[1], call[2]); }},
    {"Xor", 7, 2, 2, 1, Bounded::elementwise, "", binary<calls::bitwise_xor>},
};
// clang-format on

}  // namespace tinygrad::detail::onnx

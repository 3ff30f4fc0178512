// Elementwise operations, which broadcast their operands.
#pragma once

#include "tinygrad/calls/recipe.hpp"

namespace tinygrad::detail {

constexpr Outcome promoted(const Signature& call) {
  Outcome outcome{call.promoted(), call.shape()};
  for (int i = 1; i < call.operands(); ++i) {
    const Ints& other = call.shape(i);
    if (other.empty() || other == outcome.shape) continue;  // The usual cases, which are quick to compile.
    outcome.shape = broadcast_shape(outcome.shape, other);
    outcome = outcome.needs(broadcasts_to(other, outcome.shape), Problem::shapes_do_not_broadcast);
  }
  return outcome;
}

constexpr Outcome to_floats(const Signature& call) { return promoted(call).as(float_for(call.promoted())); }
constexpr Outcome to_bools(const Signature& call) { return promoted(call).as(DType::boolean); }
constexpr Outcome of_numbers(const Signature& call) {
  return promoted(call).needs(call.promoted() != DType::boolean, Problem::needs_numbers_not_bools);
}
constexpr Outcome of_integers(const Signature& call) {
  return promoted(call).needs(is_integer(call.promoted()), Problem::needs_integers);
}
constexpr Outcome of_bits(const Signature& call) {
  return promoted(call).needs(!is_float(call.promoted()), Problem::needs_integers_or_bools);
}
constexpr Outcome of_branches(const Signature& call) { return promoted(call).as(call.promoted(1)); }
constexpr Outcome of_first(const Signature& call) { return promoted(call).as(call.dtype()); }

namespace calls {

template <Text Name, int Operands, ShapeRule typing>
struct Pointwise {
  static constexpr const char* name = Name.letters;
  static constexpr Syntax syntax{.least_operands = Operands, .operands = Operands};
  static constexpr ShapeRule rule = typing;
};

/// Takes both of its constants, or neither.
template <Text Name>
struct WithTwoConstants : Pointwise<Name, 1, to_floats> {
  static constexpr Syntax syntax{.operands = 3};
  static constexpr Outcome rule(const Signature& call) {
    return to_floats(call).needs(call.operands() != 2, Problem::missing_operand);
  }
};

// clang-format off
// Arithmetic.
struct add : Pointwise<"add", 2, promoted> { TINYGRAD_API static Lowering lower; };
struct mul : Pointwise<"mul", 2, promoted> { TINYGRAD_API static Lowering lower; };
struct pow : Pointwise<"pow", 2, promoted> { TINYGRAD_API static Lowering lower; };
struct maximum : Pointwise<"maximum", 2, promoted> { TINYGRAD_API static Lowering lower; };
struct minimum : Pointwise<"minimum", 2, promoted> { TINYGRAD_API static Lowering lower; };
struct sub : Pointwise<"sub", 2, of_numbers> { TINYGRAD_API static Lowering lower; };
struct mod : Pointwise<"mod", 2, of_numbers> { TINYGRAD_API static Lowering lower; };
struct fmod : Pointwise<"fmod", 2, of_numbers> { TINYGRAD_API static Lowering lower; };
struct floor_div : Pointwise<"floor_div", 2, of_numbers> { TINYGRAD_API static Lowering lower; };
struct div : Pointwise<"div", 2, to_floats> { TINYGRAD_API static Lowering lower; };
struct neg : Pointwise<"neg", 1, of_numbers> { TINYGRAD_API static Lowering lower; };
struct abs : Pointwise<"abs", 1, promoted> { TINYGRAD_API static Lowering lower; };
struct sign : Pointwise<"sign", 1, promoted> { TINYGRAD_API static Lowering lower; };
struct square : Pointwise<"square", 1, promoted> { TINYGRAD_API static Lowering lower; };
struct floor : Pointwise<"floor", 1, promoted> { TINYGRAD_API static Lowering lower; };
struct ceil : Pointwise<"ceil", 1, promoted> { TINYGRAD_API static Lowering lower; };
struct trunc : Pointwise<"trunc", 1, promoted> { TINYGRAD_API static Lowering lower; };
struct round : Pointwise<"round", 1, promoted> { TINYGRAD_API static Lowering lower; };
struct clamp : Pointwise<"clamp", 3, promoted> { TINYGRAD_API static Lowering lower; };

// Bits.
struct bitwise_and : Pointwise<"bitwise_and", 2, of_bits> { TINYGRAD_API static Lowering lower; };
struct bitwise_or : Pointwise<"bitwise_or", 2, of_bits> { TINYGRAD_API static Lowering lower; };
struct bitwise_xor : Pointwise<"bitwise_xor", 2, of_bits> { TINYGRAD_API static Lowering lower; };
struct bitwise_not : Pointwise<"bitwise_not", 1, of_bits> { TINYGRAD_API static Lowering lower; };
struct lshift : Pointwise<"lshift", 2, of_integers> { TINYGRAD_API static Lowering lower; };
struct rshift : Pointwise<"rshift", 2, of_integers> { TINYGRAD_API static Lowering lower; };

// Comparisons and choices.
struct equal : Pointwise<"equal", 2, to_bools> { TINYGRAD_API static Lowering lower; };
struct not_equal : Pointwise<"not_equal", 2, to_bools> { TINYGRAD_API static Lowering lower; };
struct less : Pointwise<"less", 2, to_bools> { TINYGRAD_API static Lowering lower; };
struct less_equal : Pointwise<"less_equal", 2, to_bools> { TINYGRAD_API static Lowering lower; };
struct greater : Pointwise<"greater", 2, to_bools> { TINYGRAD_API static Lowering lower; };
struct greater_equal : Pointwise<"greater_equal", 2, to_bools> { TINYGRAD_API static Lowering lower; };
struct logical_not : Pointwise<"logical_not", 1, to_bools> { TINYGRAD_API static Lowering lower; };
struct isnan : Pointwise<"isnan", 1, to_bools> { TINYGRAD_API static Lowering lower; };
struct isinf : Pointwise<"isinf", 1, to_bools> { TINYGRAD_API static Lowering lower; };
struct isfinite : Pointwise<"isfinite", 1, to_bools> { TINYGRAD_API static Lowering lower; };
struct isclose : Pointwise<"isclose", 4, to_bools> { TINYGRAD_API static Lowering lower; };
struct where : Pointwise<"where", 3, of_branches> { TINYGRAD_API static Lowering lower; };
struct masked_fill : Pointwise<"masked_fill", 3, of_first> { TINYGRAD_API static Lowering lower; };

// Functions of real numbers.
struct reciprocal : Pointwise<"reciprocal", 1, to_floats> { TINYGRAD_API static Lowering lower; };
struct sqrt : Pointwise<"sqrt", 1, to_floats> { TINYGRAD_API static Lowering lower; };
struct rsqrt : Pointwise<"rsqrt", 1, to_floats> { TINYGRAD_API static Lowering lower; };
struct exp : Pointwise<"exp", 1, to_floats> { TINYGRAD_API static Lowering lower; };
struct exp2 : Pointwise<"exp2", 1, to_floats> { TINYGRAD_API static Lowering lower; };
struct expm1 : Pointwise<"expm1", 1, to_floats> { TINYGRAD_API static Lowering lower; };
struct log : Pointwise<"log", 1, to_floats> { TINYGRAD_API static Lowering lower; };
struct log2 : Pointwise<"log2", 1, to_floats> { TINYGRAD_API static Lowering lower; };
struct log10 : Pointwise<"log10", 1, to_floats> { TINYGRAD_API static Lowering lower; };
struct log1p : Pointwise<"log1p", 1, to_floats> { TINYGRAD_API static Lowering lower; };
struct tanh : Pointwise<"tanh", 1, to_floats> { TINYGRAD_API static Lowering lower; };
struct sin : Pointwise<"sin", 1, to_floats> { TINYGRAD_API static Lowering lower; };
struct cos : Pointwise<"cos", 1, to_floats> { TINYGRAD_API static Lowering lower; };
struct tan : Pointwise<"tan", 1, to_floats> { TINYGRAD_API static Lowering lower; };
struct asin : Pointwise<"asin", 1, to_floats> { TINYGRAD_API static Lowering lower; };
struct acos : Pointwise<"acos", 1, to_floats> { TINYGRAD_API static Lowering lower; };
struct atan : Pointwise<"atan", 1, to_floats> { TINYGRAD_API static Lowering lower; };
struct sinh : Pointwise<"sinh", 1, to_floats> { TINYGRAD_API static Lowering lower; };
struct cosh : Pointwise<"cosh", 1, to_floats> { TINYGRAD_API static Lowering lower; };
struct asinh : Pointwise<"asinh", 1, to_floats> { TINYGRAD_API static Lowering lower; };
struct acosh : Pointwise<"acosh", 1, to_floats> { TINYGRAD_API static Lowering lower; };
struct atanh : Pointwise<"atanh", 1, to_floats> { TINYGRAD_API static Lowering lower; };
struct erf : Pointwise<"erf", 1, to_floats> { TINYGRAD_API static Lowering lower; };
struct atan2 : Pointwise<"atan2", 2, to_floats> { TINYGRAD_API static Lowering lower; };
struct copysign : Pointwise<"copysign", 2, to_floats> { TINYGRAD_API static Lowering lower; };
struct logaddexp : Pointwise<"logaddexp", 2, to_floats> { TINYGRAD_API static Lowering lower; };
struct lerp : Pointwise<"lerp", 3, to_floats> { TINYGRAD_API static Lowering lower; };

// Activations. Their parameters, such as a slope, are operands.
struct relu : Pointwise<"relu", 1, of_numbers> { TINYGRAD_API static Lowering lower; };
struct relu6 : Pointwise<"relu6", 1, of_numbers> { TINYGRAD_API static Lowering lower; };
struct sigmoid : Pointwise<"sigmoid", 1, to_floats> { TINYGRAD_API static Lowering lower; };
struct logsigmoid : Pointwise<"logsigmoid", 1, to_floats> { TINYGRAD_API static Lowering lower; };
struct hardsigmoid : WithTwoConstants<"hardsigmoid"> { TINYGRAD_API static Lowering lower; };
struct hardswish : Pointwise<"hardswish", 1, to_floats> { TINYGRAD_API static Lowering lower; };
struct silu : Pointwise<"silu", 1, to_floats> { TINYGRAD_API static Lowering lower; };
struct gelu : Pointwise<"gelu", 1, to_floats> { TINYGRAD_API static Lowering lower; };
struct gelu_erf : Pointwise<"gelu_erf", 1, to_floats> { TINYGRAD_API static Lowering lower; };
struct quick_gelu : Pointwise<"quick_gelu", 1, to_floats> { TINYGRAD_API static Lowering lower; };
struct mish : Pointwise<"mish", 1, to_floats> { TINYGRAD_API static Lowering lower; };
struct selu : WithTwoConstants<"selu"> { TINYGRAD_API static Lowering lower; };
struct softsign : Pointwise<"softsign", 1, to_floats> { TINYGRAD_API static Lowering lower; };
struct elu : Pointwise<"elu", 2, to_floats> { TINYGRAD_API static Lowering lower; };
struct celu : Pointwise<"celu", 2, to_floats> { TINYGRAD_API static Lowering lower; };
struct softplus : Pointwise<"softplus", 2, to_floats> { TINYGRAD_API static Lowering lower; };
struct leaky_relu : Pointwise<"leaky_relu", 2, to_floats> { TINYGRAD_API static Lowering lower; };
struct hardtanh : Pointwise<"hardtanh", 3, to_floats> { TINYGRAD_API static Lowering lower; };

// The same value, without its gradient history.
struct detach : Pointwise<"detach", 1, promoted> { TINYGRAD_API static Lowering lower; };
// clang-format on

struct cast {
  static constexpr const char* name = "cast";
  static constexpr Syntax syntax{.required = {Key::dtype}};
  static constexpr Outcome rule(const Signature& call) { return call.like().as(call.chosen_dtype()); }
  TINYGRAD_API static Lowering lower;
};

struct bitcast : cast {
  static constexpr const char* name = "bitcast";
  static constexpr Outcome rule(const Signature& call) {
    return cast::rule(call)
        .needs(bytes_of(call.dtype()) == bytes_of(call.chosen_dtype()), Problem::element_sizes_differ)
        .needs(call.chosen_dtype() != DType::boolean, Problem::needs_numbers_not_bools);
  }
  TINYGRAD_API static Lowering lower;
};

}  // namespace calls

}  // namespace tinygrad::detail

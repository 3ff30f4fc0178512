// Elementwise operations: their typing rules, and the members that every tensor and expression has for them.
#pragma once

#include <cstddef>
#include <utility>

#include "tinygrad/graph/ops/functions.hpp"
#include "tinygrad/tensor/expression.hpp"

namespace tinygrad::detail {

constexpr Outcome promoted(const Signature& call) {
  Outcome outcome{call.promoted()};
  for (int i = 0; i < call.operands(); ++i) outcome.shape = broadcast_shape(outcome.shape, call.shape(i));
  for (int i = 0; i < call.operands(); ++i) {
    outcome = outcome.needs(broadcasts_to(call.shape(i), outcome.shape), Problem::shapes_do_not_broadcast);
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

/// Calls `function` with `operand(0)`, `operand(1)` and so on.
template <class... Parameters, class Source>
Var call_with(Var (*function)(Parameters...), const Source& operand) {
  return [&]<int... Positions>(std::integer_sequence<int, Positions...>) { return function(operand(Positions)...); }
  (std::make_integer_sequence<int, sizeof...(Parameters)>{});
}

/// A number that `type` cannot hold is a harmless upper bound if it is positive, and a harmless lower one if it is
/// negative. The other way round it would become the result, so it throws.
inline void require_reachable(const char* operation, const Var& bound, DType type, bool is_upper) {
  if (!ops::overflows(bound, type)) return;
  const double value = ops::number_of(bound).real();
  if ((value < 0) == is_upper) fail(operation, value, " does not fit in ", type);
}

namespace op {

/// `function` takes its operands in whatever types they have.
template <auto function, ShapeRule typing = promoted>
struct Pointwise {
  static constexpr Syntax syntax{.operands = Syntax::any};
  static constexpr ShapeRule rule = typing;
  static Var lower(const Call& call) {
    return call_with(function, [&](int position) { return call[position]; });
  }
};

/// `function` takes float32 or float64.
template <auto function>
struct Real : Pointwise<function, to_floats> {
  static Var lower(const Call& call) {
    return call_with(function, [&](int position) { return call.working(position); });
  }
};

/// Unlike `Real<ops::function<op>>`, every compiler spells this with the name of `op`, which a check for NaN reports.
template <Op op>
struct Primitive {
  static constexpr Syntax syntax{.operands = Syntax::any};
  static constexpr ShapeRule rule = to_floats;
  static Var lower(const Call& call) { return ops::function<op>(call.working()); }
};

// Those that a program can get wrong have names, for the error to show.
struct add : Pointwise<ops::add> {};
struct sub : Pointwise<ops::sub, of_numbers> {};
struct mul : Pointwise<ops::mul> {};
struct div : Pointwise<ops::div, to_floats> {};
struct neg : Pointwise<ops::neg, of_numbers> {};
struct mod : Pointwise<ops::mod, of_numbers> {};
struct fmod : Pointwise<ops::fmod, of_numbers> {};
struct floor_div : Pointwise<ops::floor_div, of_numbers> {};
struct pow : Pointwise<ops::pow> {};
struct bitwise_and : Pointwise<ops::bitwise_and, of_bits> {};
struct bitwise_or : Pointwise<ops::bitwise_or, of_bits> {};
struct bitwise_xor : Pointwise<ops::bitwise_xor, of_bits> {};
struct bitwise_not : Pointwise<ops::bitwise_not, of_bits> {};
struct lshift : Pointwise<ops::lshift, of_integers> {};
struct rshift : Pointwise<ops::rshift, of_integers> {};
struct equal : Pointwise<ops::equal, to_bools> {};
struct not_equal : Pointwise<ops::not_equal, to_bools> {};
struct less : Pointwise<ops::less, to_bools> {};
struct less_equal : Pointwise<ops::less_equal, to_bools> {};
struct greater : Pointwise<ops::greater, to_bools> {};
struct greater_equal : Pointwise<ops::greater_equal, to_bools> {};
struct isclose : Pointwise<ops::isclose, to_bools> {};
struct copysign : Real<ops::copysign> {};
struct logaddexp : Real<ops::logaddexp> {};
struct lerp : Real<ops::lerp> {};

struct maximum : Pointwise<ops::maximum> {
  static Var lower(const Call& call) {
    require_reachable("maximum", call[1], call.result.dtype, false);
    return ops::overflows(call[1], call.result.dtype) ? call[0] : ops::maximum(call[0], call.saturated(1));
  }
};

struct minimum : Pointwise<ops::minimum> {
  static Var lower(const Call& call) {
    require_reachable("minimum", call[1], call.result.dtype, true);
    return ops::overflows(call[1], call.result.dtype) ? call[0] : ops::minimum(call[0], call.saturated(1));
  }
};

struct clamp : Pointwise<ops::clamp> {
  static Var lower(const Call& call) {
    require_reachable("clamp", call[1], call.result.dtype, false);
    require_reachable("clamp", call[2], call.result.dtype, true);
    return ops::clamp(call[0], call.saturated(1), call.saturated(2));
  }
};

struct where : Pointwise<ops::where, of_branches> {
  static Var lower(const Call& call) {
    const auto branch = [&](int position) {
      const Var x = call.saturated(position);
      return ops::overflows(x, call.result.dtype) ? stored_as("where", x, call.result.dtype) : x;
    };
    return ops::where(call[0], branch(1), branch(2));
  }
};

struct masked_fill : Pointwise<ops::masked_fill, of_first> {
  static Var lower(const Call& call) {
    return ops::masked_fill(call[0], call[1], stored_as("masked_fill", call[2], call.dtype()));
  }
};

struct cast {
  static constexpr Syntax syntax{.required = {Key::dtype}};
  static constexpr Outcome rule(const Signature& call) { return call.like().as(call.chosen_dtype()); }
  static Var lower(const Call& call) { return call[0]; }
};

struct bitcast : cast {
  static constexpr Outcome rule(const Signature& call) {
    return cast::rule(call)
        .needs(bytes_of(call.dtype()) == bytes_of(call.chosen_dtype()), Problem::element_sizes_differ)
        .needs(call.chosen_dtype() != DType::boolean, Problem::needs_numbers_not_bools);
  }
  static Var lower(const Call& call) {
    return call.dtype() == DType::boolean ? call[0] : ops::bitcast(call[0], call.result.dtype);
  }
};

}  // namespace op

namespace typed {

template <class Self>
class PointwiseMembers {
 public:
  auto neg() const { return apply<op::neg>(); }
  auto abs() const { return apply<op::Pointwise<ops::abs>>(); }
  auto sign() const { return apply<op::Pointwise<ops::sign>>(); }
  auto square() const { return apply<op::Pointwise<ops::square>>(); }
  auto floor() const { return whole<ops::to_whole<Op::floor>>(); }
  auto ceil() const { return whole<ops::to_whole<Op::ceil>>(); }
  auto trunc() const { return whole<ops::to_whole<Op::trunc>>(); }
  /// Halves go to the even neighbour.
  auto round() const { return whole<ops::to_whole<Op::round>>(); }

  auto reciprocal() const { return real<ops::reciprocal>(); }
  auto sqrt() const { return real<ops::sqrt>(); }
  auto rsqrt() const { return real<ops::rsqrt>(); }
  auto exp() const { return real<ops::exp>(); }
  auto exp2() const { return real<ops::exp2>(); }
  auto expm1() const { return real<ops::expm1>(); }
  auto log() const { return real<ops::log>(); }
  auto log2() const { return real<ops::log2>(); }
  auto log10() const { return real<ops::log10>(); }
  auto log1p() const { return real<ops::log1p>(); }
  auto sin() const { return apply<op::Primitive<Op::sin>>(); }
  auto cos() const { return apply<op::Primitive<Op::cos>>(); }
  auto tan() const { return apply<op::Primitive<Op::tan>>(); }
  auto asin() const { return apply<op::Primitive<Op::asin>>(); }
  auto acos() const { return apply<op::Primitive<Op::acos>>(); }
  auto atan() const { return apply<op::Primitive<Op::atan>>(); }
  auto sinh() const { return apply<op::Primitive<Op::sinh>>(); }
  auto cosh() const { return apply<op::Primitive<Op::cosh>>(); }
  auto tanh() const { return real<ops::tanh>(); }
  auto asinh() const { return apply<op::Primitive<Op::asinh>>(); }
  auto acosh() const { return apply<op::Primitive<Op::acosh>>(); }
  auto atanh() const { return apply<op::Primitive<Op::atanh>>(); }
  auto erf() const { return apply<op::Primitive<Op::erf>>(); }

  auto relu() const { return apply<op::Pointwise<ops::relu, of_numbers>>(); }
  auto relu6() const { return apply<op::Pointwise<ops::relu6, of_numbers>>(); }
  auto sigmoid() const { return real<ops::sigmoid>(); }
  auto logsigmoid() const { return real<ops::logsigmoid>(); }
  auto hardsigmoid() const { return real<ops::hardsigmoid>(); }
  auto hardswish() const { return real<ops::hardswish>(); }
  auto silu() const { return real<ops::silu>(); }
  auto swish() const { return silu(); }
  /// The tanh form.
  auto gelu() const { return real<ops::gelu>(); }
  auto gelu_erf() const { return real<ops::gelu_erf>(); }
  auto quick_gelu() const { return real<ops::quick_gelu>(); }
  auto mish() const { return real<ops::mish>(); }
  auto selu() const { return real<ops::selu>(); }
  auto softsign() const { return real<ops::softsign>(); }
  auto elu(double alpha = 1) const { return real<ops::elu>(alpha); }
  auto celu(double alpha = 1) const { return real<ops::celu>(alpha); }
  auto softplus(double beta = 1) const { return real<ops::softplus>(beta); }
  auto hardtanh(double low = -1, double high = 1) const { return real<ops::hardtanh>(low, high); }
  template <TensorOrNumber Slope = double>
  auto leaky_relu(const Slope& slope = 0.01) const {
    return real<ops::leaky_relu>(slope);
  }

  auto add(const TensorOrNumber auto& other) const { return apply<op::add>(other); }
  auto sub(const TensorOrNumber auto& other) const { return apply<op::sub>(other); }
  auto mul(const TensorOrNumber auto& other) const { return apply<op::mul>(other); }
  auto div(const TensorOrNumber auto& other) const { return apply<op::div>(other); }
  /// Has the sign of `other`, as in Python; `fmod` has that of this, as in C.
  auto mod(const TensorOrNumber auto& other) const { return apply<op::mod>(other); }
  auto fmod(const TensorOrNumber auto& other) const { return apply<op::fmod>(other); }
  auto floor_div(const TensorOrNumber auto& other) const { return apply<op::floor_div>(other); }
  auto pow(const TensorOrNumber auto& exponent) const { return apply<op::pow>(exponent); }
  auto maximum(const TensorOrNumber auto& other) const { return apply<op::maximum>(other); }
  auto minimum(const TensorOrNumber auto& other) const { return apply<op::minimum>(other); }
  auto copysign(const TensorOrNumber auto& other) const { return apply<op::copysign>(other); }
  auto logaddexp(const TensorOrNumber auto& other) const { return apply<op::logaddexp>(other); }
  auto clamp(const TensorOrNumber auto& low, const TensorOrNumber auto& high) const {
    return apply<op::clamp>(low, high);
  }
  auto clip(const TensorOrNumber auto& low, const TensorOrNumber auto& high) const { return clamp(low, high); }
  auto lerp(const TensorOrNumber auto& end, const TensorOrNumber auto& weight) const {
    return apply<op::lerp>(end, weight);
  }

  auto bitwise_and(const TensorOrNumber auto& other) const { return apply<op::bitwise_and>(other); }
  auto bitwise_or(const TensorOrNumber auto& other) const { return apply<op::bitwise_or>(other); }
  auto bitwise_xor(const TensorOrNumber auto& other) const { return apply<op::bitwise_xor>(other); }
  auto bitwise_not() const { return apply<op::bitwise_not>(); }
  auto lshift(const TensorOrNumber auto& bits) const { return apply<op::lshift>(bits); }
  auto rshift(const TensorOrNumber auto& bits) const { return apply<op::rshift>(bits); }
  auto logical_not() const { return apply<op::Pointwise<ops::logical_not, to_bools>>(); }

  auto eq(const TensorOrNumber auto& other) const { return apply<op::equal>(other); }
  auto ne(const TensorOrNumber auto& other) const { return apply<op::not_equal>(other); }
  auto isnan() const { return apply<op::Pointwise<ops::isnan, to_bools>>(); }
  auto isinf() const { return apply<op::Pointwise<ops::isinf, to_bools>>(); }
  auto isfinite() const { return apply<op::Pointwise<ops::isfinite, to_bools>>(); }
  auto isclose(const TensorOrNumber auto& other, double rtol = 1e-5, double atol = 1e-8) const {
    return apply<op::isclose>(other, rtol, atol);
  }
  /// Reads the answer back.
  bool allclose(const TensorOrNumber auto& other, double rtol = 1e-5, double atol = 1e-8) const {
    return isclose(other, rtol, atol).all().item();
  }

  /// `yes` where this is true or not zero, else `no`.
  auto where(const TensorOrNumber auto& yes, const TensorOrNumber auto& no) const { return apply<op::where>(yes, no); }
  auto masked_fill(const Expr auto& mask, const TensorOrNumber auto& value) const {
    return apply<op::masked_fill>(mask, value);
  }

  auto cast(auto type) const { return apply<op::cast>(type); }
  auto bitcast(auto type) const { return apply<op::bitcast>(type); }
  auto detach() const { return apply<op::Pointwise<detail::detach>>(); }

 private:
  template <class Operation>
  auto apply(const auto&... others) const {
    return build<Operation>(static_cast<const Self&>(*this), others...);
  }
  /// GCC 12 never instantiates a function template that is named only in a class's template arguments.
  template <auto function>
  auto whole() const {
    return apply<op::Pointwise<function>>();
  }
  template <auto function>
  auto real(const auto&... others) const {
    return apply<op::Real<function>>(others...);
  }
};

}  // namespace typed
}  // namespace tinygrad::detail

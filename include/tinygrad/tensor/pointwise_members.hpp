// The members that every tensor and expression has for calls/pointwise.hpp.
#pragma once

#include "tinygrad/calls/pointwise.hpp"
#include "tinygrad/tensor/expression.hpp"

namespace tinygrad::detail::typed {

template <class Self>
class PointwiseMembers {
 public:
  auto neg() const { return build<calls::neg>(self()); }
  auto abs() const { return build<calls::abs>(self()); }
  auto sign() const { return build<calls::sign>(self()); }
  auto square() const { return build<calls::square>(self()); }
  auto floor() const { return build<calls::floor>(self()); }
  auto ceil() const { return build<calls::ceil>(self()); }
  auto trunc() const { return build<calls::trunc>(self()); }
  /// Halves go to the even neighbour.
  auto round() const { return build<calls::round>(self()); }

  auto reciprocal() const { return build<calls::reciprocal>(self()); }
  auto sqrt() const { return build<calls::sqrt>(self()); }
  auto rsqrt() const { return build<calls::rsqrt>(self()); }
  auto exp() const { return build<calls::exp>(self()); }
  auto exp2() const { return build<calls::exp2>(self()); }
  auto expm1() const { return build<calls::expm1>(self()); }
  auto log() const { return build<calls::log>(self()); }
  auto log2() const { return build<calls::log2>(self()); }
  auto log10() const { return build<calls::log10>(self()); }
  auto log1p() const { return build<calls::log1p>(self()); }
  auto sin() const { return build<calls::sin>(self()); }
  auto cos() const { return build<calls::cos>(self()); }
  auto tan() const { return build<calls::tan>(self()); }
  auto asin() const { return build<calls::asin>(self()); }
  auto acos() const { return build<calls::acos>(self()); }
  auto atan() const { return build<calls::atan>(self()); }
  auto sinh() const { return build<calls::sinh>(self()); }
  auto cosh() const { return build<calls::cosh>(self()); }
  auto tanh() const { return build<calls::tanh>(self()); }
  auto asinh() const { return build<calls::asinh>(self()); }
  auto acosh() const { return build<calls::acosh>(self()); }
  auto atanh() const { return build<calls::atanh>(self()); }
  auto erf() const { return build<calls::erf>(self()); }

  auto relu() const { return build<calls::relu>(self()); }
  auto relu6() const { return build<calls::relu6>(self()); }
  auto sigmoid() const { return build<calls::sigmoid>(self()); }
  auto logsigmoid() const { return build<calls::logsigmoid>(self()); }
  auto hardsigmoid() const { return build<calls::hardsigmoid>(self()); }
  /// `alpha * x + beta`, clamped to between 0 and 1.
  auto hardsigmoid(double alpha, double beta) const { return build<calls::hardsigmoid>(self(), alpha, beta); }
  auto hardswish() const { return build<calls::hardswish>(self()); }
  auto silu() const { return build<calls::silu>(self()); }
  auto swish() const { return silu(); }
  /// The tanh form.
  auto gelu() const { return build<calls::gelu>(self()); }
  auto gelu_erf() const { return build<calls::gelu_erf>(self()); }
  auto quick_gelu() const { return build<calls::quick_gelu>(self()); }
  auto mish() const { return build<calls::mish>(self()); }
  auto selu() const { return build<calls::selu>(self()); }
  /// `gamma * x.elu(alpha)`.
  auto selu(double alpha, double gamma) const { return build<calls::selu>(self(), alpha, gamma); }
  auto softsign() const { return build<calls::softsign>(self()); }
  auto elu(double alpha = 1) const { return build<calls::elu>(self(), alpha); }
  auto celu(double alpha = 1) const { return build<calls::celu>(self(), alpha); }
  auto softplus(double beta = 1) const { return build<calls::softplus>(self(), beta); }
  auto hardtanh(double low = -1, double high = 1) const { return build<calls::hardtanh>(self(), low, high); }
  template <TensorOrNumber Slope = double>
  auto leaky_relu(const Slope& slope = 0.01) const {
    return build<calls::leaky_relu>(self(), slope);
  }

  auto add(const TensorOrNumber auto& other) const { return build<calls::add>(self(), other); }
  auto sub(const TensorOrNumber auto& other) const { return build<calls::sub>(self(), other); }
  auto mul(const TensorOrNumber auto& other) const { return build<calls::mul>(self(), other); }
  auto div(const TensorOrNumber auto& other) const { return build<calls::div>(self(), other); }
  /// Has the sign of `other`, as in Python; `fmod` has that of this, as in C.
  auto mod(const TensorOrNumber auto& other) const { return build<calls::mod>(self(), other); }
  auto fmod(const TensorOrNumber auto& other) const { return build<calls::fmod>(self(), other); }
  auto floor_div(const TensorOrNumber auto& other) const { return build<calls::floor_div>(self(), other); }
  auto pow(const TensorOrNumber auto& exponent) const { return build<calls::pow>(self(), exponent); }
  auto maximum(const TensorOrNumber auto& other) const { return build<calls::maximum>(self(), other); }
  auto minimum(const TensorOrNumber auto& other) const { return build<calls::minimum>(self(), other); }
  auto copysign(const TensorOrNumber auto& other) const { return build<calls::copysign>(self(), other); }
  /// The angle of the point (`x`, this).
  auto atan2(const TensorOrNumber auto& x) const { return build<calls::atan2>(self(), x); }
  auto logaddexp(const TensorOrNumber auto& other) const { return build<calls::logaddexp>(self(), other); }
  auto clamp(const TensorOrNumber auto& low, const TensorOrNumber auto& high) const {
    return build<calls::clamp>(self(), low, high);
  }
  auto clip(const TensorOrNumber auto& low, const TensorOrNumber auto& high) const { return clamp(low, high); }
  auto lerp(const TensorOrNumber auto& end, const TensorOrNumber auto& weight) const {
    return build<calls::lerp>(self(), end, weight);
  }

  auto bitwise_and(const TensorOrNumber auto& other) const { return build<calls::bitwise_and>(self(), other); }
  auto bitwise_or(const TensorOrNumber auto& other) const { return build<calls::bitwise_or>(self(), other); }
  auto bitwise_xor(const TensorOrNumber auto& other) const { return build<calls::bitwise_xor>(self(), other); }
  auto bitwise_not() const { return build<calls::bitwise_not>(self()); }
  auto lshift(const TensorOrNumber auto& bits) const { return build<calls::lshift>(self(), bits); }
  auto rshift(const TensorOrNumber auto& bits) const { return build<calls::rshift>(self(), bits); }
  auto logical_not() const { return build<calls::logical_not>(self()); }

  auto eq(const TensorOrNumber auto& other) const { return build<calls::equal>(self(), other); }
  auto ne(const TensorOrNumber auto& other) const { return build<calls::not_equal>(self(), other); }
  auto isnan() const { return build<calls::isnan>(self()); }
  auto isinf() const { return build<calls::isinf>(self()); }
  auto isfinite() const { return build<calls::isfinite>(self()); }
  auto isclose(const TensorOrNumber auto& other, double rtol = 1e-5, double atol = 1e-8) const {
    return build<calls::isclose>(self(), other, rtol, atol);
  }
  /// Reads the answer back.
  bool allclose(const TensorOrNumber auto& other, double rtol = 1e-5, double atol = 1e-8) const {
    return isclose(other, rtol, atol).all().item();
  }

  /// `yes` where this is true or not zero, else `no`.
  auto where(const TensorOrNumber auto& yes, const TensorOrNumber auto& no) const {
    return build<calls::where>(self(), yes, no);
  }
  auto masked_fill(const Expr auto& mask, const TensorOrNumber auto& value) const {
    return build<calls::masked_fill>(self(), mask, value);
  }

  auto cast(auto type) const { return build<calls::cast>(self(), type); }
  auto bitcast(auto type) const { return build<calls::bitcast>(self(), type); }
  auto detach() const { return build<calls::detach>(self()); }

 private:
  const Self& self() const { return static_cast<const Self&>(*this); }
};

}  // namespace tinygrad::detail::typed

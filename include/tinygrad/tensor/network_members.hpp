// The members that every tensor and expression has for calls/network.hpp.
#pragma once

#include "tinygrad/calls/network.hpp"
#include "tinygrad/tensor/expression.hpp"

namespace tinygrad::detail::typed {

template <class Self>
class NetworkMembers {
 public:
  auto matmul(const Expr auto& other) const { return build<calls::matmul>(self(), other); }
  auto dot(const Expr auto& other) const { return matmul(other); }
  /// `weight` is (in, out). A bias may follow.
  auto linear(const Expr auto& weight, const auto&... bias) const {
    return build<calls::linear>(self(), weight, bias...);
  }

  /// Options: a mask (true attends; floats are added to the scores), `score_scale`, and `causal` or
  /// `causal_lower_right`. Keys and values may have fewer heads (axis -3) than the queries; each then serves a group of
  /// neighbouring ones.
  auto scaled_dot_product_attention(const Expr auto& keys, const Expr auto& values, const auto&... options) const {
    return build<calls::scaled_dot_product_attention>(self(), keys, values, options...);
  }

  /// Zero mean and unit variance. Options: epsilon (default: 1e-5) and `axis<...>` (default: the last).
  auto layernorm(const auto&... options) const { return build<calls::layernorm>(self(), options...); }
  /// Does nothing outside `Training`.
  auto dropout(double probability = 0.5) const { return build<calls::dropout>(self(), probability); }
  /// Draws one position along the last axis, in proportion to the values there. That axis keeps extent 1.
  /// Weights that are no distribution give the axis's length, or throw under TINYGRAD_CHECK=1.
  auto multinomial() const { return build<calls::multinomial>(self()); }

  /// Passes this through each of the callables in turn.
  auto sequential() const { return self(); }
  auto sequential(auto&& first, auto&&... rest) const { return first(self()).sequential(rest...); }

 private:
  const Self& self() const { return static_cast<const Self&>(*this); }
};

}  // namespace tinygrad::detail::typed

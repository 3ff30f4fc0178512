// The lowerings of calls/network.hpp.
#pragma once

#include "tinygrad/calls/lowering/lowered_call.hpp"
#include "tinygrad/calls/network.hpp"
#include "tinygrad/graph/autograd/fused_attention.hpp"
#include "tinygrad/graph/ops/distributions.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::calls {

/// `eps`, unless it is a number that could make a variance negative.
inline Var checked_epsilon(const char* operation, const Var& eps) {
  if (!eps.weak) return eps;
  const Number value = ops::number_of(eps);
  if (value.is_nan() || value.real() < 0) fail(operation, "eps must be at least 0, got ", value.real());
  return eps;
}

inline Var affine(const Call& call, bool is_transposed) {
  const Var product = ops::matmul(call[0], call[1], is_transposed);
  return call[2] ? product + call.working(2) : product;
}

TINYGRAD_API Var matmul::lower(const Call& call) { return ops::matmul(call[0], call[1]); }

TINYGRAD_API Var linear::lower(const Call& call) { return affine(call, false); }

TINYGRAD_API Var linear_layer::lower(const Call& call) { return affine(call, true); }

TINYGRAD_API Var scaled_dot_product_attention::lower(const Call& call) {
  const Var scale = call.setting ? call.setting : Var(1 / std::sqrt(static_cast<double>(call.shape().back())));
  const Causality causality = !call.has(Key::causal)         ? Causality::none
                              : call.value(Key::causal) == 0 ? Causality::upper_left
                                                             : Causality::lower_right;
  return ops::scaled_dot_product_attention(call.working(0), call.working(1), call.working(2), call[3],
                                           {scale, causality, call.result.dtype}, call.result.shape);
}

TINYGRAD_API Var layernorm::lower(const Call& call) {
  return ops::standardize(call.working(), call.axes({-1}), call[1] ? checked_epsilon("layernorm", call[1]) : 1e-5);
}

TINYGRAD_API Var dropout::lower(const Call& call) {
  const Number p = ops::number_of(call[1]);
  if (p.is_nan() || p.real() < 0 || p.real() > 1) fail("dropout", "needs a probability from 0 to 1, got ", p.real());
  return thread_context().training && p.real() > 0 ? ops::dropout(call[0], call[1], next_random_key()) : call[0];
}

TINYGRAD_API Var multinomial::lower(const Call& call) {
  require_at_least(call[0].length(call.rank() - 1), 1);
  Var drawn = ops::multinomial(ops::cast(call[0], computed_as(call.dtype())), next_random_key());
  check_all(drawn < ops::extent_along(call[0], call.rank() - 1),
            "multinomial: needs weights that are finite and at least 0, with one above 0 in each row");
  return drawn;
}

}  // namespace tinygrad::detail::calls
TINYGRAD_END_COLD

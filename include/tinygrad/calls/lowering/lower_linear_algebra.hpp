// The lowerings of calls/linear_algebra.hpp.
#pragma once

#include "tinygrad/base/settings.hpp"
#include "tinygrad/calls/linear_algebra.hpp"
#include "tinygrad/calls/lowering/lowered_call.hpp"
#include "tinygrad/routines/linear_algebra_ops.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::calls {

/// With TINYGRAD_CHECK, says why a routine gave NaN.
inline Var explaining_nan(const Var& result, const char* message) {
  if (settings_in_force().check) check_all(~ops::isnan(detail::detach(result)), message);
  return result;
}

TINYGRAD_API Var cholesky::lower(const Call& call) {
  return explaining_nan(ops::cholesky(call.working()), "cholesky: a matrix is not positive definite");
}

TINYGRAD_API Var inverse::lower(const Call& call) {
  return explaining_nan(ops::inverse(call.working()), "inverse: a matrix is singular, or not finite");
}

TINYGRAD_API Var det::lower(const Call& call) { return ops::det(call.working()); }

TINYGRAD_API Var solve::lower(const Call& call) {
  const Var sides = takes_vectors(call) ? ops::as_column(call.working(1)) : call.working(1);
  return explaining_nan(ops::reshape(ops::solve(call.working(), sides), call.result.shape),
                        "solve: a matrix is singular, or an operand is not finite");
}

inline Vector<Var> factors_in_type_of(const Var& a, const char* name, ops::Factors (*factorize)(const Var&)) {
  const Override named(thread_context().operation, name);
  const DType dtype = float_for(a.dtype());
  Vector<Var> factors = factorize(ops::cast(a, computed_as(dtype)));
  for (Var& factor : factors) {
    factor = ops::cast(factor, dtype);
    check_for_new_nan("", name, factor, {a});
  }
  return factors;
}

TINYGRAD_API Vector<Var> qr::factorize(const Var& a) { return factors_in_type_of(a, name, ops::qr); }

TINYGRAD_API Vector<Var> svd::factorize(const Var& a) { return factors_in_type_of(a, name, ops::svd); }

TINYGRAD_API Vector<Var> eigh::factorize(const Var& a) { return factors_in_type_of(a, name, ops::eigh); }

}  // namespace tinygrad::detail::calls
TINYGRAD_END_COLD

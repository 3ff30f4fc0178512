// The lowerings of calls/pointwise.hpp.
#pragma once

#include "tinygrad/calls/lowering/lowered_call.hpp"
#include "tinygrad/calls/pointwise.hpp"
#include "tinygrad/graph/ops/functions.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::calls {

/// A number that `type` cannot hold is a harmless upper bound if it is positive, and a harmless lower one if it is
/// negative. The other way round it would become the result, so it throws.
inline void require_reachable(const char* operation, const Var& bound, DType type, bool is_upper) {
  if (!ops::overflows(bound, type)) return;
  const double value = ops::number_of(bound).real();
  if ((value < 0) == is_upper) fail(operation, value, " does not fit in ", type);
}

TINYGRAD_API Var add::lower(const Call& call) { return ops::add(call[0], call[1]); }
TINYGRAD_API Var mul::lower(const Call& call) { return ops::mul(call[0], call[1]); }
TINYGRAD_API Var pow::lower(const Call& call) { return ops::pow(call[0], call[1]); }
TINYGRAD_API Var sub::lower(const Call& call) { return ops::sub(call[0], call[1]); }
TINYGRAD_API Var mod::lower(const Call& call) { return ops::mod(call[0], call[1]); }
TINYGRAD_API Var fmod::lower(const Call& call) { return ops::fmod(call[0], call[1]); }
TINYGRAD_API Var floor_div::lower(const Call& call) { return ops::floor_div(call[0], call[1]); }
TINYGRAD_API Var div::lower(const Call& call) { return ops::div(call[0], call[1]); }
TINYGRAD_API Var neg::lower(const Call& call) { return ops::neg(call[0]); }
TINYGRAD_API Var abs::lower(const Call& call) { return ops::abs(call[0]); }
TINYGRAD_API Var sign::lower(const Call& call) { return ops::sign(call[0]); }
TINYGRAD_API Var square::lower(const Call& call) { return ops::square(call[0]); }
TINYGRAD_API Var floor::lower(const Call& call) { return ops::to_whole<Op::floor>(call[0]); }
TINYGRAD_API Var ceil::lower(const Call& call) { return ops::to_whole<Op::ceil>(call[0]); }
TINYGRAD_API Var trunc::lower(const Call& call) { return ops::to_whole<Op::trunc>(call[0]); }
TINYGRAD_API Var round::lower(const Call& call) { return ops::to_whole<Op::round>(call[0]); }

TINYGRAD_API Var bitwise_and::lower(const Call& call) { return ops::bitwise_and(call[0], call[1]); }
TINYGRAD_API Var bitwise_or::lower(const Call& call) { return ops::bitwise_or(call[0], call[1]); }
TINYGRAD_API Var bitwise_xor::lower(const Call& call) { return ops::bitwise_xor(call[0], call[1]); }
TINYGRAD_API Var bitwise_not::lower(const Call& call) { return ops::bitwise_not(call[0]); }
TINYGRAD_API Var lshift::lower(const Call& call) { return ops::lshift(call[0], call[1]); }
TINYGRAD_API Var rshift::lower(const Call& call) { return ops::rshift(call[0], call[1]); }

TINYGRAD_API Var equal::lower(const Call& call) { return ops::equal(call[0], call[1]); }
TINYGRAD_API Var not_equal::lower(const Call& call) { return ops::not_equal(call[0], call[1]); }
TINYGRAD_API Var less::lower(const Call& call) { return ops::less(call[0], call[1]); }
TINYGRAD_API Var less_equal::lower(const Call& call) { return ops::less_equal(call[0], call[1]); }
TINYGRAD_API Var greater::lower(const Call& call) { return ops::greater(call[0], call[1]); }
TINYGRAD_API Var greater_equal::lower(const Call& call) { return ops::greater_equal(call[0], call[1]); }
TINYGRAD_API Var logical_not::lower(const Call& call) { return ops::logical_not(call[0]); }
TINYGRAD_API Var isnan::lower(const Call& call) { return ops::isnan(call[0]); }
TINYGRAD_API Var isinf::lower(const Call& call) { return ops::isinf(call[0]); }
TINYGRAD_API Var isfinite::lower(const Call& call) { return ops::isfinite(call[0]); }
TINYGRAD_API Var isclose::lower(const Call& call) { return ops::isclose(call[0], call[1], call[2], call[3]); }

TINYGRAD_API Var reciprocal::lower(const Call& call) { return ops::reciprocal(call.working()); }
TINYGRAD_API Var sqrt::lower(const Call& call) { return ops::sqrt(call.working()); }
TINYGRAD_API Var rsqrt::lower(const Call& call) { return ops::rsqrt(call.working()); }
TINYGRAD_API Var exp::lower(const Call& call) { return ops::exp(call.working()); }
TINYGRAD_API Var exp2::lower(const Call& call) { return ops::exp2(call.working()); }
TINYGRAD_API Var expm1::lower(const Call& call) { return ops::expm1(call.working()); }
TINYGRAD_API Var log::lower(const Call& call) { return ops::log(call.working()); }
TINYGRAD_API Var log2::lower(const Call& call) { return ops::log2(call.working()); }
TINYGRAD_API Var log10::lower(const Call& call) { return ops::log10(call.working()); }
TINYGRAD_API Var log1p::lower(const Call& call) { return ops::log1p(call.working()); }
TINYGRAD_API Var tanh::lower(const Call& call) { return ops::tanh(call.working()); }
TINYGRAD_API Var sin::lower(const Call& call) { return ops::function<Op::sin>(call.working()); }
TINYGRAD_API Var cos::lower(const Call& call) { return ops::function<Op::cos>(call.working()); }
TINYGRAD_API Var tan::lower(const Call& call) { return ops::function<Op::tan>(call.working()); }
TINYGRAD_API Var asin::lower(const Call& call) { return ops::function<Op::asin>(call.working()); }
TINYGRAD_API Var acos::lower(const Call& call) { return ops::function<Op::acos>(call.working()); }
TINYGRAD_API Var atan::lower(const Call& call) { return ops::function<Op::atan>(call.working()); }
TINYGRAD_API Var sinh::lower(const Call& call) { return ops::function<Op::sinh>(call.working()); }
TINYGRAD_API Var cosh::lower(const Call& call) { return ops::function<Op::cosh>(call.working()); }
TINYGRAD_API Var asinh::lower(const Call& call) { return ops::function<Op::asinh>(call.working()); }
TINYGRAD_API Var acosh::lower(const Call& call) { return ops::function<Op::acosh>(call.working()); }
TINYGRAD_API Var atanh::lower(const Call& call) { return ops::function<Op::atanh>(call.working()); }
TINYGRAD_API Var erf::lower(const Call& call) { return ops::function<Op::erf>(call.working()); }
TINYGRAD_API Var atan2::lower(const Call& call) { return ops::atan2(call.working(0), call.working(1)); }
TINYGRAD_API Var copysign::lower(const Call& call) { return ops::copysign(call.working(0), call.working(1)); }
TINYGRAD_API Var logaddexp::lower(const Call& call) { return ops::logaddexp(call.working(0), call.working(1)); }
TINYGRAD_API Var lerp::lower(const Call& call) { return ops::lerp(call.working(0), call.working(1), call.working(2)); }

TINYGRAD_API Var relu::lower(const Call& call) { return ops::relu(call[0]); }
TINYGRAD_API Var relu6::lower(const Call& call) { return ops::relu6(call[0]); }
TINYGRAD_API Var sigmoid::lower(const Call& call) { return ops::sigmoid(call.working()); }
TINYGRAD_API Var logsigmoid::lower(const Call& call) { return ops::logsigmoid(call.working()); }
TINYGRAD_API Var hardsigmoid::lower(const Call& call) {
  return call[1] ? ops::hardsigmoid(call.working(0), call.working(1), call.working(2))
                 : ops::hardsigmoid(call.working());
}
TINYGRAD_API Var hardswish::lower(const Call& call) { return ops::hardswish(call.working()); }
TINYGRAD_API Var silu::lower(const Call& call) { return ops::silu(call.working()); }
TINYGRAD_API Var gelu::lower(const Call& call) { return ops::gelu(call.working()); }
TINYGRAD_API Var gelu_erf::lower(const Call& call) { return ops::gelu_erf(call.working()); }
TINYGRAD_API Var quick_gelu::lower(const Call& call) { return ops::quick_gelu(call.working()); }
TINYGRAD_API Var mish::lower(const Call& call) { return ops::mish(call.working()); }
TINYGRAD_API Var selu::lower(const Call& call) {
  return call[1] ? ops::selu(call.working(0), call.working(1), call.working(2)) : ops::selu(call.working());
}
TINYGRAD_API Var softsign::lower(const Call& call) { return ops::softsign(call.working()); }
TINYGRAD_API Var elu::lower(const Call& call) { return ops::elu(call.working(0), call.working(1)); }
TINYGRAD_API Var celu::lower(const Call& call) { return ops::celu(call.working(0), call.working(1)); }
TINYGRAD_API Var softplus::lower(const Call& call) { return ops::softplus(call.working(0), call.working(1)); }
TINYGRAD_API Var leaky_relu::lower(const Call& call) { return ops::leaky_relu(call.working(0), call.working(1)); }
TINYGRAD_API Var hardtanh::lower(const Call& call) {
  return ops::hardtanh(call.working(0), call.working(1), call.working(2));
}

TINYGRAD_API Var detach::lower(const Call& call) { return detail::detach(call[0]); }

TINYGRAD_API Var maximum::lower(const Call& call) {
  require_reachable("maximum", call[1], call.result.dtype, false);
  return ops::overflows(call[1], call.result.dtype) ? call[0] : ops::maximum(call[0], call.saturated(1));
}

TINYGRAD_API Var minimum::lower(const Call& call) {
  require_reachable("minimum", call[1], call.result.dtype, true);
  return ops::overflows(call[1], call.result.dtype) ? call[0] : ops::minimum(call[0], call.saturated(1));
}

TINYGRAD_API Var clamp::lower(const Call& call) {
  require_reachable("clamp", call[1], call.result.dtype, false);
  require_reachable("clamp", call[2], call.result.dtype, true);
  return ops::clamp(call[0], call.saturated(1), call.saturated(2));
}

TINYGRAD_API Var where::lower(const Call& call) {
  const auto branch = [&](int position) {
    const Var x = call.saturated(position);
    return ops::overflows(x, call.result.dtype) ? stored_as("where", x, call.result.dtype) : x;
  };
  return ops::where(call[0], branch(1), branch(2));
}

TINYGRAD_API Var masked_fill::lower(const Call& call) {
  return ops::masked_fill(call[0], call[1], stored_as("masked_fill", call[2], call.dtype()));
}

TINYGRAD_API Var cast::lower(const Call& call) { return call[0]; }

TINYGRAD_API Var bitcast::lower(const Call& call) {
  return call.dtype() == DType::boolean ? call[0] : ops::bitcast(call[0], call.result.dtype);
}

}  // namespace tinygrad::detail::calls
TINYGRAD_END_COLD

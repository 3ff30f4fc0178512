// Operations that treat each element alone, against elementwise.py.
#include <cstdint>
#include <tinygrad.hpp>

#include "golden/comparison.hpp"

using namespace tinygrad;
using namespace tests;

GOLDEN_TOPIC(arithmetic) {
  COMPARE(x + row);
  COMPARE(x - row);
  COMPARE(x * row);
  COMPARE(x / row);
  COMPARE(2 / x);
  COMPARE(ties % steps);
  COMPARE(x.add(row));
  COMPARE(x.sub(row));
  COMPARE(x.mul(row));
  COMPARE(x.div(row));
  COMPARE(ties.mod(steps));
  COMPARE(ties.fmod(steps));
  COMPARE(ties.floor_div(steps));
  COMPARE(x.neg());
  COMPARE(-x);
  COMPARE(ties.pow(3.0));
  COMPARE(ties.pow(0.0));
  COMPARE(steps.pow(-2.0));
  COMPARE(steps.pow(11.0));
  COMPARE(positive.pow(unit));
  COMPARE(ties.abs().pow(steps.abs() + 1));
  COMPARE(whole / divisors);
  COMPARE(whole % divisors);
  COMPARE(whole.fmod(divisors));
  COMPARE(whole.floor_div(divisors));
  COMPARE(whole.pow(counts));
}

GOLDEN_TOPIC(comparisons) {
  COMPARE(ties == steps);
  COMPARE(ties != steps);
  COMPARE(ties < steps);
  COMPARE(ties <= steps);
  COMPARE(ties > steps);
  COMPARE(ties >= steps);
  COMPARE(special >= steps);
  COMPARE(ties.eq(steps));
  COMPARE(special.ne(special));
  COMPARE(special.isnan());
  COMPARE(special.isinf());
  COMPARE(special.isfinite());
  COMPARE(special.isclose(special + 0.01, 0.004, 0.001));
  COMPARE(ties.isclose(ties + 2.5e-5));
  COMPARE(Tensor<bool>(x.allclose(x * 1.000001)));
  COMPARE(Tensor<bool>(x.allclose(x * 1.0001)));
  COMPARE(Tensor<bool>(special.allclose(special * 1.0)));
}

GOLDEN_TOPIC(bits) {
  COMPARE(whole & divisors);
  COMPARE(whole | divisors);
  COMPARE(whole ^ divisors);
  COMPARE(whole << counts);
  COMPARE(whole >> counts);
  COMPARE(whole << divisors);
  COMPARE(whole >> divisors);
  COMPARE(~whole);
  COMPARE(~flags);
  COMPARE(!whole);
  COMPARE(whole.bitwise_and(divisors));
  COMPARE(whole.bitwise_or(divisors));
  COMPARE(whole.bitwise_xor(divisors));
  COMPARE(whole.bitwise_not());
  COMPARE(whole.lshift(counts));
  COMPARE(whole.rshift(counts));
  COMPARE(special.logical_not());
}

GOLDEN_TOPIC(selection) {
  COMPARE(ties.maximum(steps));
  COMPARE(ties.minimum(steps));
  COMPARE(special.maximum(special.flip()));
  COMPARE(special.minimum(special.flip()));
  COMPARE(kinks.clamp(-2, 4));
  COMPARE(kinks.clip(3, -1));
  COMPARE(x.clamp(y, steps));
  COMPARE(flags.where(x, row));
  COMPARE(x.masked_fill(flags, 2.5));
}

GOLDEN_TOPIC(rounding) {
  COMPARE(kinks.abs());
  COMPARE(kinks.sign());
  COMPARE(kinks.floor());
  COMPARE(kinks.ceil());
  COMPARE(kinks.trunc());
  COMPARE(kinks.round());
  COMPARE(whole.abs());
  COMPARE(steps.copysign(-ties));
  COMPARE(x.atan2(row));
  COMPARE(ties.detach().atan2(-ties.detach().flip(axis<1>)));
  COMPARE(special.atan2(special.flip(axis<0>) * -1));
  COMPARE(special.atan2(special));
  COMPARE(kinks.cast(dtype<int>));
  COMPARE(kinks.cast(dtype<bool>));
  COMPARE(kinks.cast(dtype<double>));
  COMPARE(whole.cast(dtype<std::uint8_t>));
  COMPARE(x.bitcast(dtype<int>));
}

GOLDEN_TOPIC(functions) {
  COMPARE(kinks.square());
  COMPARE(unit.reciprocal());
  COMPARE(positive.sqrt());
  COMPARE(positive.rsqrt());
  COMPARE(kinks.exp());
  COMPARE(kinks.exp2());
  COMPARE(unit.expm1());
  COMPARE(positive.log());
  COMPARE(positive.log2());
  COMPARE(positive.log10());
  COMPARE(unit.log1p());
  COMPARE(kinks.erf());
  COMPARE(kinks.logaddexp(unit));
  COMPARE(x.lerp(y, row));
  COMPARE(kinks.sin());
  COMPARE(kinks.cos());
  COMPARE(kinks.tan());
  COMPARE(unit.asin());
  COMPARE(unit.acos());
  COMPARE(kinks.atan());
  COMPARE(unit.sinh());
  COMPARE(unit.cosh());
  COMPARE(kinks.tanh());
  COMPARE(kinks.asinh());
  COMPARE((positive + 1).acosh());
  COMPARE(unit.atanh());
}

GOLDEN_TOPIC(activations) {
  COMPARE(kinks.relu());
  COMPARE(kinks.relu6());
  COMPARE(kinks.leaky_relu());
  COMPARE(kinks.leaky_relu(0.3));
  COMPARE(ties.leaky_relu(row));
  COMPARE(kinks.elu());
  COMPARE(kinks.elu(0.5));
  COMPARE(kinks.celu());
  COMPARE(kinks.celu(2));
  COMPARE(kinks.selu());
  COMPARE(kinks.selu(2, 0.75));
  COMPARE(kinks.gelu());
  COMPARE(kinks.gelu_erf());
  COMPARE(kinks.quick_gelu());
  COMPARE(kinks.silu());
  COMPARE(kinks.swish());
  COMPARE(kinks.mish());
  COMPARE(kinks.sigmoid());
  COMPARE(kinks.logsigmoid());
  COMPARE(kinks.hardsigmoid());
  COMPARE(kinks.hardsigmoid(0.25, 0.375));
  COMPARE(kinks.hardswish());
  COMPARE(kinks.hardtanh());
  COMPARE(kinks.hardtanh(-2.5, 3));
  COMPARE(kinks.softplus());
  COMPARE(kinks.softplus(2));
  COMPARE(kinks.softsign());
}

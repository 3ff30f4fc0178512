// Operations that treat each element alone, and the losses that are made of them.
#include "cases.hpp"

namespace bench {
namespace {

using namespace tinygrad;

template <Size size>
void add_at(Cases& cases) {
  const Tensor x = leaf(randn<size.rows, size.columns>());
  const Tensor y = leaf(randn<size.rows, size.columns>());
  const Tensor row = leaf(randn<size.columns>());
  const Tensor column = leaf(randn<size.rows, 1>());
  const Tensor positive = leaf(uniform<size.rows, size.columns>(1, 9));
  const Tensor unit = leaf(uniform<size.rows, size.columns>(0.01, 0.99));
  const Tensor doubles = leaf(positive.detach().cast(dtype<double>));
  const Tensor targets = rand<size.rows, size.columns>().realize();
  const Tensor flags = (rand<size.rows, size.columns>() < 0.5).realize();
  const Tensor whole = randint<size.rows, size.columns>(-1000, 1000).realize();
  const Tensor divisors = randint<size.rows, size.columns>(1, 20).realize();

  TIME((x, y), x + y);
  TIME((x, y), x - y);
  TIME((x, y), x * y);
  TIME((x, y), x / y);
  TIME((x, y), x % y);
  TIME((x, row), x + row);
  TIME((x, column), x * column);
  TIME((x), -x);
  TIME((x, y), x.fmod(y));
  TIME((x, y), x.floor_div(y));
  TIME((x), x.pow(3.0));
  TIME((positive, x), positive.pow(x));
  TIME((whole, divisors), whole + divisors);
  TIME((whole, divisors), whole % divisors);
  TIME((whole, divisors), whole.floor_div(divisors));
  TIME((x, y), x == y);
  TIME((x, y), x != y);
  TIME((x, y), x < y);
  TIME((x, y), x <= y);
  TIME((x, y), x > y);
  TIME((x, y), x >= y);
  TIME((x), x.isnan());
  TIME((x), x.isinf());
  TIME((x), x.isfinite());
  TIME((x, y), x.isclose(y));
  TIME((whole, divisors), whole & divisors);
  TIME((whole, divisors), whole | divisors);
  TIME((whole, divisors), whole ^ divisors);
  TIME((whole, divisors), whole << divisors);
  TIME((whole, divisors), whole >> divisors);
  TIME((whole), ~whole);
  TIME((flags), !flags);
  TIME((x, y), x.maximum(y));
  TIME((x, y), x.minimum(y));
  TIME((x, y), x.copysign(y));
  TIME((x, y), x.atan2(y));
  TIME((x, y), x.logaddexp(y));
  TIME((x), x.clamp(-1, 1));
  TIME((flags, x, y), flags.where(x, y));
  TIME((x, flags), x.masked_fill(flags, 2.5));
  TIME((x, y, unit), x.lerp(y, unit));
  TIME((x), x.abs());
  TIME((x), x.sign());
  TIME((x), x.floor());
  TIME((x), x.ceil());
  TIME((x), x.trunc());
  TIME((x), x.round());
  TIME((x), x.square());
  TIME((x), x.reciprocal());
  TIME((x), x.exp());
  TIME((x), x.exp2());
  TIME((x), x.expm1());
  TIME((x), x.erf());
  TIME((x), x.sin());
  TIME((x), x.cos());
  TIME((x), x.tan());
  TIME((x), x.atan());
  TIME((x), x.sinh());
  TIME((x), x.cosh());
  TIME((x), x.tanh());
  TIME((x), x.asinh());
  TIME((x), x.sigmoid());
  TIME((x), x.relu());
  TIME((positive), positive.sqrt());
  TIME((positive), positive.rsqrt());
  TIME((positive), positive.log());
  TIME((positive), positive.log2());
  TIME((positive), positive.log10());
  TIME((positive), positive.log1p());
  TIME((positive), positive.acosh());
  TIME((unit), unit.asin());
  TIME((unit), unit.acos());
  TIME((unit), unit.atanh());
  TIME((x), x.relu6());
  TIME((x), x.leaky_relu());
  TIME((x), x.elu());
  TIME((x), x.celu());
  TIME((x), x.selu());
  TIME((x), x.silu());
  TIME((x), x.mish());
  TIME((x), x.logsigmoid());
  TIME((x), x.hardsigmoid());
  TIME((x), x.hardswish());
  TIME((x), x.hardtanh());
  TIME((x), x.softplus());
  TIME((x), x.softsign());
  TIME((x), x.gelu());
  TIME((x), x.gelu_erf());
  TIME((x), x.quick_gelu());
  TIME((x), x.cast(dtype<half>));
  TIME((x), x.cast(dtype<bfloat16>));
  TIME((x), x.cast(dtype<int>));
  TIME((x), x.bitcast(dtype<int>));
  TIME((x), x.dropout());
  TIME((x), rand_like(x));
  TIME((x), randn_like(x));
  TIME((doubles), doubles.sqrt());
  TIME((doubles), doubles.exp());
  TIME((doubles), doubles.log());
  TIME((doubles), doubles.tanh());
  TIME((doubles), doubles.erf());
  TIME((doubles), doubles.sigmoid());
  TIME((doubles), doubles.sin());
  TIME((x, y), x.mse_loss(y));
  TIME((x, y), x.l1_loss(y));
  TIME((x, y), x.smooth_l1_loss(y));
  TIME((x, unit), x.kl_div(unit, reduction::sum));
  TIME((unit, targets), unit.binary_crossentropy(targets));
  TIME((x, targets), x.binary_crossentropy_logits(targets));
}

}  // namespace

void add_elementwise(Cases& cases) {
  add_at<small>(cases);
  add_at<odd>(cases);
  add_at<large>(cases);
}

}  // namespace bench

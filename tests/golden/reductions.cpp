// Reductions, and the operations that work along an axis, against reductions.py.
#include <tinygrad.hpp>

#include "golden/comparison.hpp"

using namespace tinygrad;
using namespace tests;

GOLDEN_TOPIC(reductions) {
  COMPARE(x.sum());
  COMPARE(cube.sum(axis<0, -1>, keepdim));
  COMPARE(flags.sum(axis<1>));
  COMPARE(ties.prod(axis<1>));
  COMPARE(x.mean(axis<0>));
  COMPARE(ties.max(axis<1>));
  COMPARE(ties.min(axis<1>));
  COMPARE(special.max(axis<1>));
  COMPARE(special.min(axis<1>));
  COMPARE(ties.argmax(axis<1>));
  COMPARE(ties.argmin(axis<1>));
  COMPARE(special.argmax(axis<1>));
  COMPARE(special.argmin(axis<1>));
  COMPARE(cube.argmax());
  COMPARE(whole.argmin(axis<0>, keepdim));
  COMPARE(flags.any(axis<1>));
  COMPARE(flags.all(axis<1>));
  COMPARE(ties.all(axis<1>));
  COMPARE(x.logsumexp(axis<1>));
  COMPARE(special.logsumexp(axis<1>));
}

GOLDEN_TOPIC(spreads) {
  COMPARE(x.var(axis<1>));
  COMPARE(x.std(axis<1>, correction<2>));
  COMPARE(cube.std_mean(axis<0, 2>));
  COMPARE(cube.var_mean(axis<1>, correction<0>, keepdim));
  COMPARE(cube.norm());
  COMPARE(ties.norm(0.0F, axis<1>));
  COMPARE(ties.norm(1.0F, axis<1>));
  COMPARE(ties.norm(3.0F, axis<1>));
  COMPARE(x.norm(0.5F, axis<1>));
  COMPARE(ties.norm(0.5F, axis<1>));
  COMPARE(ties.norm(-1.0F, axis<1>));
  COMPARE(x.norm(-2.0F, axis<1>));
  COMPARE(ties.norm(inf, axis<1>));
  COMPARE(x.norm(-inf, axis<1>));
}

GOLDEN_TOPIC(normalising) {
  COMPARE(x.softmax());
  COMPARE(special.softmax());
  COMPARE(cube.softmax(axis<1>));
  COMPARE(cube.softmin(axis<1>));
  COMPARE(x.log_softmax());
  COMPARE(special.log_softmax());
  COMPARE(cube.log_softmax(axis<1>));
  COMPARE(cube.layernorm());
  COMPARE(faint.layernorm());
  COMPARE(cube.layernorm(0.1, axis<1, 2>));
  COMPARE(cube.normalize());
  COMPARE(x.normalize(1, 2.5, axis<0>));
}

GOLDEN_TOPIC(sorts) {
  COMPARE(ties.sort());
  COMPARE(special.sort());
  COMPARE(ties.sort(axis<0>, descending));
  COMPARE(ties.argsort());
  COMPARE(whole.argsort(axis<0>, descending));
  COMPARE(x.topk(top<3>));
  COMPARE(x.topk(top<2>, axis<0>));
}

GOLDEN_TOPIC(scans) {
  COMPARE(x.cumsum());
  COMPARE(whole.cumsum(axis<1>));
  COMPARE(ties.cumprod(axis<1>));
  COMPARE(whole.cumprod());
  COMPARE(x.logcumsumexp(axis<1>));
  COMPARE(special.logcumsumexp(axis<1>));
  COMPARE(ties.cummax(axis<1>));
  COMPARE(ties.cummin(axis<1>));
  COMPARE(special.cummax(axis<1>));
  COMPARE(special.cummin(axis<1>));
  COMPARE(whole.cummax());
}

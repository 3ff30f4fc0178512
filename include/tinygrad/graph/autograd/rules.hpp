// The gradient of each primitive. Rules are written in ordinary operations, so they can be differentiated again.
#pragma once

#include <limits>
#include <numbers>
#include <utility>

#include "tinygrad/graph/ops/gather.hpp"
#include "tinygrad/graph/ops/overlap_add.hpp"
#include "tinygrad/graph/ops/scan.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::ops {

inline Var unary_gradient(Op op, const Var& dy, const Var& x, const Var& y) {
  switch (op) {
    case Op::neg: return -dy;
    case Op::abs: return dy * sign(x);
    case Op::sqrt: return dy / (y * 2);
    case Op::exp: return dy * y;
    case Op::exp2: return dy * (y * std::numbers::ln2);
    case Op::expm1: return dy * exp(x);
    case Op::log: return dy / x;
    case Op::log2: return dy / (x * std::numbers::ln2);
    case Op::log10: return dy / (x * std::numbers::ln10);
    case Op::log1p: return dy / (x + 1);
    case Op::sin: return dy * function<Op::cos>(x);
    case Op::cos: return -dy * function<Op::sin>(x);
    case Op::tan: return dy * (square(y) + 1);
    case Op::asin: return dy / sqrt((1 - x) * (1 + x));
    case Op::acos: return -dy / sqrt((1 - x) * (1 + x));
    case Op::atan: return dy / (square(x) + 1);
    case Op::sinh: return dy * function<Op::cosh>(x);
    case Op::cosh: return dy * function<Op::sinh>(x);
    case Op::tanh: return dy * (1 - square(y));
    case Op::asinh: return dy / sqrt(square(x) + 1);
    case Op::acosh: return dy / sqrt((x - 1) * (x + 1));
    case Op::atanh: return dy / ((1 - x) * (1 + x));
    case Op::erf: return dy * exp(-square(x)) * (2 * std::numbers::inv_sqrtpi);
    case Op::floor:
    case Op::ceil:
    case Op::trunc:
    case Op::round: return {};
    case Op::cast: return cast(dy, x.dtype());
    default: broken(text_of(info(op).name, " has no gradient"));
  }
}

inline Var binary_gradient(Op op, const Backward& step) {
  const auto& [dy, x, y, attributes, operand] = step;
  const Var& own = x[operand];
  const Var& other = x[1 - operand];
  switch (op) {
    case Op::add: return dy;
    case Op::sub: return operand == 0 ? dy : -dy;
    case Op::mul: return dy * other;
    case Op::div: return operand == 0 ? dy / x[1] : -dy * (y / x[1]);
    case Op::rem: return operand == 0 ? dy : -dy * function<Op::round>((x[0] - y) / x[1]);
    case Op::max: return where(own < other, 0, where(equal(own, other), dy * 0.5, dy));
    case Op::min: return where(own > other, 0, where(equal(own, other), dy * 0.5, dy));
    case Op::logaddexp: return dy * sigmoid(own - other);
    case Op::gate: return operand == 0 ? dy * sigmoid(x[1]) : dy * (x[0] * (sigmoid(x[1]) * (1 - sigmoid(x[1]))));
    case Op::pow:
      if (operand == 0) return where(equal(x[1], 0), 0, dy * (x[1] * binary(Op::pow, x[0], x[1] - 1)));
      return where(equal(x[0], 0) & (x[1] >= 0), 0, dy * (y * log(x[0])));
    default: broken(text_of(info(op).name, " has no gradient"));
  }
}

// A product's gradient divides by each factor, so factors that are zero are taken out and counted. They come back as a
// sum, which is still zero but gives the second derivative what it needs.

inline Var nonzero_factors(const Var& x) { return where(equal(x, 0), 1, x); }
inline Var zero_factors(const Var& x) { return where(equal(x, 0), x, 0); }

/// Zero even if `x` has overflowed.
inline Var times_zero(const Var& x, const Var& zero) { return where(isfinite(x), x, 0) * zero; }

/// `nonzero` times as many zeros as `count` says, whose sum is `zeros`.
inline Var with_zeros(const Var& nonzero, const Var& count, const Var& zeros) {
  return where(equal(count, 0), nonzero, where(equal(count, 1), times_zero(nonzero, zeros), 0));
}

/// For each factor, the product of the others. The other arguments are totals over all the factors.
inline Var product_of_others(const Var& factor, const Var& nonzero, const Var& count, const Var& zeros) {
  return with_zeros(nonzero / nonzero_factors(factor), count - equal(factor, 0), zeros - zero_factors(factor));
}

inline Var reduce_gradient(Op combiner, const Var& dy, const Var& x, const Var& y) {
  if (combiner == Op::add) return expand_like(dy, x);
  Ints axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.shape()[axis] != y.shape()[axis]) axes.push_back(axis);
  }
  if (combiner == Op::mul) {
    return dy *
           product_of_others(x, prod(nonzero_factors(x), axes), sum(equal(x, 0), axes), sum(zero_factors(x), axes));
  }
  const Var wins = reaches(x, y);
  return where(wins, dy / sum(cast(wins, dy.dtype()), axes), 0);
}

inline Var sums_from_here_on(const Var& terms, i64 axis) { return flip(cumsum(flip(terms, {axis}), axis), {axis}); }

inline Var cumprod_gradient(i64 axis, const Var& dy, const Var& x) {
  const Var terms = dy * cumprod(nonzero_factors(x), axis);
  const Var place = coordinate(x, axis);
  const Var first_zero = first_true(equal(x, 0), {axis}, true);
  const Var second_zero = first_true(equal(x, 0) & (place > first_zero), {axis}, true);
  const Var at_first_zero = sum(where((place >= first_zero) & (place < second_zero), terms, 0), {axis});
  const Var value = where(place < first_zero, sums_from_here_on(where(place < first_zero, terms, 0), axis) / x,
                          where(equal(place, first_zero), at_first_zero, 0));

  // The same again, with the zeros as sums. That takes four more scans, which only a second derivative computes.
  const Var count = cumsum(equal(x, 0), axis);
  const Var zeros = cumsum(zero_factors(x), axis);
  const Var own_share = times_zero(sums_from_here_on(where(equal(count, 2), terms, 0), axis), zero_factors(x));
  const Var smooth = where(equal(x, 0), sums_from_here_on(with_zeros(terms, count - 1, zeros), axis) - own_share,
                           sums_from_here_on(with_zeros(terms, count, zeros), axis) / nonzero_factors(x));
  return with_gradient(value, {smooth}, [](const Backward& step) { return step.dy; });
}

inline Var scan_gradient(Op combiner, i64 axis, const Var& dy, const Var& x, const Var& y) {
  if (combiner == Op::add) return sums_from_here_on(dy, axis);
  if (combiner == Op::mul) return cumprod_gradient(axis, dy, x);
  ensure(combiner == Op::logaddexp, "running extremes take their gradient through a gather");
  // The sum of dy[j] * exp(x[i] - y[j]) over j >= i, in logarithms, for each sign of dy.
  const auto part = [&](const Var& size) {
    const Var counts = (size > 0) & (y > -infinity);
    const Var terms = where(counts, log(where(counts, size, 1)) - y, -std::numeric_limits<float>::max());
    return exp(x + flip(logcumsumexp(flip(terms, {axis}), axis), {axis}));
  };
  return part(dy) - part(-dy);
}

inline Var scatter_gradient(const Backward& step) {
  const Op combiner = combiner_in(step.attributes);
  const i64 axis = axis_in(step.attributes);
  const Var& base = step.x[0];
  const Var& indices = step.x[1];
  const Var& updates = step.x[2];
  const bool of_base = step.operand == 0;
  const Var& own = of_base ? base : updates;
  const auto at_own = [&](const Var& result) { return of_base ? result : gather(result, axis, indices); };
  const auto total = [&](const Var& in_base, const Var& in_updates) {
    return scatter(Op::add, cast(in_base, base.dtype()), axis, indices, cast(in_updates, base.dtype()));
  };
  switch (combiner) {
    case Op::where: return of_base ? scatter(Op::where, step.dy, axis, indices, zeros_like(updates)) : at_own(step.dy);
    case Op::add: return at_own(step.dy);
    case Op::mul: {
      const Var nonzero = scatter(Op::mul, nonzero_factors(base), axis, indices, nonzero_factors(updates));
      return at_own(step.dy) * product_of_others(own, at_own(nonzero), at_own(total(equal(base, 0), equal(updates, 0))),
                                                 at_own(total(zero_factors(base), zero_factors(updates))));
    }
    default: {
      const Var winners = total(equal(base, step.y), equal(updates, gather(step.y, axis, indices)));
      return where(equal(own, at_own(step.y)), at_own(step.dy / winners), 0);
    }
  }
}

inline Var contract_gradient(const Backward& step) {
  Contraction contraction = decode_contraction(step.attributes);
  std::swap(contraction.subscripts[step.operand], contraction.subscripts[Contraction::result]);
  const Ints& shape = step.x[step.operand].shape();
  return step.operand == 0 ? contract_or_fold(step.dy, step.x[1], contraction, shape)
                           : contract_or_fold(step.x[0], step.dy, contraction, shape);
}

/// `dx` with the lengths of `x`, whose gradient it is. Where `x` goes on beyond those of `dx`, it had no effect.
inline Var with_lengths_of(const Var& x, Var dx) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!x.length(axis).varies() && dx.length(axis).varies()) dx = padded_along(dx, axis, x.shape()[axis]);
  }
  return with_lengths(dx, x.lengths());
}

inline Var gradient_of(Op op, const Backward& step) {
  const auto& [dy, x, y, attributes, operand] = step;
  switch (op) {
    case Op::where: return operand == 1 ? where(x[0], dy, 0) : where(x[0], 0, dy);
    case Op::reshape: return reshape(dy, x[0].shape());
    case Op::expand: return sum_to(dy, x[0].shape());
    case Op::recompute:
    case Op::contiguous: return dy;
    case Op::window: return fold(dy, attributes, x[0].shape());
    case Op::fold: return window(dy, decode_windows(attributes), x[0].shape().slice(0, dy.rank()));
    case Op::gather: return scatter(Op::add, zeros_like(x[0]), axis_in(attributes), x[1], dy);
    case Op::scatter: return scatter_gradient(step);
    case Op::reduce: return reduce_gradient(combiner_in(attributes), dy, x[0], y);
    case Op::scan: return scan_gradient(combiner_in(attributes), axis_in(attributes), dy, x[0], y);
    case Op::contract: return contract_gradient(step);
    case Op::permute: {
      Ints inverse(attributes);
      for (int axis = 0; axis < inverse.size(); ++axis) inverse[attributes[axis]] = axis;
      return permute(dy, inverse);
    }
    case Op::cat: {
      i64 start = 0;
      for (int i = 0; i < operand; ++i) start += x[i].shape()[axis_in(attributes)];
      return slice(dy, axis_in(attributes), start, x[operand].shape()[axis_in(attributes)]);
    }
    default: return x.size() == 1 ? unary_gradient(op, dy, x[0], y) : binary_gradient(op, step);
  }
}

}  // namespace tinygrad::detail::ops
TINYGRAD_END_COLD

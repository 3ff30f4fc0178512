// Means and variances of float32 or float64, which stay right for data far from zero and are exact for constant data.
#pragma once

#include <algorithm>

#include "tinygrad/graph/ops/reduce.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::ops {

/// `average`, which was worked out from `x` without history, with the gradient of a mean.
inline Var as_mean_of(const Var& average, const Var& x, const Ints& axes) {
  const auto gradient = [](const Backward& step) {
    return expand_like(step.dy / count_over(step.x[0], Ints(step.attributes)), step.x[0]);
  };
  return with_gradient(cast(average, x.dtype()), {x}, gradient, attributes_of(axes));
}

/// Summed in float64. Where no wider type is at hand, a second pass adds the mean of what the first one left over.
inline Var mean(const Var& x, const Ints& axes, bool keep = true) {
  const Var count = count_over(x, axes);
  const Var terms = widened(detach(x));
  Var average = sum(terms, axes) / count;
  if (!can_widen(x)) {
    const Var correction = sum(terms - average, axes) / count;
    average = where(isfinite(correction), average + correction, average);
  }
  return reshape(as_mean_of(average, x, axes), reduced_shape(x.shape(), axes, keep));
}

/// Both keep the reduced axes. An infinity among the data makes both NaN.
struct Moments {
  Var mean;
  Var squared_spread;  ///< the sum of squared distances from the mean, perhaps in a wider type
};

/// From the sums of the distances to `pivot`, which has no history, and of their squares, in the pivot's type. The
/// subtraction at the end loses twice as many digits as the pivot's distance from the mean has when counted in standard
/// deviations.
inline Moments moments_about(const Var& pivot, const Var& x, const Ints& axes) {
  const Var distances = cast(detach(x), pivot.dtype()) - pivot;
  const Var total = sum(distances, axes);
  const Var offset = total / count_over(x, axes);
  const Var centre = as_mean_of(pivot + offset, x, axes);
  const auto gradient = [](const Backward& step) {
    return step.operand == 0 ? (step.x[0] - step.x[1]) * cast(step.dy * 2, step.x[0].dtype()) : Var();
  };
  const Var spread = maximum(sum(square(distances), axes) - total * offset, 0);
  return {centre, with_gradient(spread, {x, centre}, gradient)};
}

/// To the last digit of a float32. With float64 that takes one pass: no element lies more than sqrt(count) standard
/// deviations from the mean, so the first serves as the pivot.
inline Moments moments(const Var& x, const Ints& axes) {
  if (!can_widen(x)) return moments_about(mean(detach(x), axes), x, axes);
  Var first = detach(x);
  for (const i64 axis : axes) first = slice(first, axis, 0, 1);
  return moments_about(widened(first), x, axes);
}

/// For normalising, to a few units in the last place. A row stays in cache, so two passes in its own type cost less
/// than one in float64. A batch does not.
inline Moments normalizing_moments(const Var& x, const Ints& axes) {
  const bool is_over_batch = axes.contains(0);
  if (is_over_batch && can_widen(x)) return moments(x, axes);
  return moments_about(sum(detach(x), axes) / count_over(x, axes), x, axes);
}

/// Perhaps in a wider type, whose root is right even if the variance is out of range for that of `x`.
inline Var variance(const Var& x, const Ints& axes, bool keep, i64 correction) {
  const Var all = count_over(x, axes);
  const Var count = all.weak ? Var(std::max<i64>(number_of(all).bits - correction, 0)) : maximum(all - correction, 0);
  return reshape(moments(x, axes).squared_spread / count, reduced_shape(x.shape(), axes, keep));
}

}  // namespace tinygrad::detail::ops
TINYGRAD_END_COLD

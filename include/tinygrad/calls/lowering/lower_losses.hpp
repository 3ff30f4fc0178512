// The lowerings of calls/losses.hpp.
#pragma once

#include "tinygrad/calls/losses.hpp"
#include "tinygrad/calls/lowering/lowered_call.hpp"
#include "tinygrad/graph/ops/loss.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::calls {

inline ops::Reduction reduction_of(const Call& call) {
  switch (call.value(Key::reduction, tag::average)) {
    case tag::each: return ops::Reduction::none;
    case tag::total:
    case tag::batch_average: return ops::Reduction::sum;
    default: return ops::Reduction::mean;
  }
}

inline Var element_loss(const Call& call, decltype(&ops::squared_error) function) {
  const Var losses = function(call.working(0), ops::expand_like(call.working(1), call[0]));
  return ops::total_loss(call[2] ? losses * call.working(2) : losses, reduction_of(call));
}

/// Labels pick from the scores and the weights as indices do, which would not compare their lengths.
inline void require_label_lengths(const Call& call, i64 class_axis) {
  constexpr auto equal = LengthCondition::Relation::equal;
  for (int axis = 0; axis < call.rank(1); ++axis)
    require_lengths(call[0].length(axis < class_axis ? axis : axis + 1), equal, call[1].length(axis));
  if (call[2]) require_lengths(call[0].length(class_axis), equal, call[2].length(0));
}

inline Var class_loss(const Call& call, i64 class_axis, decltype(&ops::cross_entropy) function) {
  const Number share = call.setting ? ops::number_of(call.setting) : Number(0);
  if (share.is_nan() || share.real() < 0 || share.real() > 1)
    fail("label_smoothing", "needs a share from 0 to 1, got ", share.real());
  if (!is_float(call.dtype(1))) require_label_lengths(call, class_axis);
  return function(call.working(), call[1],
                  {class_axis, reduction_of(call), call.working(2), share.real() > 0 ? call.setting : Var()});
}

TINYGRAD_API Var mse_loss::lower(const Call& call) { return element_loss(call, ops::squared_error); }

TINYGRAD_API Var l1_loss::lower(const Call& call) { return element_loss(call, ops::absolute_error); }

TINYGRAD_API Var smooth_l1_loss::lower(const Call& call) {
  const Var beta = call.is_number(2) ? call[2] : Var(1);
  const Number width = ops::number_of(beta);
  if (width.is_nan() || width.real() < 0) fail(name, "beta must be at least 0, got ", width.real());
  const Var errors = call.working(0) - ops::expand_like(call.working(1), call[0]);
  const Var losses = width.real() > 0 ? ops::smooth_abs(errors, beta) : ops::abs(errors);
  return ops::total_loss(call[2] && !call.is_number(2) ? losses * call.working(2) : losses, reduction_of(call));
}

TINYGRAD_API Var kl_div::lower(const Call& call) {
  const Var total = element_loss(call, ops::divergence);
  return call.value(Key::reduction) == tag::batch_average ? total / ops::extent_along(call[0], 0) : total;
}

TINYGRAD_API Var binary_crossentropy::lower(const Call& call) { return element_loss(call, ops::binary_cross_entropy); }

TINYGRAD_API Var binary_crossentropy_logits::lower(const Call& call) {
  return element_loss(call, ops::binary_cross_entropy_logits);
}

TINYGRAD_API Var cross_entropy::lower(const Call& call) {
  return class_loss(call, class_axis(call), ops::cross_entropy);
}

TINYGRAD_API Var sparse_categorical_crossentropy::lower(const Call& call) {
  return class_loss(call, class_axis(call), ops::cross_entropy);
}

TINYGRAD_API Var nll_loss::lower(const Call& call) { return class_loss(call, class_axis(call), ops::nll_loss); }

}  // namespace tinygrad::detail::calls
TINYGRAD_END_COLD

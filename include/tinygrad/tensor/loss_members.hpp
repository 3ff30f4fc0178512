// The members that every tensor and expression has for calls/losses.hpp.
#pragma once

#include "tinygrad/calls/losses.hpp"
#include "tinygrad/tensor/expression.hpp"

namespace tinygrad::detail::typed {

template <class Self>
class LossMembers {
 public:
  // Targets are integer labels, of which -100 is ignored and any other outside the classes gives NaN, or (not for
  // `nll_loss`) a probability for each class. Options: a tensor of class weights and `label_smoothing(share)`.

  /// Of logits with the classes on axis 1.
  auto cross_entropy(const Expr auto& targets, const auto&... options) const {
    return build<calls::cross_entropy>(self(), targets, options...);
  }
  /// Of logits with the classes on the last axis.
  auto sparse_categorical_crossentropy(const Expr auto& targets, const auto&... options) const {
    return build<calls::sparse_categorical_crossentropy>(self(), targets, options...);
  }
  /// Of log-probabilities with the classes on axis 1.
  auto nll_loss(const Expr auto& labels, const auto&... options) const {
    return build<calls::nll_loss>(self(), labels, options...);
  }

  // Targets have this shape, or are a scalar. Option: a tensor of weights, which multiplies each element's loss.

  auto mse_loss(const Expr auto& targets, const auto&... options) const {
    return build<calls::mse_loss>(self(), targets, options...);
  }
  auto l1_loss(const Expr auto& targets, const auto&... options) const {
    return build<calls::l1_loss>(self(), targets, options...);
  }
  /// In place of weights it may take beta, by default 1: the error below which the loss is a parabola.
  auto smooth_l1_loss(const Expr auto& targets, const auto&... options) const {
    return build<calls::smooth_l1_loss>(self(), targets, options...);
  }
  /// Of log-probabilities from probabilities. `reduction::batchmean` divides the sum by the first extent.
  auto kl_div(const Expr auto& targets, const auto&... options) const {
    return build<calls::kl_div>(self(), targets, options...);
  }
  auto binary_crossentropy(const Expr auto& targets, const auto&... options) const {
    return build<calls::binary_crossentropy>(self(), targets, options...);
  }
  auto binary_crossentropy_logits(const Expr auto& targets, const auto&... options) const {
    return build<calls::binary_crossentropy_logits>(self(), targets, options...);
  }

 private:
  const Self& self() const { return static_cast<const Self&>(*this); }
};

}  // namespace tinygrad::detail::typed

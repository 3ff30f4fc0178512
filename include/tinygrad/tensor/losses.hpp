// Losses. Each takes `reduction::mean` (the default), `reduction::sum` or `reduction::none`.
#pragma once

#include "tinygrad/graph/ops/loss.hpp"
#include "tinygrad/tensor/expression.hpp"

namespace tinygrad::detail {
namespace op {

struct Loss {
  static constexpr ops::Reduction reduction(const Signature& call) {
    const i64 chosen = call.value(Key::reduction, tag::average);
    return chosen == tag::each    ? ops::Reduction::none
           : chosen == tag::total ? ops::Reduction::sum
                                  : ops::Reduction::mean;
  }
  /// `each` is the shape of the losses before they are reduced.
  static constexpr Outcome total(const Signature& call, DType type, const Ints& each) {
    return Outcome{float_for(type), reduction(call) == ops::Reduction::none ? each : Ints{}}
        .needs(call.value(Key::reduction) <= tag::average, Problem::tag_value_out_of_range)
        .needs(!call.has(Key::number), Problem::unexpected_argument);
  }
};

/// Shapes must be equal: broadcasting (N, 1) against (N) would silently compare every pair.
template <Var (*function)(const Var&, const Var&)>
struct ElementLoss : Loss {
  static constexpr Syntax syntax{.optional = {Key::reduction}, .operands = 3, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    return total(call, call.promoted(0, 1), call.shape())
        .needs(call.shape() == call.shape(1) || call.rank(1) == 0, Problem::shapes_differ)
        .needs(broadcasts_to(call.shape(2), call.shape()), Problem::shapes_do_not_broadcast);
  }
  static Var lower(const Call& call) {
    const Var losses = function(call.working(0), ops::expand(call.working(1), call.shape()));
    return ops::total_loss(call[2] ? losses * call.working(2) : losses, reduction(call));
  }
};

struct mse_loss : ElementLoss<ops::squared_error> {};
struct l1_loss : ElementLoss<ops::absolute_error> {};
struct binary_crossentropy : ElementLoss<ops::binary_cross_entropy> {};
struct binary_crossentropy_logits : ElementLoss<ops::binary_cross_entropy_logits> {};

template <Var (*function)(const Var&, const Var&, const ops::ClassLoss&), bool ClassesLast>
struct ClassLoss : Loss {
  static constexpr Syntax syntax{
      .optional = {Key::reduction, Key::label_smoothing}, .operands = 3, .rank = 1, .eager = true};

  static constexpr i64 class_axis(const Signature& call) {
    return ClassesLast || call.rank() == 1 ? call.rank() - 1 : 1;
  }

  static constexpr Outcome rule(const Signature& call) {
    const Ints each = call.shape().erasing(class_axis(call));
    const bool soft = is_float(call.dtype(1));
    return total(call, call.dtype(), each)
        .needs(soft || is_integer(call.dtype(1)), Problem::needs_integers)
        .needs(call.shape(1) == (soft ? call.shape() : each), Problem::shapes_differ)
        .needs(call.operands() < 3 || call.shape(2) == Ints{call.shape()[class_axis(call)]}, Problem::shapes_differ);
  }
  static Var lower(const Call& call) {
    const Number share = call.smoothing ? ops::number_of(call.smoothing) : Number(0);
    if (share.is_nan() || share.real() < 0 || share.real() > 1)
      fail("label_smoothing", "needs a share from 0 to 1, got ", share.real());
    return function(call.working(), call[1],
                    {class_axis(call), reduction(call), call.working(2), share.real() > 0 ? call.smoothing : Var()});
  }
};

struct cross_entropy : ClassLoss<ops::cross_entropy, false> {};
struct sparse_categorical_crossentropy : ClassLoss<ops::cross_entropy, true> {};

struct nll_loss : ClassLoss<ops::nll_loss, false> {
  static constexpr Outcome rule(const Signature& call) {
    const Outcome outcome = ClassLoss::rule(call);
    return is_integer(call.dtype(1)) ? outcome : Outcome{outcome.dtype, outcome.shape, Problem::needs_integers};
  }
};

}  // namespace op

namespace typed {

template <class Self>
class LossMembers {
 public:
  // Targets are integer labels, of which -100 is ignored and any other outside the classes gives NaN, or (not for
  // `nll_loss`) a probability for each class. Options: a tensor of class weights and `label_smoothing(share)`.

  /// Of logits with the classes on axis 1.
  auto cross_entropy(const Expr auto& targets, const auto&... options) const {
    return build<op::cross_entropy>(self(), targets, options...);
  }
  /// Of logits with the classes on the last axis.
  auto sparse_categorical_crossentropy(const Expr auto& targets, const auto&... options) const {
    return build<op::sparse_categorical_crossentropy>(self(), targets, options...);
  }
  /// Of log-probabilities with the classes on axis 1.
  auto nll_loss(const Expr auto& labels, const auto&... options) const {
    return build<op::nll_loss>(self(), labels, options...);
  }

  // Targets have this shape, or are a scalar. Option: a tensor of weights, which multiplies each element's loss.

  auto mse_loss(const Expr auto& targets, const auto&... options) const {
    return build<op::mse_loss>(self(), targets, options...);
  }
  auto l1_loss(const Expr auto& targets, const auto&... options) const {
    return build<op::l1_loss>(self(), targets, options...);
  }
  auto binary_crossentropy(const Expr auto& targets, const auto&... options) const {
    return build<op::binary_crossentropy>(self(), targets, options...);
  }
  auto binary_crossentropy_logits(const Expr auto& targets, const auto&... options) const {
    return build<op::binary_crossentropy_logits>(self(), targets, options...);
  }

 private:
  const Self& self() const { return static_cast<const Self&>(*this); }
};

}  // namespace typed
}  // namespace tinygrad::detail

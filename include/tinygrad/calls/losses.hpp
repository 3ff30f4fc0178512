// Losses. Each takes `reduction::mean` (the default), `reduction::sum` or `reduction::none`.
#pragma once

#include "tinygrad/calls/recipe.hpp"

namespace tinygrad::detail::calls {

struct Loss {
  /// `each` is the shape of the losses before they are reduced.
  static constexpr Outcome reduced(const Signature& call, DType type, const Ints& each) {
    return Outcome{float_for(type), call.value(Key::reduction, tag::average) == tag::each ? each : Ints{}}.needs(
        call.value(Key::reduction) <= tag::average, Problem::tag_value_out_of_range);
  }

  /// The same for a loss that takes no number.
  static constexpr Outcome total(const Signature& call, DType type, const Ints& each) {
    return reduced(call, type, each).needs(!call.has(Key::number), Problem::unexpected_argument);
  }
};

/// Shapes must be equal: broadcasting (N, 1) against (N) would silently compare every pair.
struct ElementLoss : Loss {
  static constexpr Syntax syntax{.optional = {Key::reduction}, .least_operands = 2, .operands = 3, .eager = true};
  static constexpr Outcome with_targets(const Outcome& outcome, const Signature& call) {
    return outcome.needs(call.shape() == call.shape(1) || call.rank(1) == 0, Problem::shapes_differ)
        .needs(broadcasts_to(call.shape(2), call.shape()), Problem::shapes_do_not_broadcast);
  }
  static constexpr Outcome rule(const Signature& call) {
    return with_targets(total(call, call.promoted(0, 1), call.shape()), call);
  }
};

struct mse_loss : ElementLoss {
  static constexpr const char* name = "mse_loss";
  TINYGRAD_API static Lowering lower;
};

struct l1_loss : ElementLoss {
  static constexpr const char* name = "l1_loss";
  TINYGRAD_API static Lowering lower;
};

/// A number, if there is one, is beta.
struct smooth_l1_loss : ElementLoss {
  static constexpr const char* name = "smooth_l1_loss";
  static constexpr Outcome rule(const Signature& call) {
    return with_targets(reduced(call, call.promoted(0, 1), call.shape()), call);
  }
  TINYGRAD_API static Lowering lower;
};

struct kl_div : ElementLoss {
  static constexpr const char* name = "kl_div";
  static constexpr Outcome rule(const Signature& call) {
    if (call.value(Key::reduction) != tag::batch_average) return ElementLoss::rule(call);
    return with_targets(Outcome{float_for(call.promoted(0, 1))}, call)
        .needs(call.rank() > 0, Problem::wrong_number_of_axes)
        .needs(!call.has(Key::number), Problem::unexpected_argument);
  }
  TINYGRAD_API static Lowering lower;
};

struct binary_crossentropy : ElementLoss {
  static constexpr const char* name = "binary_crossentropy";
  TINYGRAD_API static Lowering lower;
};

struct binary_crossentropy_logits : ElementLoss {
  static constexpr const char* name = "binary_crossentropy_logits";
  TINYGRAD_API static Lowering lower;
};

template <bool ClassesLast>
struct ClassLoss : Loss {
  static constexpr Syntax syntax{
      .optional = {Key::reduction, Key::label_smoothing}, .least_operands = 2, .operands = 3, .rank = 1, .eager = true};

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
};

struct cross_entropy : ClassLoss<false> {
  static constexpr const char* name = "cross_entropy";
  TINYGRAD_API static Lowering lower;
};

struct sparse_categorical_crossentropy : ClassLoss<true> {
  static constexpr const char* name = "sparse_categorical_crossentropy";
  TINYGRAD_API static Lowering lower;
};

struct nll_loss : ClassLoss<false> {
  static constexpr const char* name = "nll_loss";
  static constexpr Outcome rule(const Signature& call) {
    const Outcome outcome = ClassLoss::rule(call);
    return is_integer(call.dtype(1)) ? outcome : Outcome{outcome.dtype, outcome.shape, Problem::needs_integers};
  }
  TINYGRAD_API static Lowering lower;
};

}  // namespace tinygrad::detail::calls

// Losses, on float32 or float64.
#pragma once

#include "tinygrad/graph/ops/conventions.hpp"
#include "tinygrad/graph/ops/gather.hpp"
#include "tinygrad/graph/ops/neural.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::ops {

enum class Reduction : std::uint8_t { none, sum, mean };

inline Var mean(const Var& x) { return mean(x, row_major(x.rank()), false); }

inline Var total_loss(const Var& losses, Reduction reduction) {
  if (reduction == Reduction::none) return losses;
  return reduction == Reduction::sum ? sum(losses) : mean(losses);
}

/// The element that each label names along `axis`. Its gradient is a comparison, which fuses where a scatter would not.
inline Var pick(const Var& x, i64 axis, const Var& labels) {
  const auto gradient = [](const Backward& step) {
    return where(equal(coordinate(step.x[0], axis_in(step.attributes)), step.x[1]), step.dy, 0);
  };
  return with_gradient(gather(detach(x), axis, labels), {x, labels}, gradient, {axis});
}

struct ClassLoss {
  i64 axis = 0;
  Reduction reduction = Reduction::mean;
  Var weights;    ///< one for each class, or missing
  Var smoothing;  ///< a number, or missing
};

inline Var weighted(const Var& log_probabilities, const ClassLoss& loss) {
  return loss.weights ? log_probabilities * along(loss.weights, loss.axis, log_probabilities.rank())
                      : log_probabilities;
}

/// A label that is neither a class nor ignored makes the loss NaN.
inline Var nll_loss(const Var& log_probabilities, const Var& given_labels, const ClassLoss& loss) {
  const Var classes = extent_along(log_probabilities, loss.axis);
  const Var wide = unsqueeze(cast(given_labels, DType::i64), loss.axis);
  const Var valid = (wide >= 0) & (wide < classes);
  const Var labels = cast(where(valid, wide, -1), DType::i32);
  const Var ignored = is_signed(given_labels.dtype()) ? equal(wide, ignored_label) : Var(false);
  const Var counted = cast(where(valid, 1, where(ignored, 0, not_a_number)), log_probabilities.dtype());
  const Var weights = loss.weights ? counted * rows(loss.weights, labels) : counted;

  Var losses = -pick(log_probabilities, loss.axis, labels) * weights;
  if (loss.smoothing) {
    const Var spread = where(valid, mean(weighted(log_probabilities, loss), {loss.axis}), 0);
    losses = losses * number(1 - number_of(loss.smoothing).real()) - spread * loss.smoothing;
  }
  const Var total = total_loss(reshape(losses, given_labels.shape()), loss.reduction);
  return loss.reduction == Reduction::mean ? total / mean(weights) : total;
}

/// `targets` holds labels, or a probability for each class.
inline Var cross_entropy(const Var& logits, const Var& targets, const ClassLoss& loss) {
  const Var log_probabilities = log_softmax(logits, loss.axis);
  if (!is_float(targets.dtype())) return nll_loss(log_probabilities, targets, loss);
  Var shares = cast(targets, logits.dtype());
  if (loss.smoothing) {
    const double smoothing = number_of(loss.smoothing).real();
    const Var classes = extent_along(logits, loss.axis);
    const Var spread =
        classes.weak ? number(smoothing / number_of(classes).real()) : cast(loss.smoothing, logits.dtype()) / classes;
    shares = shares * number(1 - smoothing) + spread;
  }
  return total_loss(-sum(weighted(log_probabilities, loss) * shares, {loss.axis}, false), loss.reduction);
}

/// As in PyTorch, logarithms stop at -100 and the gradient stays finite at 0 and 1.
inline Var binary_cross_entropy(const Var& probabilities, const Var& targets) {
  static constexpr auto log_of = [](const Var& p) { return maximum(log(p), -100); };
  static constexpr auto log_of_rest = [](const Var& p) { return maximum(log1p(-p), -100); };
  const auto gradient = [](const Backward& step) {
    const Var& p = step.x[0];
    return step.dy * (step.operand == 0 ? (p - step.x[1]) / maximum(p * (1 - p), 1e-12) : log_of_rest(p) - log_of(p));
  };
  const Var p = detach(probabilities);
  return with_gradient((targets - 1) * log_of_rest(p) - targets * log_of(p), {probabilities, targets}, gradient);
}

inline Var binary_cross_entropy_logits(const Var& logits, const Var& targets) {
  return (targets - 1) * logsigmoid(-logits) - targets * logsigmoid(logits);
}

/// A target of 0 adds nothing, even beside a logarithm of minus infinity.
inline Var divergence(const Var& log_probabilities, const Var& targets) {
  const Var is_empty = equal(targets, 0);
  return targets * (log(where(is_empty, 1, targets)) - where(is_empty, 0, log_probabilities));
}

/// A parabola within `beta` of 0. The inner `where` keeps an overflow in the branch not taken out of the gradient.
inline Var smooth_abs(const Var& x, const Var& beta) {
  const Var is_near = abs(x) < beta;
  return where(is_near, square(where(is_near, x, 0)) / beta * 0.5, abs(x) - cast(beta, x.dtype()) * 0.5);
}

inline Var squared_error(const Var& x, const Var& targets) { return square(x - targets); }
inline Var absolute_error(const Var& x, const Var& targets) { return abs(x - targets); }

}  // namespace tinygrad::detail::ops
TINYGRAD_END_COLD

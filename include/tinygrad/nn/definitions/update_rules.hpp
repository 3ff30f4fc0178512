// The update rules of nn/optimizers.hpp.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "tinygrad/graph/ops/contract.hpp"
#include "tinygrad/nn/definitions/optimizer_step.hpp"
#include "tinygrad/nn/optimizers.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::optim {

using nn::optim::AdamOptions;
using nn::optim::SGDOptions;
using Parameter = OptimizerStep::Parameter;
using ops::number;

inline Var magnitude(const Var& x) { return ops::norm(x, row_major(x.rank()), false); }
inline Var rate_for(const Parameter& p, const OptimizerStep& step) { return ops::cast(step.lr, p.weight.dtype()); }
inline Var plus_decay(const Var& x, const Parameter& p, double decay) {
  return decay > 0 ? x + p.weight * number(decay) : x;
}
inline Var moving_average(const Var& old, const Var& latest, double kept) {
  return old * number(kept) + latest * number(1 - kept);
}

/// 1 where either is zero, so that a weight that starts at zero can leave it.
inline Var trust_ratio(const Var& weight_size, const Var& update_size) {
  return ops::where((weight_size > 0) & (update_size > 0), weight_size / update_size, 1);
}

inline Var with_momentum(Parameter& p, const Var& change, const SGDOptions& options) {
  if (p.moments.empty()) return change;
  Var& m = p.moments[0];
  m = m * number(options.momentum) + change;
  return options.nesterov ? change + m * number(options.momentum) : m;
}

/// `change` is what the rule takes off one parameter.
inline UpdateRule momentum_rule(const char* name, const SGDOptions& options, bool is_elementwise,
                                Var (*change)(Parameter&, const Var& lr, const SGDOptions&)) {
  require_within(name, "momentum", options.momentum);
  require_within(name, "weight_decay", options.weight_decay);
  const auto apply = [=](OptimizerStep& step) {
    for (Parameter& p : step.parameters) p.weight = p.weight - change(p, rate_for(p, step), options);
  };
  UpdateRule rule{name, {}, apply, is_elementwise};
  if (options.momentum > 0) rule.moments.push_back("m");
  return rule;
}

inline Var sgd_change(Parameter& p, const Var& lr, const SGDOptions& options) {
  return with_momentum(p, plus_decay(p.gradient, p, options.weight_decay), options) * lr;
}

/// You, Gitman and Ginsburg, "Large batch training of convolutional networks", 2017, algorithm 1.
inline Var lars_change(Parameter& p, const Var& lr, const SGDOptions& options) {
  constexpr double trust = 0.001;
  const Var size = magnitude(p.weight);
  const Var local_rate = trust_ratio(size * trust, magnitude(p.gradient) + size * number(options.weight_decay));
  return with_momentum(p, plus_decay(p.gradient, p, options.weight_decay) * (lr * local_rate), options);
}

/// Newton-Schulz steps that take every singular value to about 1.
inline Var orthogonalized(const Var& matrix) {
  constexpr int steps = 5;
  if (matrix.shape()[0] > matrix.shape()[1]) return ops::transpose(orthogonalized(ops::transpose(matrix)));
  Var x = matrix / ops::maximum(magnitude(matrix), 1e-7);
  for (int i = 0; i < steps; ++i) {
    const Var gram = ops::matmul(x, x, true);
    x = x * 3.4445 + ops::matmul(gram * -4.7750 + ops::matmul(gram, gram) * 2.0315, x);
  }
  return x;
}

/// A weight of more than two axes counts as a matrix with its first axis for rows.
inline Var muon_change(Parameter& p, const Var& lr, const SGDOptions& options) {
  Var direction = p.gradient;
  if (!p.moments.empty()) {
    Var& m = p.moments[0];
    m = moving_average(m, p.gradient, options.momentum);
    direction = options.nesterov ? moving_average(m, p.gradient, options.momentum) : m;
  }
  const Ints matrix{p.weight.shape()[0], p.weight.shape().slice(1).product()};
  const double gain = std::sqrt(std::max(1.0, static_cast<double>(matrix[0]) / static_cast<double>(matrix[1])));
  const Var turned = ops::reshape(orthogonalized(ops::reshape(direction, matrix)), p.weight.shape());
  return plus_decay(turned * number(gain), p, options.weight_decay) * lr;
}

enum class Decay : std::uint8_t { of_gradient, decoupled, layerwise };

inline void adam_step(OptimizerStep& step, const AdamOptions& options, Decay decay) {
  // 1 - b^t, without the cancellation that would cost a float32 four digits in the first steps.
  const auto bias = [&](double b) { return -ops::expm1(step.counts * number(std::log(b))); };
  const Var m_scale = 1 / bias(options.b1);
  const Var v_scale = 1 / bias(options.b2);
  for (Parameter& p : step.parameters) {
    const Var gradient = plus_decay(p.gradient, p, decay == Decay::of_gradient ? options.weight_decay : 0);
    const Var m = p.moments[0] = moving_average(p.moments[0], gradient, options.b1);
    const Var v = p.moments[1] = moving_average(p.moments[1], ops::square(gradient), options.b2);
    const Var direction = m * p.own(m_scale) / (ops::sqrt(v * p.own(v_scale)) + number(options.eps));
    const Var update = plus_decay(direction, p, decay == Decay::of_gradient ? 0 : options.weight_decay);
    const Var lr = rate_for(p, step);
    p.weight =
        p.weight - update * (decay == Decay::layerwise ? lr * trust_ratio(magnitude(p.weight), magnitude(update)) : lr);
  }
}

template <class Options>
UpdateRule two_moment_rule(const char* name, const Options& given, Decay decay) {
  const AdamOptions options{given.lr, given.b1, given.b2, given.eps, given.weight_decay};
  require_within(name, "b1", options.b1, 1);
  require_within(name, "b2", options.b2, 1);
  require_within(name, "eps", options.eps);
  require_within(name, "weight_decay", options.weight_decay);
  return {name, {"m", "v"}, [=](OptimizerStep& step) { adam_step(step, options, decay); }, decay != Decay::layerwise};
}

TINYGRAD_API UpdateRule sgd_rule(const SGDOptions& options) { return momentum_rule("SGD", options, true, sgd_change); }

TINYGRAD_API UpdateRule lars_rule(const SGDOptions& options) {
  return momentum_rule("LARS", options, false, lars_change);
}

TINYGRAD_API UpdateRule muon_rule(const SGDOptions& options) {
  return momentum_rule("Muon", options, false, muon_change);
}

TINYGRAD_API UpdateRule adam_rule(const AdamOptions& options) {
  return two_moment_rule("Adam", options, Decay::of_gradient);
}

TINYGRAD_API UpdateRule adamw_rule(const nn::optim::AdamWOptions& options) {
  return two_moment_rule("AdamW", options, Decay::decoupled);
}

TINYGRAD_API UpdateRule lamb_rule(const nn::optim::LAMBOptions& options) {
  return two_moment_rule("LAMB", options, Decay::layerwise);
}

TINYGRAD_API void require_matrices(const std::vector<AnyTensor>& parameters) {
  for (const AnyTensor& parameter : parameters) {
    const Var weight = var_of(parameter);
    if (weight.rank() < 2) fail("Muon", "needs parameters of two or more axes, got one of shape ", weight.shape());
  }
}

}  // namespace tinygrad::detail::optim
TINYGRAD_END_COLD

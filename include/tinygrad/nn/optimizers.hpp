// The optimizers: each is its options and an update rule.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <vector>

#include "tinygrad/graph/ops/contract.hpp"
#include "tinygrad/nn/optimizer.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad {
namespace nn::optim {

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

/// SGD's options, with the defaults of `torch.optim.Muon`.
struct MuonOptions {
  double lr = 1e-3;
  double momentum = 0.95;
  double weight_decay = 0.1;
  bool nesterov = true;
};

struct AdamOptions {
  double lr = 1e-3;
  double b1 = 0.9;
  double b2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
};

struct AdamWOptions {
  double lr = 1e-3;
  double b1 = 0.9;
  double b2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0.01;
};

struct LAMBOptions {
  double lr = 1e-3;
  double b1 = 0.9;
  double b2 = 0.999;
  double eps = 1e-6;
  double weight_decay = 0;
};

}  // namespace nn::optim

namespace detail::optim {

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
  if (!p.m) return change;
  p.m = p.m * number(options.momentum) + change;
  return options.nesterov ? change + p.m * number(options.momentum) : p.m;
}

/// `change` is what the rule takes off one parameter.
inline UpdateRule momentum_rule(const char* name, const SGDOptions& options,
                                Var (*change)(Parameter&, const Var& lr, const SGDOptions&)) {
  require_within(name, "momentum", options.momentum);
  require_within(name, "weight_decay", options.weight_decay);
  return {name, options.momentum > 0 ? 1 : 0, [=](OptimizerStep& step) {
            for (Parameter& p : step.parameters) p.weight = p.weight - change(p, rate_for(p, step), options);
          }};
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
  if (p.m) {
    p.m = moving_average(p.m, p.gradient, options.momentum);
    direction = options.nesterov ? moving_average(p.m, p.gradient, options.momentum) : p.m;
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
    p.m = moving_average(p.m, gradient, options.b1);
    p.v = moving_average(p.v, ops::square(gradient), options.b2);
    const Var direction = p.m * p.own(m_scale) / (ops::sqrt(p.v * p.own(v_scale)) + number(options.eps));
    const Var update = plus_decay(direction, p, decay == Decay::of_gradient ? 0 : options.weight_decay);
    const Var lr = rate_for(p, step);
    p.weight =
        p.weight - update * (decay == Decay::layerwise ? lr * trust_ratio(magnitude(p.weight), magnitude(update)) : lr);
  }
}

template <class Options>
UpdateRule adam_rule(const char* name, const Options& given, Decay decay) {
  const AdamOptions options{given.lr, given.b1, given.b2, given.eps, given.weight_decay};
  require_within(name, "b1", options.b1, 1);
  require_within(name, "b2", options.b2, 1);
  require_within(name, "eps", options.eps);
  require_within(name, "weight_decay", options.weight_decay);
  return {name, 2, [=](OptimizerStep& step) { adam_step(step, options, decay); }};
}

}  // namespace detail::optim

namespace nn::optim {

class SGD : public Optimizer {
 public:
  using Options = SGDOptions;
  explicit SGD(const std::vector<AnyTensor>& parameters, const Options& options = {})
      : Optimizer(parameters, options.lr, detail::optim::momentum_rule("SGD", options, detail::optim::sgd_change)) {}
};

/// SGD with a rate for each layer, in proportion to the size of its weights.
class LARS : public Optimizer {
 public:
  using Options = SGDOptions;
  explicit LARS(const std::vector<AnyTensor>& parameters, const Options& options = {})
      : Optimizer(parameters, options.lr, detail::optim::momentum_rule("LARS", options, detail::optim::lars_change)) {}
};

/// Momentum, orthogonalized. It is for matrices: give biases and gains to another optimizer.
class Muon : public Optimizer {
 public:
  using Options = MuonOptions;
  explicit Muon(const std::vector<AnyTensor>& parameters, const Options& options = {})
      : Muon(parameters, SGDOptions{options.lr, options.momentum, options.weight_decay, options.nesterov}) {}

  Muon(const std::vector<AnyTensor>& parameters, const std::same_as<SGDOptions> auto& options)
      : Optimizer(parameters, options.lr, detail::optim::momentum_rule("Muon", options, detail::optim::muon_change)) {
    for (const AnyTensor& parameter : parameters) {
      const detail::Var weight = detail::var_of(parameter);
      if (weight.rank() < 2)
        detail::fail("Muon", "needs parameters of two or more axes, got one of shape ", weight.shape());
    }
  }
};

/// Weight decay is added to the gradient.
class Adam : public Optimizer {
 public:
  using Options = AdamOptions;
  explicit Adam(const std::vector<AnyTensor>& parameters, const Options& options = {})
      : Optimizer(parameters, options.lr,
                  detail::optim::adam_rule("Adam", options, detail::optim::Decay::of_gradient)) {}
};

/// Weight decay shrinks the weights directly.
class AdamW : public Optimizer {
 public:
  using Options = AdamWOptions;
  explicit AdamW(const std::vector<AnyTensor>& parameters, const Options& options = {})
      : Optimizer(parameters, options.lr, detail::optim::adam_rule("AdamW", options, detail::optim::Decay::decoupled)) {
  }
};

/// AdamW with a rate for each layer: You et al., "Large batch optimization for deep learning", 2019, algorithm 2.
class LAMB : public Optimizer {
 public:
  using Options = LAMBOptions;
  explicit LAMB(const std::vector<AnyTensor>& parameters, const Options& options = {})
      : Optimizer(parameters, options.lr, detail::optim::adam_rule("LAMB", options, detail::optim::Decay::layerwise)) {}
};

}  // namespace nn::optim
}  // namespace tinygrad
TINYGRAD_END_COLD

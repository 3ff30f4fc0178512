// Optimizers, schedules, clipping and loss scaling, against training.py.
#include <array>
#include <cstddef>
#include <tinygrad/custom_optimizer.hpp>
#include <vector>

#include "golden/comparison.hpp"

using namespace tinygrad;
using namespace tests;
using namespace nn::optim;

namespace {

using Parameters = std::vector<AnyTensor>;

/// A wide matrix and a tall one.
Parameters parameters() {
  const golden::Inputs inputs;
  return {inputs.x.detach().requires_grad(), inputs.cube.detach().slice(at<0>).transpose().requires_grad()};
}

Tensor<float> loss_of(const Optimizer& optimizer, bool uses_second) {
  const Tensor factors = golden::stored().inputs.at("cube").as<float, 2, 3, 4>().slice(at<1>);
  Tensor loss = (optimizer.params()[0].as<float, 3, 4>() * factors).sin().sum();
  if (uses_second) loss += optimizer.params()[1].as<float, 4, 3>().square().sum();
  return loss;
}

/// The weights after five steps, and each norm that `clip` gave. The second parameter has a gradient only in the odd
/// steps, so its moments and its step count lag behind.
Parameters trained(const Optimizer& optimizer, Mode mode, Tensor<float> (*clip)(const Parameters&) = nullptr) {
  const Tensor<float> norm;
  const auto step = [&](bool is_odd) {
    optimizer.zero_grad();
    loss_of(optimizer, is_odd).backward();
    if (clip != nullptr) norm.assign(clip(optimizer.params()));
    optimizer.step();
  };
  const std::array steps{mode([&] { step(false); }), mode([&] { step(true); })};
  Parameters results = optimizer.params();
  for (std::size_t i = 0; i < 5; ++i) {
    steps[i % 2]();
    if (clip != nullptr) results.emplace_back(norm.clone());
  }
  return results;
}

/// The weights, and the scale after each step. The fourth overflows.
Parameters trained_with(LossScaler scaler, Mode mode) {
  const SGD optimizer(parameters(), {.lr = 0.1, .momentum = 0.9});
  const Tensor<float> factor;
  const auto step = mode([&] {
    optimizer.zero_grad();
    scaler.scale(loss_of(optimizer, true) * factor).backward();
    scaler.step(optimizer);
  });
  std::vector<float> scales;
  for (const float each : {1.F, 1.F, 1.F, inf, 1.F, 1.F, 1.F}) {
    factor.assign(each).realize();
    step();
    scales.push_back(scaler.current_scale().item());
  }
  Parameters results = optimizer.params();
  results.emplace_back(Tensor<float, 7>::from(scales));
  return results;
}

Tensor<double, 4> momentum_options(const auto& options) {
  return {options.lr, options.momentum, options.weight_decay, options.nesterov ? 1.0 : 0.0};
}

Tensor<double, 5> adam_options(const auto& options) {
  return {options.lr, options.b1, options.b2, options.eps, options.weight_decay};
}

Tensor<double, 4> scaler_options(const LossScalerOptions& options) {
  return {options.initial_scale, options.growth_factor, options.backoff_factor,
          static_cast<double>(options.growth_interval)};
}

}  // namespace

GOLDEN_TOPIC(optimizers) {
  const auto rmsprop = [](ParameterUpdate& p) {
    p.moment("v") = p.moment("v").lerp(p.gradient.square(), 0.01);
    p.weight = p.weight - p.lr * p.gradient / (p.moment("v").sqrt() + 1e-8);
  };
  with_and_without_jit([&](Mode mode) {
    const Parameters both = parameters();
    const Parameters others = parameters();
    COMPARE(trained(SGD(parameters(), {.lr = 0.1, .momentum = 0.9, .weight_decay = 0.05}), mode));
    COMPARE(trained(SGD(parameters(), {.lr = 0.1, .momentum = 0.9, .nesterov = true}), mode));
    COMPARE(trained(Adam(parameters(), {.lr = 0.1, .b1 = 0.8, .b2 = 0.9, .eps = 1e-3, .weight_decay = 0.05}), mode));
    COMPARE(trained(AdamW(parameters(), {.lr = 0.1}), mode));
    COMPARE(trained(LAMB(parameters(), {.lr = 0.1, .weight_decay = 0.05}), mode));
    COMPARE(trained(LARS(parameters(), {.lr = 20, .momentum = 0.9, .weight_decay = 0.05}), mode));
    COMPARE(trained(Muon(parameters(), {.lr = 0.1}), mode));
    COMPARE(trained(AdamW(both, {.lr = 0.1}, {AdamGroup{{both[1]}, 0.3, 0.5, 0.9, 1e-3, 0.2}}), mode));
    COMPARE(trained(SGD(others, {.lr = 0.1}, {SGDGroup{{others[0]}, 0.05, 0.9, 0.1, true}}), mode));
    COMPARE(trained(CustomOptimizer(parameters(), {.lr = 0.1, .moments = {"v"}}, rmsprop), mode));
    COMPARE(trained(Muon(parameters(), {.lr = 0.1, .momentum = 0.8, .nesterov = false}), mode));
    COMPARE(trained(SGD(parameters(), {.lr = 0.1}), mode, [](const auto& p) { return nn::clip_grad_norm(p, 4); }));
  });
}

GOLDEN_TOPIC(default_options) {
  COMPARE(momentum_options(SGDOptions()));
  COMPARE(momentum_options(MuonOptions()));
  COMPARE(adam_options(AdamOptions()));
  COMPARE(adam_options(AdamWOptions()));
  COMPARE(adam_options(LAMBOptions()));
  COMPARE(scaler_options(LossScalerOptions()));
}

GOLDEN_TOPIC(loss_scaling) {
  const LossScaler::Options restless{
      .initial_scale = 64, .growth_factor = 3, .backoff_factor = 0.25, .growth_interval = 2};
  with_and_without_jit([&](Mode mode) { COMPARE(trained_with(LossScaler(restless), mode)); });
}

GOLDEN_TOPIC(schedules) {
  float_tolerance = {.relative = 1e-5, .absolute = 1e-12};  // The last rates are tiny.
  SGD optimizer(parameters());
  const auto restarted = [&]() -> const Optimizer& { return optimizer = SGD(parameters(), {.lr = 0.5}); };
  with_and_without_jit([&](Mode mode) {
    const auto rates = [&](const Schedule& schedule) {
      const auto step = mode([&] { schedule.step(); });
      std::vector<float> seen(12);
      for (float& rate : seen) {
        rate = optimizer.lr().item();
        step();
      }
      return Tensor<float, 12>::from(seen);
    };
    COMPARE(rates(StepLR(restarted(), {.step_size = 3, .gamma = 0.5})));
    COMPARE(rates(StepLR(restarted(), {.step_size = 5})));
    COMPARE(rates(LambdaLR(restarted(), [](const auto& taken) { return (taken / 4).minimum(1); })));
    COMPARE(rates(CosineAnnealingLR(restarted(), {.steps = 9})));
    COMPARE(rates(CosineAnnealingLR(restarted(), {.steps = 9, .min_lr = 0.01, .warmup_steps = 3})));
    COMPARE(rates(OneCycleLR(restarted(), {.max_lr = 2, .steps = 10})));
    COMPARE(rates(OneCycleLR(restarted(), {.max_lr = 2, .steps = 10, .pct_start = 0.45, .div_factor = 4})));
    COMPARE(rates(OneCycleLR(restarted(), {.max_lr = 2, .steps = 10, .final_div_factor = 8})));
  });
}

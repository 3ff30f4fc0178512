// Layers, optimizers and schedules against PyTorch.
#include <doctest/doctest.h>

#include <array>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <tinygrad.hpp>
#include <vector>

#include "golden/golden.hpp"

using namespace tinygrad;
using namespace tests;
using namespace nn::optim;

namespace {

/// Loading PyTorch's weights strictly also checks the names and shapes of the members.
template <class Layer>
void check_layer(const std::string& name, const auto&... inputs) {
  const Layer layer;
  nn::load_state_dict(layer, golden_state(name + ".state"));
  check_golden(name, layer(inputs...));
}

using MakeOptimizer = std::function<Optimizer(const std::vector<AnyTensor>&)>;

template <class Kind>
MakeOptimizer with(const typename Kind::Options& options) {
  return [=](const std::vector<AnyTensor>& parameters) -> Optimizer { return Kind(parameters, options); };
}

/// The second parameter has a gradient only in the odd steps, so its moments and its step count lag behind.
void check_training(const std::string& name, const MakeOptimizer& make, Tolerance tolerance = float_rounding,
                    std::optional<double> max_norm = {}) {
  with_and_without_jit([&](Mode mode) {
    const Inputs inputs;
    const Tensor always = inputs.x.clone().requires_grad();
    const Tensor sometimes = inputs.cube.slice(at<0>).transpose().requires_grad();
    const Optimizer optimizer = make({always, sometimes});
    const Tensor<float> norm;
    const auto step = [&](bool is_odd) {
      optimizer.zero_grad();
      Tensor loss = (always * inputs.cube.slice(at<1>)).sin().sum();
      if (is_odd) loss += sometimes.square().sum();
      loss.backward();
      if (max_norm) norm.assign(nn::clip_grad_norm(optimizer.params(), *max_norm));
      optimizer.step();
    };
    const std::array steps{mode([&] { step(false); }), mode([&] { step(true); })};
    std::vector<AnyTensor> results{always, sometimes};
    for (std::size_t i = 0; i < 5; ++i) {
      steps[i % 2]();
      if (max_norm) results.emplace_back(norm.clone());
    }
    check_golden_list(name, results, tolerance);
  });
}

template <class Kind>
void check_rates(const std::string& name, const typename Kind::Options& options, bool settles = true) {
  with_and_without_jit([&](Mode mode) {
    INFO(name);
    const SGD optimizer({Tensor<float>().requires_grad()}, {.lr = 0.5});
    const Kind schedule(optimizer, options);
    const auto step = mode([&] { schedule.step(); });
    const Values rates = values_of(golden().at(name));
    const Tolerance tolerance{.relative = 1e-5, .absolute = 1e-12};
    for (const double rate : rates) {
      check_values(optimizer.lr(), {rate}, tolerance);
      step();
    }
    if (settles) check_values(optimizer.lr(), {rates.back()}, tolerance);
  });
}

}  // namespace

TEST_CASE_FIXTURE(Inputs, "recurrent cells") {
  const Tensor state = cube.slice(at<0>, all, range<0, 2>);
  check_layer<nn::GRUCell<4, 2>>("gru", x, state);
  check_layer<nn::GRUCell<4, 2, no_bias>>("gru_without_bias", x, state);
  check_layer<nn::LSTMCell<4, 2>>("lstm", x, state, -state);
}

TEST_CASE_FIXTURE(Inputs, "convolution layers") {
  check_layer<nn::Conv1d<3, 2, 2, padding<1>, dilation<2>>>("conv1d", cube);
  check_layer<nn::Conv2d<4, 2, kernel<2, 3>, stride<1, 2>, padding<0, 1>, groups<2>, no_bias>>("conv2d", image);
  check_layer<nn::Conv3d<2, 3, kernel<2, 3, 1>, stride<1, 2, 3>, padding<1>>>("conv3d", volume);
  check_layer<nn::ConvTranspose1d<3, 2, 3, stride<2>, padding<1>, output_padding<1>>>("conv_transpose1d", cube);
  check_layer<nn::ConvTranspose2d<4, 2, kernel<1, 2>, stride<2, 1>, groups<2>>>("conv_transpose2d", image);
}

TEST_CASE_FIXTURE(Inputs, "normalisation layers") {
  check_layer<nn::LayerNorm<4, no_bias>>("layer_norm", cube);
  check_layer<nn::RMSNorm<4>>("rms_norm", cube);
  check_layer<nn::GroupNorm<2, 4>>("group_norm", x);
  check_layer<nn::InstanceNorm<3>>("instance_norm", cube);
}

TEST_CASE_FIXTURE(Inputs, "BatchNorm updates its statistics under Training, and otherwise uses them") {
  with_and_without_jit([&](Mode mode) {
    nn::BatchNorm<3> layer;
    layer.momentum = 0.3;
    nn::load_state_dict(layer, golden_state("batch_norm.state"));
    const Tensor<float, 2, 3, 4> y;
    const auto forward = mode([&] { y.assign(layer(cube)); });
    {
      const Training training;
      forward();
      check_golden("batch_norm", y);
    }
    forward();
    check_golden("batch_norm_inference", y);
    check_same(nn::get_state_dict(layer), golden_state("batch_norm_trained"), float_rounding);
    CHECK_FALSE(layer.running_var.tracks_grad());
  });
}

TEST_CASE_FIXTURE(Inputs, "Sequential") {
  using Chain = nn::Sequential<nn::Conv2d<4, 3, 1>, nn::GELU, nn::MaxPool2d<2, stride<1>>, nn::AdaptiveAvgPool2d<2, 1>,
                               nn::Flatten, nn::LeakyReLU, nn::Linear<6, 2>, nn::LogSoftmax>;
  check_layer<Chain>("sequential", image);
}

TEST_CASE("optimizers") {
  check_training("sgd", with<SGD>({.lr = 0.1, .momentum = 0.9, .weight_decay = 0.05}));
  check_training("nesterov", with<SGD>({.lr = 0.1, .momentum = 0.9, .nesterov = true}));
  check_training("adam", with<Adam>({.lr = 0.1, .b1 = 0.8, .b2 = 0.9, .eps = 1e-3, .weight_decay = 0.05}));
  check_training("adamw", with<AdamW>({.lr = 0.1}));
  check_training("lamb", with<LAMB>({.lr = 0.1, .weight_decay = 0.05}));
  check_training("lars", with<LARS>({.lr = 20, .momentum = 0.9, .weight_decay = 0.05}));
  check_training("muon", with<Muon>({.lr = 0.1}));
}

TEST_CASE("clip_grad_norm") { check_training("clipped", with<SGD>({.lr = 0.1}), float_rounding, 4); }

TEST_CASE("schedules") {
  check_rates<StepLR>("step_lr", {.step_size = 3, .gamma = 0.5}, false);
  check_rates<CosineAnnealingLR>("cosine_lr", {.steps = 9, .min_lr = 0.01});
  check_rates<CosineAnnealingLR>("warm_cosine_lr", {.steps = 9, .warmup_steps = 3});
  check_rates<OneCycleLR>("one_cycle_lr", {.max_lr = 2, .steps = 10, .pct_start = 0.35});
}

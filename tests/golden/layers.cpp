// Layers, against layers.py.
#include <doctest/doctest.h>

#include <tinygrad.hpp>

#include "golden/comparison.hpp"

using namespace tinygrad;
using namespace tests;

namespace {

template <class Layer>
Layer with_eps(Layer layer) {
  layer.eps = 0.1;
  return layer;
}

/// One `jit` function serves both modes, and must notice the change.
nn::StateDict trained_then_used(const auto& layer, const Tensor<float, 2, 3, 4>& input, Mode mode) {
  const Tensor<float, 2, 3, 4> output;
  const auto forward = mode([&] { output.assign(layer(input)); });
  nn::StateDict results = nn::get_state_dict(layer);
  {
    const Training training;
    forward();
    results.emplace("training", output.clone());
  }
  forward();
  results.emplace("inference", output);
  CHECK_FALSE(layer.running_var.tracks_grad());
  return results;
}

}  // namespace

GOLDEN_TOPIC(layers_with_weights) {
  const auto [h, c] = y.split(sizes<2, 2>, axis<1>);
  COMPARE(loaded(nn::Linear<4, 3>())(cube));
  COMPARE(loaded(nn::Linear<4, 3, no_bias>())(cube));
  COMPARE(loaded(nn::Embedding<5, 4>())(positions));
  COMPARE(loaded(nn::GRUCell<4, 2>())(x, h));
  COMPARE(loaded(nn::GRUCell<4, 2, no_bias>())(x, h));
  COMPARE(loaded(nn::LSTMCell<4, 2>())(x, h, c));
  COMPARE(loaded(nn::RNNCell<4, 2>())(x, h));
  COMPARE(loaded(nn::RNNCell<4, 2, nn::relu, no_bias>())(x, h));
  COMPARE(loaded(nn::Conv1d<3, 2, 2, padding<1>, dilation<2>>())(cube));
  COMPARE(loaded(nn::Conv2d<2, 2, kernel<2, 3>, stride<1, 2>, padding<0, 1>, groups<2>, no_bias>())(planes));
  COMPARE(loaded(nn::Conv3d<2, 3, kernel<2, 3, 1>, stride<1, 2, 1>, padding<0, 1, 0>>())(volume));
  COMPARE(loaded(nn::ConvTranspose1d<3, 2, 3, stride<2>, padding<1>, output_padding<1>>())(cube));
  COMPARE(loaded(nn::ConvTranspose2d<2, 2, kernel<1, 2>, stride<2, 1>, groups<2>>())(planes));
}

GOLDEN_TOPIC(normalisation_layers) {
  COMPARE(loaded(nn::LayerNorm<4>())(cube));
  COMPARE(loaded(nn::LayerNorm<4>())(faint));
  COMPARE(loaded(nn::LayerNorm2d<4>())(image));
  COMPARE(loaded(with_eps(nn::LayerNorm<4, no_bias>()))(cube));
  COMPARE(loaded(nn::RMSNorm<4>())(faint));
  COMPARE(loaded(with_eps(nn::RMSNorm<4>()))(cube));
  COMPARE(loaded(nn::GroupNorm<1, 3>())(faint));
  COMPARE(loaded(with_eps(nn::GroupNorm<2, 4>()))(cube.transpose()));
  COMPARE(loaded(nn::LayerNorm<4, nn::eps(0.1)>())(cube));
  COMPARE(loaded(nn::RMSNorm<4, nn::eps(0.1)>())(cube));
  COMPARE(loaded(nn::GroupNorm<1, 3, nn::eps(0.1)>())(cube));
  COMPARE(loaded(nn::BatchNorm<3, nn::momentum(0.3), nn::eps(0.1)>())(cube));
  COMPARE(nn::InstanceNorm<3>()(faint));
  COMPARE(with_eps(nn::InstanceNorm<3>())(cube));
  COMPARE(loaded(with_eps(nn::BatchNorm<3>()))(cube));
  COMPARE(loaded(nn::BatchNorm<3, no_running_stats>())(faint));

  const Training training;
  COMPARE(loaded(nn::BatchNorm<3>())(cube));
}

GOLDEN_TOPIC(running_statistics) {
  with_and_without_jit([&](Mode mode) {
    nn::BatchNorm<3> quick;
    quick.momentum = 0.3;
    COMPARE(trained_then_used(loaded(nn::BatchNorm<3>()), cube, mode));
    COMPARE(trained_then_used(loaded(quick), cube, mode));
    COMPARE(trained_then_used(loaded(nn::BatchNorm<3, nn::momentum(0.4)>()), cube, mode));
  });
}

GOLDEN_TOPIC(chains_and_their_links) {
  nn::LeakyReLU leakier;
  leakier.negative_slope = 0.3;
  COMPARE(nn::Identity()(kinks));
  COMPARE(nn::ReLU()(kinks));
  COMPARE(nn::LeakyReLU()(kinks));
  COMPARE(leakier(kinks));
  COMPARE(nn::GELU()(kinks));
  COMPARE(nn::SiLU()(kinks));
  COMPARE(nn::Sigmoid()(kinks));
  COMPARE(nn::Tanh()(kinks));
  COMPARE(nn::Softmax()(cube));
  COMPARE(nn::LogSoftmax()(cube));
  COMPARE(nn::Flatten()(cube));
  COMPARE(nn::MaxPool2d<3, stride<2>>()(planes));
  COMPARE(nn::AvgPool2d<3, padding<1>>()(planes));
  COMPARE(nn::AdaptiveAvgPool2d<3, 4>()(planes));
  COMPARE(nn::AdaptiveAvgPool2d<1>()(planes));
  COMPARE(x.sequential(nn::Tanh(), nn::Softmax()));
  COMPARE(loaded(nn::Sequential<nn::Linear<4, 4>, nn::Tanh, nn::Linear<4, 3>>())(cube));
}

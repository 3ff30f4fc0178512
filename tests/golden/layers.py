"""Layers. The C++ side loads each one's weights strictly, which also checks their names and shapes."""

import torch
from inputs import cube, faint, image, kinks, planes, positions, volume, x, y
from store import Topic
from torch import nn


class LayerNorm2d(nn.LayerNorm):
    def forward(self, images):
        return super().forward(images.movedim(1, -1)).movedim(-1, 1)


layer = Topic("layers_with_weights").layer
h, c = y[:, :2], y[:, 2:]
layer("loaded(nn::Linear<4, 3>())(cube)", nn.Linear(4, 3), cube)
layer("loaded(nn::Linear<4, 3, no_bias>())(cube)", nn.Linear(4, 3, bias=False), cube)
layer("loaded(nn::Embedding<5, 4>())(positions)", nn.Embedding(5, 4), positions)
layer("loaded(nn::GRUCell<4, 2>())(x, h)", nn.GRUCell(4, 2), x, h)
layer("loaded(nn::GRUCell<4, 2, no_bias>())(x, h)", nn.GRUCell(4, 2, bias=False), x, h)
layer("loaded(nn::LSTMCell<4, 2>())(x, h, c)", nn.LSTMCell(4, 2), x, (h, c))
layer("loaded(nn::RNNCell<4, 2>())(x, h)", nn.RNNCell(4, 2), x, h)
layer("loaded(nn::RNNCell<4, 2, nn::relu, no_bias>())(x, h)", nn.RNNCell(4, 2, False, "relu"), x, h)
layer("loaded(nn::Conv1d<3, 2, 2, padding<1>, dilation<2>>())(cube)", nn.Conv1d(3, 2, 2, padding=1, dilation=2), cube)
layer(
    "loaded(nn::Conv2d<2, 2, kernel<2, 3>, stride<1, 2>, padding<0, 1>, groups<2>, no_bias>())(planes)",
    nn.Conv2d(2, 2, (2, 3), (1, 2), (0, 1), groups=2, bias=False),
    planes,
)
layer(
    "loaded(nn::Conv3d<2, 3, kernel<2, 3, 1>, stride<1, 2, 1>, padding<0, 1, 0>>())(volume)",
    nn.Conv3d(2, 3, (2, 3, 1), (1, 2, 1), (0, 1, 0)),
    volume,
)
layer(
    "loaded(nn::ConvTranspose1d<3, 2, 3, stride<2>, padding<1>, output_padding<1>>())(cube)",
    nn.ConvTranspose1d(3, 2, 3, 2, 1, 1),
    cube,
)
layer(
    "loaded(nn::ConvTranspose2d<2, 2, kernel<1, 2>, stride<2, 1>, groups<2>>())(planes)",
    nn.ConvTranspose2d(2, 2, (1, 2), (2, 1), groups=2),
    planes,
)

layer = Topic("normalisation_layers").layer
layer("loaded(nn::LayerNorm<4>())(cube)", nn.LayerNorm(4), cube)
layer("loaded(nn::LayerNorm<4>())(faint)", nn.LayerNorm(4), faint)
layer("loaded(nn::LayerNorm2d<4>())(image)", LayerNorm2d(4), image)
layer("loaded(with_eps(nn::LayerNorm<4, no_bias>()))(cube)", nn.LayerNorm(4, 0.1, bias=False), cube)
layer("loaded(nn::RMSNorm<4>())(faint)", nn.RMSNorm(4, 1e-6), faint)
layer("loaded(with_eps(nn::RMSNorm<4>()))(cube)", nn.RMSNorm(4, 0.1), cube)
layer("loaded(nn::GroupNorm<1, 3>())(faint)", nn.GroupNorm(1, 3), faint)
layer("loaded(with_eps(nn::GroupNorm<2, 4>()))(cube.transpose())", nn.GroupNorm(2, 4, 0.1), cube.mT)
layer("loaded(nn::LayerNorm<4, nn::eps(0.1)>())(cube)", nn.LayerNorm(4, 0.1), cube)
layer("loaded(nn::RMSNorm<4, nn::eps(0.1)>())(cube)", nn.RMSNorm(4, 0.1), cube)
layer("loaded(nn::GroupNorm<1, 3, nn::eps(0.1)>())(cube)", nn.GroupNorm(1, 3, 0.1), cube)
layer("loaded(nn::BatchNorm<3, nn::momentum(0.3), nn::eps(0.1)>())(cube)", nn.BatchNorm1d(3, 0.1, 0.3).eval(), cube)
layer("nn::InstanceNorm<3>()(faint)", nn.InstanceNorm1d(3), faint)
layer("with_eps(nn::InstanceNorm<3>())(cube)", nn.InstanceNorm1d(3, 0.1), cube)
layer("loaded(with_eps(nn::BatchNorm<3>()))(cube)", nn.BatchNorm1d(3, 0.1).eval(), cube)
layer("loaded(nn::BatchNorm<3, no_running_stats>())(faint)", nn.BatchNorm1d(3, track_running_stats=False).eval(), faint)
layer("loaded(nn::BatchNorm<3>())(cube)", nn.BatchNorm1d(3).train(), cube)

case = Topic("running_statistics")
for expression, momentum in {
    "nn::BatchNorm<3>()": 0.1,
    "quick": 0.3,
    "nn::BatchNorm<3, nn::momentum(0.4)>()": 0.4,
}.items():
    name = f"trained_then_used(loaded({expression}), cube, mode)"
    module = nn.BatchNorm1d(3, momentum=momentum)
    case.randomize(name, module)
    with torch.no_grad():
        case(name, {"training": module(cube), "inference": module.eval()(cube), **module.state_dict()})

case = Topic("chains_and_their_links")
case("nn::Identity()(kinks)", nn.Identity()(kinks))
case("nn::ReLU()(kinks)", nn.ReLU()(kinks))
case("nn::LeakyReLU()(kinks)", nn.LeakyReLU()(kinks))
case("leakier(kinks)", nn.LeakyReLU(0.3)(kinks))
case("nn::GELU()(kinks)", nn.GELU()(kinks))
case("nn::SiLU()(kinks)", nn.SiLU()(kinks))
case("nn::Sigmoid()(kinks)", nn.Sigmoid()(kinks))
case("nn::Tanh()(kinks)", nn.Tanh()(kinks))
case("nn::Softmax()(cube)", nn.Softmax(-1)(cube))
case("nn::LogSoftmax()(cube)", nn.LogSoftmax(-1)(cube))
case("nn::Flatten()(cube)", nn.Flatten()(cube))
case("nn::MaxPool2d<3, stride<2>>()(planes)", nn.MaxPool2d(3, 2)(planes))
case("nn::AvgPool2d<3, padding<1>>()(planes)", nn.AvgPool2d(3, padding=1)(planes))
case("nn::AdaptiveAvgPool2d<3, 4>()(planes)", nn.AdaptiveAvgPool2d((3, 4))(planes))
case("nn::AdaptiveAvgPool2d<1>()(planes)", nn.AdaptiveAvgPool2d(1)(planes))
case("x.sequential(nn::Tanh(), nn::Softmax())", x.tanh().softmax(-1))
case.layer(
    "loaded(nn::Sequential<nn::Linear<4, 4>, nn::Tanh, nn::Linear<4, 3>>())(cube)",
    nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 3)),
    cube,
)

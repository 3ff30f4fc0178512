// ResNet v1.5 (He et al., "Deep residual learning for image recognition", 2015), with torchvision's tensor names.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "tinygrad/models/stage.hpp"

namespace tinygrad::models {
namespace detail {

/// Keeps the image's size, but for its stride, and starts with He-normal weights.
template <std::int64_t In, std::int64_t Out, std::int64_t Kernel, std::int64_t Stride, class T>
struct ResNetConv : nn::Conv2d<In, Out, Kernel, stride<Stride>, padding<Kernel / 2>, no_bias, dtype<T>> {
  ResNetConv() { this->weight = kaiming_normal<Out, In, Kernel, Kernel>(dtype<T>).requires_grad(); }
};

template <std::int64_t In, std::int64_t Out, std::int64_t Stride, class T, auto... NormTags>
using Shortcut =
    std::conditional_t<In == Out && Stride == 1, nn::Identity,
                       nn::Sequential<ResNetConv<In, Out, 1, Stride, T>, nn::BatchNorm<Out, dtype<T>, NormTags...>>>;

constexpr std::array<std::size_t, 4> resnet_blocks(int depth) {
  if (depth == 18) return {2, 2, 2, 2};
  if (depth == 101) return {3, 4, 23, 3};
  if (depth == 152) return {3, 8, 36, 3};
  return {3, 4, 6, 3};
}

}  // namespace detail

/// The block of ResNet-18 and -34.
template <std::int64_t In, std::int64_t Width, std::int64_t Stride = 1, class T = float, auto... NormTags>
struct BasicBlock {
  static constexpr std::int64_t channels = Width;

  detail::ResNetConv<In, Width, 3, Stride, T> conv1;
  nn::BatchNorm<Width, dtype<T>, NormTags...> bn1;
  detail::ResNetConv<Width, Width, 3, 1, T> conv2;
  nn::BatchNorm<Width, dtype<T>, NormTags...> bn2;
  detail::Shortcut<In, channels, Stride, T, NormTags...> downsample;
  TINYGRAD_MODULE(BasicBlock, conv1, bn1, conv2, bn2, downsample);

  auto operator()(const Expr auto& input) const {
    const TensorOf<decltype(input)>& x = input;
    const Tensor h = bn1(conv1(x)).relu();
    return Tensor((bn2(conv2(h)) + downsample(x)).relu());
  }
};

/// The block of ResNet-50 and deeper. Version 1.5 strides in the 3x3 convolution.
template <std::int64_t In, std::int64_t Width, std::int64_t Stride = 1, class T = float, auto... NormTags>
struct Bottleneck {
  static constexpr std::int64_t channels = 4 * Width;

  detail::ResNetConv<In, Width, 1, 1, T> conv1;
  nn::BatchNorm<Width, dtype<T>, NormTags...> bn1;
  detail::ResNetConv<Width, Width, 3, Stride, T> conv2;
  nn::BatchNorm<Width, dtype<T>, NormTags...> bn2;
  detail::ResNetConv<Width, channels, 1, 1, T> conv3;
  nn::BatchNorm<channels, dtype<T>, NormTags...> bn3;
  detail::Shortcut<In, channels, Stride, T, NormTags...> downsample;
  TINYGRAD_MODULE(Bottleneck, conv1, bn1, conv2, bn2, conv3, bn3, downsample);

  auto operator()(const Expr auto& input) const {
    const TensorOf<decltype(input)>& x = input;
    const Tensor narrowed = bn1(conv1(x)).relu();
    const Tensor h = bn2(conv2(narrowed)).relu();
    const Tensor widened = bn3(conv3(h));
    return Tensor((widened + downsample(x)).relu());
  }
};

/// From images (batch, 3, height, width) to logits (batch, Classes). `T` is the type of the weights. `NormTags`,
/// such as `synced`, go to each BatchNorm.
template <int Depth, std::int64_t Classes = 1000, class T = float, auto... NormTags>
class ResNet {
  static_assert(Depth == 18 || Depth == 34 || Depth == 50 || Depth == 101 || Depth == 152,
                "ResNet: the depth is 18, 34, 50, 101 or 152");

  template <std::int64_t In, std::int64_t Width, std::int64_t Stride>
  using Block = std::conditional_t<(Depth < 50), BasicBlock<In, Width, Stride, T, NormTags...>,
                                   Bottleneck<In, Width, Stride, T, NormTags...>>;
  static constexpr std::int64_t expansion = Depth < 50 ? 1 : 4;

  template <std::size_t Position, std::int64_t In, std::int64_t Width, std::int64_t Stride>
  using Layer = detail::Stage<Block<In, Width, Stride>, Block<expansion * Width, Width, 1>,
                              detail::resnet_blocks(Depth)[Position]>;

 public:
  detail::ResNetConv<3, 64, 7, 2, T> conv1;
  nn::BatchNorm<64, dtype<T>, NormTags...> bn1;
  Layer<0, 64, 64, 1> layer1;
  Layer<1, 64 * expansion, 128, 2> layer2;
  Layer<2, 128 * expansion, 256, 2> layer3;
  Layer<3, 256 * expansion, 512, 2> layer4;
  nn::Linear<512 * expansion, Classes, dtype<T>> fc;
  TINYGRAD_MODULE(ResNet, conv1, bn1, layer1, layer2, layer3, layer4, fc);

  /// What the classifier sees: (batch, channels).
  auto features(const Expr auto& images) const {
    const Tensor stem = bn1(conv1(images)).relu().max_pool2d(kernel<3>, stride<2>, padding<1>);
    return Tensor(stem.sequential(layer1, layer2, layer3, layer4).mean(axis<2, 3>));
  }

  auto operator()(const Expr auto& images) const { return Tensor(fc(features(images))); }
};

}  // namespace tinygrad::models

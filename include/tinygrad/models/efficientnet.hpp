// EfficientNet B0 to B7 (Tan and Le, 2019), with the original's padding and the tensor names of timm's
// `tf_efficientnet`. It has no dropout or stochastic depth.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "tinygrad/models/stage.hpp"

namespace tinygrad::models {

struct EfficientNetOptions {
  std::int64_t classes = 1000;
  bool squeeze_excite = true;
  bool running_stats = true;  ///< without them, normalisation always uses the batch's statistics
};

namespace detail {

struct EfficientStage {
  std::int64_t blocks;
  std::int64_t kernel;
  std::int64_t stride;
  std::int64_t expansion;
  std::int64_t channels;
};

inline constexpr EfficientStage b0_stages[] = {{1, 3, 1, 1, 16},  {2, 3, 2, 6, 24},  {2, 5, 2, 6, 40}, {3, 3, 2, 6, 80},
                                               {3, 5, 1, 6, 112}, {4, 5, 2, 6, 192}, {1, 3, 1, 6, 320}};

/// B0's channels scaled for a variant: the nearest multiple of 8 that loses at most a tenth.
constexpr std::int64_t scaled_channels(int variant, std::int64_t channels) {
  constexpr std::int64_t tenths[] = {10, 10, 11, 12, 14, 16, 18, 20};
  const std::int64_t in_tenths = channels * tenths[variant];
  const std::int64_t nearest_multiple = (in_tenths + 40) / 80 * 8;
  return nearest_multiple * 100 < in_tenths * 9 ? nearest_multiple + 8 : nearest_multiple;
}

constexpr std::size_t scaled_blocks(int variant, std::int64_t blocks) {
  constexpr std::int64_t tenths[] = {10, 11, 12, 14, 18, 22, 26, 31};
  return static_cast<std::size_t>((blocks * tenths[variant] + 9) / 10);
}

/// Pads as TensorFlow does: just enough to give ceil(extent / stride) positions, and any odd one at the end.
template <std::int64_t In, std::int64_t Out, std::int64_t Kernel, std::int64_t Stride, std::int64_t Groups, class T>
struct SameConv {
  Tensor<T, Out, In / Groups, Kernel, Kernel> weight =
      kaiming_normal<Out, In / Groups, Kernel, Kernel>(dtype<T>).requires_grad();
  TINYGRAD_MODULE(SameConv, weight);

  template <Expr X>
  auto operator()(const X& x) const {
    constexpr std::int64_t rows = std::max<std::int64_t>(Kernel - 1 - (dim<X, -2> - 1) % Stride, 0);
    constexpr std::int64_t columns = std::max<std::int64_t>(Kernel - 1 - (dim<X, -1> - 1) % Stride, 0);
    // Weights follow the float type of the input, as a layer's do. Integer pixels leave them as they are.
    using Working = std::conditional_t<std::is_integral_v<typename X::value_type>, T, typename X::value_type>;
    return x.conv2d(weight.cast(dtype<Working>), stride<Stride>, groups<Groups>,
                    padding<columns / 2, columns - columns / 2, rows / 2, rows - rows / 2>);
  }
};

template <std::int64_t Channels, bool RunningStats, class T>
struct EfficientNorm : std::conditional_t<RunningStats, nn::BatchNorm<Channels, dtype<T>>,
                                          nn::BatchNorm<Channels, dtype<T>, no_running_stats>> {
  EfficientNorm() { this->eps = 1e-3; }
};

template <std::int64_t Channels, std::int64_t Squeezed, class T>
struct SqueezeExcite {
  nn::Conv2d<Channels, Squeezed, 1, dtype<T>> conv_reduce;
  nn::Conv2d<Squeezed, Channels, 1, dtype<T>> conv_expand;
  TINYGRAD_MODULE(SqueezeExcite, conv_reduce, conv_expand);

  auto operator()(const Expr auto& input) const {
    const TensorOf<decltype(input)>& x = input;
    return x * conv_expand(conv_reduce(x.mean(axis<2, 3>, keepdim)).silu()).sigmoid();
  }
};

template <std::int64_t In, std::int64_t Wide, bool Wanted, class T>
using OptionalSqueezeExcite = std::conditional_t<Wanted, SqueezeExcite<Wide, In / 4, T>, nn::Identity>;

auto with_residual(const Expr auto& x, const Expr auto& y) {
  if constexpr (std::is_same_v<TensorOf<decltype(x)>, TensorOf<decltype(y)>>) {
    return Tensor(x + y);
  } else {
    return Tensor(y);
  }
}

/// The first stage's block, which does not expand.
template <std::int64_t In, std::int64_t Out, std::int64_t Kernel, EfficientNetOptions Options, class T>
struct DepthwiseSeparable {
  SameConv<In, In, Kernel, 1, In, T> conv_dw;
  EfficientNorm<In, Options.running_stats, T> bn1;
  OptionalSqueezeExcite<In, In, Options.squeeze_excite, T> se;
  SameConv<In, Out, 1, 1, 1, T> conv_pw;
  EfficientNorm<Out, Options.running_stats, T> bn2;
  TINYGRAD_MODULE(DepthwiseSeparable, conv_dw, bn1, se, conv_pw, bn2);

  auto operator()(const Expr auto& input) const {
    const TensorOf<decltype(input)>& x = input;
    return with_residual(x, bn2(conv_pw(se(bn1(conv_dw(x)).silu()))));
  }
};

template <std::int64_t In, std::int64_t Out, std::int64_t Wide, std::int64_t Kernel, std::int64_t Stride,
          EfficientNetOptions Options, class T>
struct InvertedResidual {
  SameConv<In, Wide, 1, 1, 1, T> conv_pw;
  EfficientNorm<Wide, Options.running_stats, T> bn1;
  SameConv<Wide, Wide, Kernel, Stride, Wide, T> conv_dw;
  EfficientNorm<Wide, Options.running_stats, T> bn2;
  OptionalSqueezeExcite<In, Wide, Options.squeeze_excite, T> se;
  SameConv<Wide, Out, 1, 1, 1, T> conv_pwl;
  EfficientNorm<Out, Options.running_stats, T> bn3;
  TINYGRAD_MODULE(InvertedResidual, conv_pw, bn1, conv_dw, bn2, se, conv_pwl, bn3);

  auto operator()(const Expr auto& input) const {
    const TensorOf<decltype(input)>& x = input;
    const Tensor expanded = bn1(conv_pw(x)).silu();
    const Tensor filtered = se(bn2(conv_dw(expanded)).silu());
    return with_residual(x, bn3(conv_pwl(filtered)));
  }
};

}  // namespace detail

/// From images (batch, 3, height, width) to logits (batch, classes). `T` is the type of the weights.
template <int Variant, EfficientNetOptions Options = EfficientNetOptions{}, class T = float>
class EfficientNet {
  static_assert(Variant >= 0 && Variant <= 7, "EfficientNet: the variant is 0 to 7");
  static constexpr int variant = std::clamp(Variant, 0, 7);  // So that a wrong one gives no further errors.

  static constexpr std::int64_t stem = detail::scaled_channels(variant, 32);
  static constexpr std::int64_t head = detail::scaled_channels(variant, 1280);

  template <int Position>
  struct StageAt {
    static constexpr detail::EfficientStage row = detail::b0_stages[Position];
    static constexpr std::int64_t in =
        Position == 0 ? stem : detail::scaled_channels(variant, detail::b0_stages[std::max(Position - 1, 0)].channels);
    static constexpr std::int64_t out = detail::scaled_channels(variant, row.channels);

    template <std::int64_t In, std::int64_t Stride>
    using Block =
        std::conditional_t<row.expansion == 1, detail::DepthwiseSeparable<In, out, row.kernel, Options, T>,
                           detail::InvertedResidual<In, out, In * row.expansion, row.kernel, Stride, Options, T>>;
    using type = detail::Stage<Block<in, row.stride>, Block<out, 1>, detail::scaled_blocks(variant, row.blocks)>;
  };

  template <int... Positions>
  using Stages = nn::Sequential<typename StageAt<Positions>::type...>;

 public:
  detail::SameConv<3, stem, 3, 2, 1, T> conv_stem;
  detail::EfficientNorm<stem, Options.running_stats, T> bn1;
  Stages<0, 1, 2, 3, 4, 5, 6> blocks;
  detail::SameConv<StageAt<6>::out, head, 1, 1, 1, T> conv_head;
  detail::EfficientNorm<head, Options.running_stats, T> bn2;
  nn::Linear<head, Options.classes, dtype<T>> classifier;
  TINYGRAD_MODULE(EfficientNet, conv_stem, bn1, blocks, conv_head, bn2, classifier);

  /// What the classifier sees: (batch, channels).
  auto features(const Expr auto& images) const {
    const Tensor x = bn1(conv_stem(images)).silu();
    return Tensor(bn2(conv_head(blocks(x))).silu().mean(axis<2, 3>));
  }

  auto operator()(const Expr auto& images) const { return Tensor(classifier(features(images))); }
};

}  // namespace tinygrad::models

// Layers with weights. Members, shapes and initial values are PyTorch's. All take `dtype<T>` for the weights' type.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "tinygrad/nn/layer_options.hpp"

namespace tinygrad {
namespace detail {
namespace calls {

struct Linear : Layer<Key::no_bias> {};
struct Embedding : Layer<> {};
struct Convolution : Layer<Key::no_bias, Key::stride, Key::padding, Key::dilation, Key::groups, Key::output_padding> {};

/// The weight of a convolution over `Rank` axes, which has `Whole` channels first and a group's share of `Shared` next.
template <int Rank, i64 Whole, i64 Shared>
struct filter {
  static constexpr Syntax syntax{
      .required = {Key::kernel, Key::groups, Key::dtype}, .least_operands = 0, .operands = 0};
  static constexpr Outcome rule(const Signature& call) {
    const Ints taps = call.values(Key::kernel);
    const i64 count = std::max<i64>(call.value(Key::groups), 1);
    return Outcome{call.chosen_dtype(),
                   Ints{Whole, Shared / count} + (taps.size() == Rank ? taps : Ints::filled(Rank, taps[0]))}
        .needs(taps.size() == 1 || taps.size() == Rank, Problem::wrong_number_of_values_in_tag)
        .needs(Whole % count == 0 && Shared % count == 0, Problem::groups_do_not_divide_channels);
  }
};

}  // namespace calls

namespace typed {

template <int Rank, bool Transposed, i64 In, i64 Out, auto Kernel, auto... Tags>
class Convolution {
  using Options = LayerOptions<calls::Convolution, Tags...>;
  using Filter = decltype(check<calls::filter<Rank, Transposed ? In : Out, Transposed ? Out : In>,
                                decltype(kernel_tag<Kernel>()), tag::groups<Options::tags.value(Key::groups, 1)>,
                                tag::dtype<ElementOf<Options::tags.chosen_dtype()>>>());
  using Bias = typename Options::template Bias<Out>;

 public:
  TensorFor<Filter> weight = scaled_uniform<TensorFor<Filter>>(fan_in(Filter::outcome.shape));
  Bias bias = scaled_uniform<Bias>(fan_in(Filter::outcome.shape));
  TINYGRAD_MODULE(Convolution, weight, bias);

  template <Expr X>
  auto operator()(const X& x) const {
    using Operation = std::conditional_t<Transposed, calls::conv_transpose2d, calls::conv2d>;
    constexpr bool is_sound = passed<typename Options::Checked> && passed<Filter>;
    return build<std::conditional_t<is_sound, Operation, calls::Quiet<Operation>>>(
        x, in_type_of<X>(weight), in_type_of<X>(bias), operation_tag(Tags)...);
  }
};

}  // namespace typed
}  // namespace detail

namespace nn {

/// Takes `no_bias`.
template <std::int64_t In, std::int64_t Out, auto... Tags>
class Linear {
  using Options = detail::LayerOptions<detail::calls::Linear, Tags...>;
  using Weight = typename Options::template Weight<Out, In>;
  using Bias = typename Options::template Bias<Out>;

 public:
  Weight weight = detail::scaled_uniform<Weight>(In);
  Bias bias = detail::scaled_uniform<Bias>(In);
  TINYGRAD_MODULE(Linear, weight, bias);

  template <Expr X>
  auto operator()(const X& x) const {
    return detail::build<detail::calls::linear_layer>(x, detail::in_type_of<X>(weight), detail::in_type_of<X>(bias));
  }
};

// `Kernel` is an integer or `kernel<...>`. They take `no_bias` and the tags of `conv2d` or `conv_transpose2d`.

template <std::int64_t In, std::int64_t Out, auto Kernel, auto... Tags>
struct Conv1d : detail::typed::Convolution<1, false, In, Out, Kernel, Tags...> {};

template <std::int64_t In, std::int64_t Out, auto Kernel, auto... Tags>
struct Conv2d : detail::typed::Convolution<2, false, In, Out, Kernel, Tags...> {};

template <std::int64_t In, std::int64_t Out, auto Kernel, auto... Tags>
struct Conv3d : detail::typed::Convolution<3, false, In, Out, Kernel, Tags...> {};

template <std::int64_t In, std::int64_t Out, auto Kernel, auto... Tags>
struct ConvTranspose1d : detail::typed::Convolution<1, true, In, Out, Kernel, Tags...> {};

template <std::int64_t In, std::int64_t Out, auto Kernel, auto... Tags>
struct ConvTranspose2d : detail::typed::Convolution<2, true, In, Out, Kernel, Tags...> {};

template <std::int64_t Count, std::int64_t Width, auto... Tags>
class Embedding {
  using Weight = typename detail::LayerOptions<detail::calls::Embedding, Tags...>::template Weight<Count, Width>;

 public:
  Weight weight = detail::standard_normal<Weight>();
  TINYGRAD_MODULE(Embedding, weight);

  auto operator()(const Expr auto& indices) const { return weight[indices]; }
};

}  // namespace nn
}  // namespace tinygrad

// What layers share: reading their tags, and making and using their parameters.
#pragma once

#include <cmath>
#include <type_traits>

#include "tinygrad/nn/layer_tags.hpp"
#include "tinygrad/nn/module.hpp"
#include "tinygrad/tensor/creation.hpp"

namespace tinygrad::detail {

template <class Checked>
inline constexpr bool passed = Checked::outcome.problem == Problem::none;

/// The tags of a layer. `Layer` has a `syntax` for them, and names the layer in errors.
template <class Layer, auto... Tags>
struct LayerOptions {
  using Checked = decltype(check<Layer, std::remove_cv_t<decltype(Tags)>...>());
  static constexpr Signature tags{Checked::arguments};

  template <i64... Dims>
  using Weight = Tensor<ElementOf<tags.chosen_dtype()>, Dims...>;

  template <class Member, Key key>
  using Unless = std::conditional_t<tags.has(key), tag::absent, Member>;

  template <i64... Dims>
  using Bias = Unless<Weight<Dims...>, Key::no_bias>;

  /// `Tag` if it is given and `absent` otherwise, to hand on to a layer inside this one.
  template <class Tag>
  static constexpr std::conditional_t<tags.has(Tag::argument.key), Tag, tag::absent> if_given{};

  /// Likewise the type of the weights. One that has been refused is not handed on, to be refused again.
  static constexpr tag::dtype<ElementOf<passed<Checked> ? tags.chosen_dtype() : DType::f32>> weight_type{};

  template <class Setting>
  static consteval double setting(double fallback) {
    [[maybe_unused]] const auto take = [&]<class Tag>([[maybe_unused]] const Tag& given) {
      if constexpr (std::is_same_v<Tag, Setting>) fallback = given.value;
    };
    (take(Tags), ...);
    return fallback;
  }
};

namespace calls {

template <Key... Allowed>
struct Layer {
  static constexpr Syntax syntax{.optional = {Key::dtype, Allowed...}, .least_operands = 0, .operands = 0};
  static constexpr Outcome rule(const Signature& call) {
    return Outcome{}.needs(is_float(call.chosen_dtype()), Problem::needs_floats);
  }
};

}  // namespace calls

/// A tag that is meant for the layer's operation, or else `absent`.
template <class Tag>
constexpr auto operation_tag(Tag /*tag*/) {
  constexpr Key key = typed::Describe<Tag>::argument.key;
  constexpr bool is_for_weights = key == Key::dtype || key == Key::no_bias;
  return std::conditional_t<is_for_weights, tag::absent, Tag>{};
}

/// A plain integer stands for `kernel<N>`.
template <auto Value>
constexpr auto kernel_tag() {
  if constexpr (std::is_integral_v<decltype(Value)>) {
    return tag::kernel<Value>{};
  } else {
    return std::remove_cv_t<decltype(Value)>{};
  }
}

/// A tensor that starts as `make(shape, dtype)`, unless it is absent.
template <class Member>
Member initial(bool is_learned, const auto& make) {
  if constexpr (Expr<Member>) {
    constexpr Argument type = typed::Describe<Member>::argument;
    [[maybe_unused]] const NewTensor<has_bounds(type.values)> checked{};
    const Var start = placed(make(type.values, type.dtype));
    start.value->mark_as_weight();
    auto member = tensor_of<Member>(start);
    if (is_learned) set_requires_grad(cell_of(member), true);
    return member;
  } else {
    return {};
  }
}

template <class Member>
Member filled_with(int value, bool is_learned = true) {
  return initial<Member>(is_learned,
                         [&](const Ints& extents, DType type) { return all_equal_to(extents, type, value); });
}

/// PyTorch's default: uniform within 1 / sqrt(inputs).
template <class Member>
Member scaled_uniform(double inputs) {
  const double bound = inputs > 0 ? 1 / std::sqrt(inputs) : 0;
  return initial<Member>(true, [&](const Ints& extents, DType type) { return uniform(extents, type, -bound, bound); });
}

template <class Member>
Member standard_normal() {
  return initial<Member>(true, [](const Ints& extents, DType type) { return normal(extents, type, 0, 1); });
}

/// A parameter in the float type of the input `X`. This is what lets half activations run over float weights.
template <Expr X, class Member>
auto in_type_of(const Member& member) {
  using T = typename X::value_type;
  if constexpr (Expr<Member> && FloatElement<T>) {
    return member.cast(tag::dtype<T>{});
  } else {
    return member;
  }
}

}  // namespace tinygrad::detail

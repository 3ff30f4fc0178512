// The members that every tensor and expression has for calls/slicing.hpp.
#pragma once

#include <tuple>
#include <utility>

#include "tinygrad/calls/bounding.hpp"
#include "tinygrad/calls/slicing.hpp"
#include "tinygrad/tensor/expression.hpp"

namespace tinygrad::detail {

template <class Cutting, Expr E, class... Options>
auto pieces_of(const E& x, const Options&... /*options*/) {
  static constexpr Signature call(decltype(check<Cutting, E, Options...>())::arguments);
  const auto whole = recorded(x);
  return [&]<i64... Pieces>(std::integer_sequence<i64, Pieces...>) {
    return std::tuple{build<calls::Quiet<calls::piece>>(
        whole, tag::axis<call.axis()>{},
        tag::range<Cutting::start(call, Pieces), Cutting::start(call, Pieces + 1)>{})...};
  }
  (std::make_integer_sequence<i64, Cutting::pieces(call)>{});
}

namespace typed {

template <class Self>
class SlicingMembers {
 public:
  /// One of `all`, `range<Start, Stop, Step>` and `at<Position>` for each leading axis.
  auto slice(auto... selections) const { return build<calls::slice>(self(), selections...); }
  /// `narrow(axis<N>, start, length<N>)`, where `start` is an integer or a scalar integer tensor.
  auto narrow(auto along, const TensorOrNumber auto& start, auto count) const {
    return build<calls::narrow>(self(), along, start, count);
  }
  /// This tensor with `update` written from `start` on along `axis<N>`.
  auto with_slice(auto along, const TensorOrNumber auto& start, const Expr auto& update) const {
    return build<calls::with_slice>(self(), along, start, update);
  }
  /// The first `count` elements along `axis<N>`, which becomes bounded. `count` is an integer or a scalar integer
  /// tensor.
  auto first(auto along, const TensorOrNumber auto& count) const { return build<calls::first>(self(), along, count); }
  /// With each bounded axis fixed at its bound. The new elements hold a number, by default 0.
  auto padded(const auto&... fill) const { return build<calls::padded>(self(), fill...); }
  /// The real extent of `axis<N>`, as a scalar `int` tensor.
  auto extent(auto along) const { return build_tensor<calls::extent>(self(), along); }
  /// 0, 1, 2, ... for each element along `axis<N>`, as `int`.
  auto positions(auto along) const { return build_tensor<calls::positions>(self(), along); }

  /// A tuple of `parts<N>` pieces along `axis<N>`, by default the first.
  auto chunk(auto... options) const { return pieces_of<calls::chunk>(self(), options...); }
  /// A tuple of pieces with `sizes<...>` along `axis<N>`, by default the first.
  auto split(auto... options) const { return pieces_of<calls::split>(self(), options...); }

 private:
  const Self& self() const { return static_cast<const Self&>(*this); }
};

}  // namespace typed
}  // namespace tinygrad::detail

// The operations that take any number of tensors, and so are functions rather than members.
#pragma once

#include <array>
#include <cstddef>
#include <tuple>
#include <utility>

#include "tinygrad/calls/einsum.hpp"
#include "tinygrad/calls/joining.hpp"
#include "tinygrad/tensor/expression.hpp"

namespace tinygrad {
namespace detail {

template <class Joining, class Along, Expr E, std::size_t Count>
auto join_array(const std::array<E, Count>& pieces) {
  using Joined = calls::of_array<Joining>;
  using Repeats = tag::repeats<i64{Count}>;
  using Result = TensorFor<decltype(check<Joined, Along, E, Repeats>())>;
  Vector<Var> values;
  for (const E& each : pieces) values.push_back(var_of(each));
  return typed::Expression<Result, typed::Leaf>(
      calls::lower_array(typed::CheckedRecipe<Joined, Shown<Along>, TensorOf<E>, Repeats>::recipe, values));
}

}  // namespace detail

/// Joins tensors along the existing `axis<N>`.
auto cat(auto along, const Expr auto& first, const Expr auto&... rest) {
  return detail::build<detail::calls::cat>(along, first, rest...);
}

/// Joins tensors of one shape along the new `axis<N>`.
auto stack(auto along, const Expr auto& first, const Expr auto&... rest) {
  return detail::build<detail::calls::stack>(along, first, rest...);
}

// The same for an array, whose length costs no compile time.

template <class Along, Expr E, std::size_t Count>
auto cat(Along /*along*/, const std::array<E, Count>& pieces) {
  return detail::join_array<detail::calls::cat, Along>(pieces);
}

template <class Along, Expr E, std::size_t Count>
auto stack(Along /*along*/, const std::array<E, Count>& pieces) {
  return detail::join_array<detail::calls::stack, Along>(pieces);
}

/// A tuple of each vector spread over the grid that they span; vector i runs along axis i.
template <Expr... Vectors>
auto meshgrid(const Vectors&... vectors) {
  detail::check<detail::calls::meshgrid, Vectors...>();
  using Grid = detail::tag::shape<Vectors::numel...>;
  return [&]<int... Axes>(std::integer_sequence<int, Axes...>) {
    return std::tuple{
        detail::build<detail::calls::Quiet<detail::calls::grid_coordinate>>(vectors, Grid{}, at<Axes>)...};
  }
  (std::make_integer_sequence<int, sizeof...(Vectors)>{});
}

/// With NumPy's notation, as in `einsum<"ij,jk->ik">(a, b)`.
template <detail::Text Formula>
auto einsum(const Expr auto&... operands) {
  return detail::build<detail::calls::einsum>(pattern<Formula>, operands...);
}

}  // namespace tinygrad

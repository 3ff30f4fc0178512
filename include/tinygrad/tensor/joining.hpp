// Operations on several tensors alike.
#pragma once

#include <cstddef>
#include <tuple>
#include <utility>
#include <vector>

#include "tinygrad/tensor/expression.hpp"

namespace tinygrad {
namespace detail::op {

struct cat {
  static constexpr Syntax syntax{.required = {Key::axis}, .operands = Syntax::any, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    Outcome whole{call.promoted(), call.shape().with(call.axis(), 0)};
    for (int i = 0; i < call.operands(); ++i) {
      whole =
          whole.needs(call.shape(i).with(call.axis(), 0) == call.shape().with(call.axis(), 0), Problem::shapes_differ);
      whole.shape[call.axis()] += call.shape(i)[call.axis()];
    }
    return whole;
  }
  static Var lower(const Call& call) {
    Vector<Var> pieces = call.x;
    for (Var& each : pieces) each = ops::cast(each, call.result.dtype);
    return ops::cat(pieces, call.axis());
  }
};

struct stack {
  static constexpr Syntax syntax{.required = {Key::axis}, .operands = Syntax::any, .new_axes = 1, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    Outcome whole{call.promoted(), call.shape().inserting(call.axis(0, 1), call.operands())};
    for (int i = 0; i < call.operands(); ++i)
      whole = whole.needs(call.shape(i) == call.shape(), Problem::shapes_differ);
    return whole;
  }
  static Var lower(const Call& call) {
    Vector<Var> pieces = call.x;
    for (Var& each : pieces) each = ops::unsqueeze(ops::cast(each, call.result.dtype), call.axis(0, 1));
    return ops::cat(pieces, call.axis(0, 1));
  }
};

struct meshgrid {
  static constexpr Syntax syntax{.operands = Syntax::any};
  static constexpr Outcome rule(const Signature& call) {
    Outcome grid;
    for (int i = 0; i < call.operands(); ++i) {
      grid.shape.push_back(call.shape(i).product());
      grid = grid.needs(call.rank(i) <= 1, Problem::wrong_number_of_axes);
    }
    return grid;
  }
};

template <class Grid, int Axis>
struct grid_coordinate {
  static constexpr Syntax syntax{};
  static constexpr Outcome rule(const Signature& call) { return {call.dtype(), Grid::outcome.shape}; }
  static Var lower(const Call& call) {
    return ops::expand(ops::along(call[0], Axis, call.result.shape.size()), call.result.shape);
  }
};

}  // namespace detail::op

/// Joins tensors along the existing `axis<N>`.
auto cat(auto along, const Expr auto& first, const Expr auto&... rest) {
  return detail::build<detail::op::cat>(along, first, rest...);
}

/// Joins tensors of one shape along the new `axis<N>`.
auto stack(auto along, const Expr auto& first, const Expr auto&... rest) {
  return detail::build<detail::op::stack>(along, first, rest...);
}

/// A tuple of each vector spread over the grid that they span; vector i runs along axis i.
template <Expr... Vectors>
auto meshgrid(const Vectors&... vectors) {
  using Grid = decltype(detail::check<detail::op::meshgrid, Vectors...>());
  return [&]<int... Axes>(std::integer_sequence<int, Axes...>) {
    return std::tuple{detail::build<detail::op::grid_coordinate<Grid, Axes>>(vectors)...};
  }
  (std::make_integer_sequence<int, sizeof...(Vectors)>{});
}

}  // namespace tinygrad

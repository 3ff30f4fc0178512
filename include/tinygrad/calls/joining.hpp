// Operations on several tensors alike.
#pragma once

#include "tinygrad/calls/recipe.hpp"

namespace tinygrad::detail::calls {

struct cat {
  static constexpr const char* name = "cat";
  static constexpr Syntax syntax{.required = {Key::axis}, .operands = Syntax::any, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    Outcome whole{call.promoted(), call.shape().with(call.axis(), 0)};
    for (int i = 0; i < call.operands(); ++i) {
      whole =
          whole.needs(call.shape(i).with(call.axis(), 0) == call.shape().with(call.axis(), 0), Problem::shapes_differ);
      whole.shape[call.axis()] += call.shape(i)[call.axis()];
      whole = with_fixed(whole, call, {call.axis()}, i);
    }
    return whole;
  }
  TINYGRAD_API static Lowering lower;
};

struct stack {
  static constexpr const char* name = "stack";
  static constexpr Syntax syntax{.required = {Key::axis}, .operands = Syntax::any, .new_axes = 1, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    Outcome whole{call.promoted(), call.shape().inserting(call.axis(0, 1), call.operands())};
    for (int i = 0; i < call.operands(); ++i)
      whole = whole.needs(call.shape(i) == call.shape(), Problem::shapes_differ);
    return whole;
  }
  TINYGRAD_API static Lowering lower;
};

/// `cat` or `stack` of `repeats<N>` tensors of one type. One operand stands for them all, so that checking the call
/// costs the same for any count.
template <class Joining>
struct of_array : Joining {
  static constexpr Syntax syntax{.required = {Key::axis, Key::repeats}, .new_axes = Joining::syntax.new_axes};
  static constexpr Outcome rule(const Signature& call) {
    Outcome whole = Joining::rule(call);
    whole.shape[call.axis(0, syntax.new_axes)] *= call.value(Key::repeats);
    return whole.needs(call.value(Key::repeats) > 0, Problem::missing_operand);
  }
};

/// Adds a call that has passed the rule of `of_array` to the graph, as the call with each of `pieces` written out.
TINYGRAD_API Var lower_array(const Recipe& recipe, Span<const Var> pieces);

/// This is only checked.
struct meshgrid {
  static constexpr const char* name = "meshgrid";
  static constexpr Syntax syntax{.operands = Syntax::any};
  static constexpr Outcome rule(const Signature& call) {
    Outcome grid;
    for (int i = 0; i < call.operands(); ++i) {
      grid.shape.push_back(call.shape(i).product());
      grid = with_fixed(grid, call, {0}, i).needs(call.rank(i) <= 1, Problem::wrong_number_of_axes);
    }
    return grid;
  }
};

/// One result of `meshgrid`: a vector spread over `shape<...>`, along the axis of it that `at<N>` names.
struct grid_coordinate {
  static constexpr const char* name = "grid_coordinate";
  static constexpr Syntax syntax{.required = {Key::shape, Key::slice}};
  static constexpr i64 grid_axis(const Signature& call) { return call.values(Key::slice)[1]; }
  static constexpr Outcome rule(const Signature& call) {
    const Outcome grid{call.dtype(), call.values(Key::shape)};
    if (grid_axis(call) < 0 || grid_axis(call) >= grid.shape.size())
      return grid.needs(false, Problem::axis_out_of_range);
    return grid.needs(grid.shape[grid_axis(call)] == call.shape().product(), Problem::element_counts_differ);
  }
  TINYGRAD_API static Lowering lower;
};

}  // namespace tinygrad::detail::calls

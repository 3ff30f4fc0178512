// Reading and writing at the positions that an integer tensor gives.
#pragma once

#include "tinygrad/calls/recipe.hpp"

namespace tinygrad::detail {

/// Whether operand `part` has the rank of operand `whole`, and is no larger on any axis but `exempt`.
constexpr bool lies_within(const Signature& call, int part, int whole, i64 exempt) {
  bool within = call.rank(part) == call.rank(whole);
  for (int i = 0; within && i < call.rank(part); ++i)
    within = i == exempt || call.fits(call.shape(part)[i], call.shape(whole)[i]);
  return within;
}

namespace calls {

struct subscript {
  static constexpr const char* name = "subscript";
  static constexpr Syntax syntax{.least_operands = 2, .operands = 2, .rank = 1, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    return call.like()
        .shaped(call.shape(1) + call.shape().slice(1))
        .needs(is_integer(call.dtype(1)), Problem::needs_integers);
  }
  TINYGRAD_API static Lowering lower;
};

struct gather {
  static constexpr const char* name = "gather";
  static constexpr Syntax syntax{.required = {Key::axis}, .least_operands = 2, .operands = 2, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    return call.like()
        .shaped(call.shape(1))
        .needs(is_integer(call.dtype(1)), Problem::needs_integers)
        .needs(lies_within(call, 1, 0, call.axis()), Problem::shapes_differ);
  }
  TINYGRAD_API static Lowering lower;
};

struct scatter {
  static constexpr const char* name = "scatter";
  static constexpr Syntax syntax{.required = {Key::axis}, .least_operands = 3, .operands = 3, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    return gather::rule(call)
        .shaped(call.shape())
        .needs(call.rank(2) == 0 || lies_within(call, 1, 2, -1), Problem::shapes_differ)
        .needs(converts_to(call.dtype(2), call.dtype()), Problem::would_lose_values_without_cast);
  }
  TINYGRAD_API static Lowering lower;
};

struct scatter_add : scatter {
  static constexpr const char* name = "scatter_add";
  TINYGRAD_API static Lowering lower;
};

struct scatter_reduce : scatter {
  static constexpr const char* name = "scatter_reduce";
  static constexpr Syntax syntax{.required = {Key::axis, Key::reduction},
                                 .optional = {Key::exclude_self},
                                 .least_operands = 3,
                                 .operands = 3,
                                 .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    return scatter::rule(call)
        .needs(call.value(Key::reduction) != tag::each && call.value(Key::reduction) != tag::batch_average,
               Problem::tag_value_out_of_range)
        .needs(call.dtype() != DType::boolean, Problem::needs_numbers_not_bools);
  }
  TINYGRAD_API static Lowering lower;
};

struct one_hot {
  static constexpr const char* name = "one_hot";
  static constexpr Syntax syntax{.required = {Key::classes}, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    return Outcome{DType::i32, call.shape() + call.values(Key::classes)}.needs(is_integer(call.dtype()),
                                                                               Problem::needs_integers);
  }
  TINYGRAD_API static Lowering lower;
};

}  // namespace calls

}  // namespace tinygrad::detail

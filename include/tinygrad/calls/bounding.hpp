// Operations that make an axis bounded or fixed, or ask for its length.
#pragma once

#include "tinygrad/calls/recipe.hpp"

namespace tinygrad::detail::calls {

struct first {
  static constexpr const char* name = "first";
  static constexpr Syntax syntax{
      .required = {Key::axis}, .least_operands = 2, .operands = 2, .rank = 1, .eager = true, .takes_upto = true};
  static constexpr Outcome rule(const Signature& call) {
    const i64 bound = bound_of(call.shape()[call.axis()]);
    return call.like()
        .shaped(call.shape().with(call.axis(), bound_mark + std::clamp<i64>(bound, 1, INT32_MAX)))
        .needs(is_integer(call.dtype(1)), Problem::needs_integers)
        .needs(call.rank(1) == 0, Problem::needs_one_element)
        .needs(bound > 0, Problem::axis_is_empty)
        .needs(bound <= INT32_MAX, Problem::positions_do_not_fit_in_int);
  }
  TINYGRAD_API static Lowering lower;
};

struct padded {
  static constexpr const char* name = "padded";
  static constexpr Syntax syntax{.operands = 2, .takes_upto = true};
  static constexpr Outcome rule(const Signature& call) {
    Outcome whole = call.like().needs(call.rank(1) == 0, Problem::needs_one_element);
    for (i64& each : whole.shape) each = bound_of(each);
    return whole;
  }
  TINYGRAD_API static Lowering lower;
};

/// Has a row of coordinates for each element that is not zero.
struct nonzero {
  static constexpr const char* name = "nonzero";
  static constexpr Syntax syntax{.eager = true, .takes_upto = true};

  /// With a first axis that has room for all the elements of a tensor of the shape `from`.
  static constexpr Outcome selection(DType type, const Ints& from, const Ints& rest) {
    i64 most = 1;
    for (const i64 each : from) most *= bound_of(each);
    return Outcome{type, Ints{bound_mark + std::clamp<i64>(most, 1, INT32_MAX)} + rest}
        .needs(most > 0, Problem::axis_is_empty)
        .needs(most <= INT32_MAX, Problem::positions_do_not_fit_in_int);
  }

  static constexpr Outcome rule(const Signature& call) { return selection(DType::i32, call.shape(), {call.rank()}); }
  TINYGRAD_API static Lowering lower;
};

struct masked_select {
  static constexpr const char* name = "masked_select";
  static constexpr Syntax syntax{.least_operands = 2, .operands = 2, .eager = true, .takes_upto = true};
  static constexpr Outcome rule(const Signature& call) {
    const Ints both = broadcast_shape(call.shape(), call.shape(1));
    return nonzero::selection(call.dtype(), both, {})
        .needs(broadcasts_to(call.shape(1), both), Problem::shapes_do_not_broadcast)
        .needs(call.dtype(1) == DType::boolean, Problem::mask_needs_bool);
  }
  TINYGRAD_API static Lowering lower;
};

struct extent {
  static constexpr const char* name = "extent";
  static constexpr Syntax syntax{.required = {Key::axis}, .rank = 1, .eager = true, .takes_upto = true};
  static constexpr Outcome rule(const Signature& call) {
    const bool fits = bound_of(call.shape()[call.axis()]) <= INT32_MAX;
    return Outcome{DType::i32}.needs(fits, Problem::positions_do_not_fit_in_int);
  }
  TINYGRAD_API static Lowering lower;
};

struct positions : extent {
  static constexpr const char* name = "positions";
  static constexpr Outcome rule(const Signature& call) {
    return extent::rule(call).shaped({call.shape()[call.axis()]});
  }
  TINYGRAD_API static Lowering lower;
};

}  // namespace tinygrad::detail::calls

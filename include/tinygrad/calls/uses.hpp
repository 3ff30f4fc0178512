// Uses of a tensor that give no new value, and so are only checked.
#pragma once

#include "tinygrad/calls/signature.hpp"

namespace tinygrad::detail::calls {

struct item {
  static constexpr const char* name = "item";
  static constexpr Syntax syntax{};
  static constexpr Outcome rule(const Signature& call) {
    return call.like().needs(call.shape().product() == 1, Problem::needs_one_element);
  }
};

struct backward : item {
  static constexpr const char* name = "backward";
  static constexpr Outcome rule(const Signature& call) {
    return item::rule(call).needs(is_float(call.dtype()), Problem::needs_floats);
  }
};

struct gradient : backward {
  static constexpr const char* name = "gradient";
};

struct dim {
  static constexpr const char* name = "dim";
  static constexpr Syntax syntax{.required = {Key::axis}, .takes_upto = true};
  static constexpr Outcome rule(const Signature& call) { return {DType::i64, {call.shape()[call.axis()]}}; }
};

struct assign {
  static constexpr const char* name = "assign";
  static constexpr Syntax syntax{.least_operands = 2, .operands = 2};
  static constexpr Outcome rule(const Signature& call) {
    return call.like()
        .needs(broadcasts_to(call.shape(1), call.shape()), Problem::shapes_do_not_broadcast)
        .needs(converts_to(call.dtype(1), call.dtype()), Problem::would_lose_values_without_cast);
  }
};

}  // namespace tinygrad::detail::calls

// Reading and writing at the positions that an integer tensor gives.
#pragma once

#include "tinygrad/graph/ops/gather.hpp"
#include "tinygrad/tensor/expression.hpp"

namespace tinygrad::detail {

/// Whether `part` has the rank of `whole`, and is no larger on any axis but `exempt`.
constexpr bool lies_within(const Ints& part, const Ints& whole, i64 exempt) {
  bool within = part.size() == whole.size();
  for (int i = 0; within && i < part.size(); ++i) within = i == exempt || part[i] <= whole[i];
  return within;
}

/// The second operand, counted from the front of the chosen axis.
inline Var checked_indices(const char* operation, const Call& call) {
  const i64 extent = call.shape()[call.axis()];
  check_indices(operation, call[1], -extent, extent);
  return ops::from_end(call[1], extent);
}

namespace op {

struct subscript {
  static constexpr Syntax syntax{.operands = 2, .rank = 1, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    return call.like()
        .shaped(call.shape(1) + call.shape().slice(1))
        .needs(is_integer(call.dtype(1)), Problem::needs_integers);
  }
  static Var lower(const Call& call) { return ops::rows(call[0], checked_indices("operator[]", call)); }
};

struct gather {
  static constexpr Syntax syntax{.required = {Key::axis}, .operands = 2, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    return call.like()
        .shaped(call.shape(1))
        .needs(is_integer(call.dtype(1)), Problem::needs_integers)
        .needs(lies_within(call.shape(1), call.shape(), call.axis()), Problem::shapes_differ);
  }
  static Var lower(const Call& call) { return ops::gather(call[0], call.axis(), checked_indices("gather", call)); }
};

struct scatter {
  static constexpr Syntax syntax{.required = {Key::axis}, .operands = 3, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    return gather::rule(call)
        .shaped(call.shape())
        .needs(call.rank(2) == 0 || lies_within(call.shape(1), call.shape(2), -1), Problem::shapes_differ)
        .needs(converts_to(call.dtype(2), call.dtype()), Problem::would_lose_values_without_cast);
  }
  static Var lower(const Call& call) {
    return ops::scatter(Op::where, call[0], call.axis(), checked_indices("scatter", call), updates(call));
  }

  /// The corner of the source that the indices cover.
  static Var updates(const Call& call) {
    Var source = stored_as("scatter", call[2], call.dtype());
    for (int i = 0; i < call.rank(2); ++i) source = ops::slice(source, i, 0, call.shape(1)[i]);
    return ops::expand(source, call.shape(1));
  }
};

struct scatter_add : scatter {
  static Var lower(const Call& call) {
    return ops::scatter(Op::add, call[0], call.axis(), checked_indices("scatter_add", call), updates(call));
  }
};

struct scatter_reduce : scatter {
  static constexpr Syntax syntax{
      .required = {Key::axis, Key::reduction}, .optional = {Key::exclude_self}, .operands = 3, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    return scatter::rule(call)
        .needs(call.value(Key::reduction) != tag::each, Problem::tag_value_out_of_range)
        .needs(call.dtype() != DType::boolean, Problem::needs_numbers_not_bools);
  }
  static Var lower(const Call& call) {
    constexpr Op combiners[] = {Op::where, Op::add, Op::add, Op::mul, Op::max, Op::min};  // by tag::Combination
    const Var indices = checked_indices("scatter_reduce", call);
    const auto combined = [&](const Var& base, const Var& source) {
      const auto scattered = call.has(Key::exclude_self) ? ops::scatter_excluding_base : ops::scatter;
      return scattered(combiners[call.value(Key::reduction)], base, call.axis(), indices, source);
    };
    Var total = combined(call.working(), ops::cast(updates(call), computed_as(call.dtype())));
    if (call.value(Key::reduction) != tag::average) return total;
    const Var count = combined(ops::full(call.shape(), 1, DType::i32), ops::full(call.shape(1), 1, DType::i32));
    return is_float(call.dtype()) ? total / count : ops::floor_div(total, count);
  }
};

struct one_hot {
  static constexpr Syntax syntax{.required = {Key::classes}, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    return Outcome{DType::i32, call.shape() + call.values(Key::classes)}.needs(is_integer(call.dtype()),
                                                                               Problem::needs_integers);
  }
  static Var lower(const Call& call) {
    check_indices("one_hot", call[0], 0, call.value(Key::classes));
    return ops::one_hot(call[0], call.value(Key::classes));
  }
};

}  // namespace op

namespace typed {

/// A negative index counts from the end. One still out of range reads 0 and writes nothing.
template <class Self>
class IndexingMembers {
 public:
  /// The rows that `indices` name.
  auto operator[](const Expr auto& indices) const { return build<op::subscript>(self(), indices); }
  auto gather(auto along, const Expr auto& indices) const { return build<op::gather>(self(), along, indices); }
  /// Of updates to one element, the last along the axis wins; as in PyTorch, all of them get its gradient.
  auto scatter(auto along, const Expr auto& indices, const TensorOrNumber auto& source) const {
    return build<op::scatter>(self(), along, indices, source);
  }
  auto scatter_add(auto along, const Expr auto& indices, const TensorOrNumber auto& source) const {
    return build<op::scatter_add>(self(), along, indices, source);
  }
  /// Takes a `reduction::` tag. With `exclude_self`, an element that is written to loses its own value.
  auto scatter_reduce(auto along, const Expr auto& indices, const TensorOrNumber auto& source, auto... options) const {
    return build<op::scatter_reduce>(self(), along, indices, source, options...);
  }
  /// A new last axis of `classes<N>`. A label outside them gives all zeros.
  auto one_hot(auto... options) const { return build<op::one_hot>(self(), options...); }

 private:
  const Self& self() const { return static_cast<const Self&>(*this); }
};

}  // namespace typed
}  // namespace tinygrad::detail

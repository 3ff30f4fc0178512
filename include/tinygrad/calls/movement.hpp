// Operations that rearrange, repeat or pad elements.
#pragma once

#include <algorithm>

#include "tinygrad/calls/recipe.hpp"
#include "tinygrad/graph/ops/conventions.hpp"

namespace tinygrad::detail::calls {

struct Reshaping {
  /// `outcome`, unless it splits a bounded axis or joins it to another.
  static constexpr Outcome keeping_bounds(const Signature& call, Outcome outcome) {
    for (int axis = 0; axis < call.rank(); ++axis) {
      if (call.is_bounded({axis}))
        outcome =
            outcome.needs(axis_after_reshape(call.shape(), axis, outcome.shape) >= 0, Problem::needs_fixed_extent);
    }
    return outcome;
  }
  TINYGRAD_API static Lowering lower;
};

struct reshape : Reshaping {
  static constexpr const char* name = "reshape";
  static constexpr Syntax syntax{.required = {Key::shape}};
  static constexpr Outcome rule(const Signature& call) {
    return keeping_bounds(call, with_elements({call.dtype(), call.values(Key::shape)}, call.shape().product()));
  }
};

struct flatten : Reshaping {
  static constexpr const char* name = "flatten";
  static constexpr Syntax syntax{.optional = {Key::axis}, .axes = 2};
  static constexpr Outcome rule(const Signature& call) {
    const Ints ends = call.axes({0}) + Ints{call.rank() - 1};
    const Ints& from = call.shape();
    const Ints joined =
        from.slice(0, ends[0]) + Ints{from.slice(ends[0], ends[1] + 1).product()} + from.slice(ends[1] + 1);
    return call.like().shaped(joined).needs(ends[0] <= ends[1] || call.rank() == 0, Problem::tag_value_out_of_range);
  }
};

struct unflatten : Reshaping {
  static constexpr const char* name = "unflatten";
  static constexpr Syntax syntax{.required = {Key::axis, Key::shape}};
  static constexpr Outcome rule(const Signature& call) {
    const Outcome part = with_elements({call.dtype(), call.values(Key::shape)}, call.shape()[call.axis()]);
    return part.shaped(call.shape().slice(0, call.axis()) + part.shape + call.shape().slice(call.axis() + 1));
  }
};

struct squeeze : Reshaping {
  static constexpr const char* name = "squeeze";
  static constexpr Syntax syntax{.optional = {Key::axis}, .axes = Syntax::any};
  static constexpr Outcome rule(const Signature& call) {
    Ints dropped;
    for (const i64 each : call.axes()) {
      if (call.shape()[each] == 1) dropped.push_back(each);
    }
    return call.like().shaped(reduced_shape(call.shape(), dropped, false));
  }
};

struct unsqueeze : Reshaping {
  static constexpr const char* name = "unsqueeze";
  static constexpr Syntax syntax{.required = {Key::axis}, .new_axes = 1};
  static constexpr Outcome rule(const Signature& call) {
    return call.like().shaped(call.shape().inserting(call.axis(0, 1), 1));
  }
};

struct expand {
  static constexpr const char* name = "expand";
  static constexpr Syntax syntax{.required = {Key::shape}};
  static constexpr Outcome rule(const Signature& call) {
    Ints wanted = call.values(Key::shape);
    for (int back = 1; back <= std::min(wanted.size(), call.rank()); ++back) {
      if (wanted[wanted.size() - back] == -1) wanted[wanted.size() - back] = call.shape()[call.rank() - back];
    }
    // A new bounded axis would have no length.
    const unsigned kept = call.operand(0).bounded << std::max(wanted.size() - call.rank(), 0);
    return call.like()
        .shaped(wanted)
        .needs(broadcasts_to(call.shape(), wanted), Problem::shapes_do_not_broadcast)
        .needs((call.find(Key::shape).bounded & ~kept) == 0, Problem::needs_fixed_extent);
  }
  TINYGRAD_API static Lowering lower;
};

struct repeat {
  static constexpr const char* name = "repeat";
  static constexpr Syntax syntax{.required = {Key::shape}};
  static constexpr Outcome rule(const Signature& call) {
    const Ints times = call.values(Key::shape);
    Ints extents = with_rank(call.shape(), times.size());
    for (int i = 0; i < times.size(); ++i) extents[i] *= times[i];
    return call.like()
        .shaped(extents)
        .needs(times.size() >= call.rank(), Problem::wrong_number_of_values_in_tag)
        .needs(call.find(Key::shape).bounded == 0, Problem::needs_fixed_extent);
  }
  TINYGRAD_API static Lowering lower;
};

struct repeat_interleave {
  static constexpr const char* name = "repeat_interleave";
  static constexpr Syntax syntax{.required = {Key::repeats}, .optional = {Key::axis}};
  static constexpr Outcome rule(const Signature& call) {
    const Ints from = call.has(Key::axis) ? call.shape() : Ints{call.shape().product()};
    return call.like().shaped(from.with(call.axis(), from[call.axis()] * call.value(Key::repeats)));
  }
  TINYGRAD_API static Lowering lower;
};

struct permute {
  static constexpr const char* name = "permute";
  static constexpr Syntax syntax{.required = {Key::axis}, .axes = Syntax::any};
  static constexpr Outcome rule(const Signature& call) {
    const Outcome permuted = call.like().shaped(call.shape().picking(call.axes()));
    return call.axes().size() == call.rank() ? permuted
                                             : call.like().needs(false, Problem::wrong_number_of_values_in_tag);
  }
  TINYGRAD_API static Lowering lower;
};

struct transpose {
  static constexpr const char* name = "transpose";
  static constexpr Syntax syntax{.optional = {Key::axis}, .rank = 2, .axes = 2};
  static constexpr Outcome rule(const Signature& call) {
    const Ints pair = call.axes({-2, -1});
    const Ints swapped = call.shape().with(pair[0], call.shape()[pair[1]]).with(pair[1], call.shape()[pair[0]]);
    return call.like().shaped(swapped).needs(pair.size() == 2, Problem::wrong_number_of_values_in_tag);
  }
  TINYGRAD_API static Lowering lower;
};

struct flip {
  static constexpr const char* name = "flip";
  static constexpr Syntax syntax{.optional = {Key::axis}, .axes = Syntax::any};
  static constexpr ShapeRule rule = unchanged;
  TINYGRAD_API static Lowering lower;
};

struct roll {
  static constexpr const char* name = "roll";
  static constexpr Syntax syntax{.optional = {Key::axis}, .least_operands = 2, .operands = 2};
  static constexpr Outcome rule(const Signature& call) {
    const bool flattens = !call.has(Key::axis) && call.rank() > 1;
    return with_fixed(call.like(), call, flattens ? call.axes() : Ints{})
        .needs(is_integer(call.dtype(1)), Problem::needs_integers)
        .needs(call.rank(1) == 0, Problem::needs_one_element);
  }
  TINYGRAD_API static Lowering lower;
};

struct tril {
  static constexpr const char* name = "tril";
  static constexpr Syntax syntax{.optional = {Key::diagonal}, .rank = 2};
  static constexpr ShapeRule rule = unchanged;
  TINYGRAD_API static Lowering lower;
};

struct triu : tril {
  static constexpr const char* name = "triu";
  TINYGRAD_API static Lowering lower;
};

struct diagonal {
  static constexpr const char* name = "diagonal";
  static constexpr Syntax syntax{.optional = {Key::diagonal, Key::axis}, .rank = 2, .axes = 2};
  static constexpr Outcome rule(const Signature& call) {
    const Ints pair = call.axes({0, 1});
    const i64 extent = ops::diagonal_length(call.shape()[pair[0]], call.shape()[pair[1]], call.value(Key::diagonal));
    return with_fixed(call.like(), call, pair)
        .shaped(reduced_shape(call.shape(), pair, false) + Ints{extent})
        .needs(pair.size() == 2, Problem::wrong_number_of_values_in_tag);
  }
  TINYGRAD_API static Lowering lower;
};

struct diag {
  static constexpr const char* name = "diag";
  static constexpr Syntax syntax{.optional = {Key::diagonal}, .rank = 1};
  static constexpr Outcome rule(const Signature& call) {
    if (call.rank() > 1) return diagonal::rule(call).needs(call.rank() == 2, Problem::wrong_number_of_axes);
    const i64 side = call.shape()[0] + std::max(call.value(Key::diagonal), -call.value(Key::diagonal));
    return with_fixed(call.like().shaped({side, side}), call, {0});
  }
  TINYGRAD_API static Lowering lower;
};

struct unfold {
  static constexpr const char* name = "unfold";
  static constexpr Syntax syntax{.required = {Key::axis, Key::length}, .optional = {Key::stride}};
  static constexpr Outcome rule(const Signature& call) {
    const i64 size = call.value(Key::length);
    const i64 step = call.value(Key::stride, 1);
    const i64 room = call.shape()[call.axis()] - size;
    return with_fixed(call.like(), call, {call.axis()})
        .shaped(call.shape().with(call.axis(), room / std::max<i64>(step, 1) + 1) + Ints{size})
        .needs(call.values(Key::stride, {1}).size() == 1, Problem::wrong_number_of_values_in_tag)
        .needs(size > 0 && step > 0, Problem::tag_value_out_of_range)
        .needs(room >= 0, Problem::window_does_not_fit);
  }
  TINYGRAD_API static Lowering lower;
};

struct pad {
  static constexpr const char* name = "pad";
  static constexpr Syntax syntax{.required = {Key::padding}, .optional = {Key::border}, .operands = 2};
  static constexpr Outcome rule(const Signature& call) {
    const Ints pairs = call.values(Key::padding);
    Outcome padded =
        call.like()
            .needs(pairs.size() % 2 == 0 && pairs.size() <= 2 * call.rank(), Problem::wrong_number_of_values_in_tag)
            .needs(call.operands() == 1 || !call.has(Key::border), Problem::unexpected_argument)
            .needs(call.rank(1) == 0, Problem::needs_one_element);
    for (int i = 0; i < pairs.size() && i < 2 * call.rank(); ++i) {
      const int along = call.rank() - 1 - i / 2;
      padded.shape[along] += pairs[i];
      if (pairs[i] != 0) padded = with_fixed(padded, call, {along});
      const i64 opposite = pairs[i % 2 == 0 ? i + 1 : i - 1];
      padded = padded.needs(pairs[i] <= widest(call, call.shape()[along], opposite), Problem::window_does_not_fit);
    }
    return padded;
  }
  TINYGRAD_API static Lowering lower;

 private:
  /// The most that one end of an axis can take, given the width at its other end.
  static constexpr i64 widest(const Signature& call, i64 extent, i64 opposite) {
    if (!call.has(Key::border) || (call.value(Key::border) == tag::repeated && extent > 0))
      return highest_of(DType::i64).bits;
    return call.value(Key::border) == tag::mirrored ? std::max<i64>(extent - 1, 0)
                                                    : extent + std::min<i64>(opposite, 0);
  }
};

struct contiguous {
  static constexpr const char* name = "contiguous";
  static constexpr Syntax syntax{.optional = {Key::channels_last}};
  static constexpr Outcome rule(const Signature& call) {
    return call.like().needs(!call.has(Key::channels_last) || call.rank() >= 2, Problem::wrong_number_of_axes);
  }
  TINYGRAD_API static Lowering lower;
};

struct contiguous_backward {
  static constexpr const char* name = "contiguous_backward";
  static constexpr Syntax syntax{};
  static constexpr ShapeRule rule = unchanged;
  TINYGRAD_API static Lowering lower;
};

}  // namespace tinygrad::detail::calls

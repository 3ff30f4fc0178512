// Operations that rearrange, repeat or pad elements.
#pragma once

#include <algorithm>

#include "tinygrad/graph/ops/gather.hpp"
#include "tinygrad/tensor/expression.hpp"

namespace tinygrad::detail {

namespace op {

struct Reshaping {
  static Var lower(const Call& call) { return ops::reshape(call[0], call.result.shape); }
};

struct reshape : Reshaping {
  static constexpr Syntax syntax{.required = {Key::shape}};
  static constexpr Outcome rule(const Signature& call) {
    return with_elements({call.dtype(), call.values(Key::shape)}, call.shape().product());
  }
};

struct flatten : Reshaping {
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
  static constexpr Syntax syntax{.required = {Key::axis, Key::shape}};
  static constexpr Outcome rule(const Signature& call) {
    const Outcome part = with_elements({call.dtype(), call.values(Key::shape)}, call.shape()[call.axis()]);
    return part.shaped(call.shape().slice(0, call.axis()) + part.shape + call.shape().slice(call.axis() + 1));
  }
};

struct squeeze : Reshaping {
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
  static constexpr Syntax syntax{.required = {Key::axis}, .new_axes = 1};
  static constexpr Outcome rule(const Signature& call) {
    return call.like().shaped(call.shape().inserting(call.axis(0, 1), 1));
  }
};

struct expand {
  static constexpr Syntax syntax{.required = {Key::shape}};
  static constexpr Outcome rule(const Signature& call) {
    Ints wanted = call.values(Key::shape);
    for (int back = 1; back <= std::min(wanted.size(), call.rank()); ++back) {
      if (wanted[wanted.size() - back] == -1) wanted[wanted.size() - back] = call.shape()[call.rank() - back];
    }
    return call.like().shaped(wanted).needs(broadcasts_to(call.shape(), wanted), Problem::shapes_do_not_broadcast);
  }
  static Var lower(const Call& call) { return ops::expand(call[0], call.result.shape); }
};

struct repeat {
  static constexpr Syntax syntax{.required = {Key::shape}};
  static constexpr Outcome rule(const Signature& call) {
    const Ints times = call.values(Key::shape);
    Ints extents = with_rank(call.shape(), times.size());
    for (int i = 0; i < times.size(); ++i) extents[i] *= times[i];
    return call.like().shaped(extents).needs(times.size() >= call.rank(), Problem::wrong_number_of_values_in_tag);
  }
  static Var lower(const Call& call) {
    const Ints times = call.values(Key::shape);
    Var x = ops::reshape(call[0], with_rank(call.shape(), times.size()));
    for (int i = 0; i < times.size(); ++i) x = ops::repeat(x, i, times[i], false);
    return x;
  }
};

struct repeat_interleave {
  static constexpr Syntax syntax{.required = {Key::repeats}, .optional = {Key::axis}};
  static constexpr Outcome rule(const Signature& call) {
    const Ints from = call.has(Key::axis) ? call.shape() : Ints{call.shape().product()};
    return call.like().shaped(from.with(call.axis(), from[call.axis()] * call.value(Key::repeats)));
  }
  static Var lower(const Call& call) {
    return ops::repeat(call.has(Key::axis) ? call[0] : ops::flatten(call[0]), call.axis(), call.value(Key::repeats),
                       true);
  }
};

struct permute {
  static constexpr Syntax syntax{.required = {Key::axis}, .axes = Syntax::any};
  static constexpr Outcome rule(const Signature& call) {
    const Outcome permuted = call.like().shaped(call.shape().picking(call.axes()));
    return call.axes().size() == call.rank() ? permuted
                                             : call.like().needs(false, Problem::wrong_number_of_values_in_tag);
  }
  static Var lower(const Call& call) { return ops::permute(call[0], call.axes()); }
};

struct transpose {
  static constexpr Syntax syntax{.optional = {Key::axis}, .rank = 2, .axes = 2};
  static constexpr Outcome rule(const Signature& call) {
    const Ints pair = call.axes({-2, -1});
    const Ints swapped = call.shape().with(pair[0], call.shape()[pair[1]]).with(pair[1], call.shape()[pair[0]]);
    return call.like().shaped(swapped).needs(pair.size() == 2, Problem::wrong_number_of_values_in_tag);
  }
  static Var lower(const Call& call) { return ops::transpose(call[0], call.axes({-2, -1})[0], call.axes({-2, -1})[1]); }
};

struct flip {
  static constexpr Syntax syntax{.optional = {Key::axis}, .axes = Syntax::any};
  static constexpr ShapeRule rule = unchanged;
  static Var lower(const Call& call) { return ops::flip(call[0], call.axes()); }
};

struct roll {
  static constexpr Syntax syntax{.optional = {Key::axis}, .operands = 2};
  static constexpr Outcome rule(const Signature& call) {
    return call.like()
        .needs(is_integer(call.dtype(1)), Problem::needs_integers)
        .needs(call.rank(1) == 0, Problem::needs_one_element);
  }
  static Var lower(const Call& call) {
    return ops::reshape(ops::roll(call.has(Key::axis) ? call[0] : ops::flatten(call[0]), call.axis(), call[1]),
                        call.shape());
  }
};

struct tril {
  static constexpr Syntax syntax{.optional = {Key::diagonal}, .rank = 2};
  static constexpr ShapeRule rule = unchanged;
  static Var lower(const Call& call) { return ops::triangle(call[0], call.value(Key::diagonal), true); }
};

struct triu : tril {
  static Var lower(const Call& call) { return ops::triangle(call[0], call.value(Key::diagonal), false); }
};

struct diagonal {
  static constexpr Syntax syntax{.optional = {Key::diagonal, Key::axis}, .rank = 2, .axes = 2};
  static constexpr Outcome rule(const Signature& call) {
    const Ints pair = call.axes({0, 1});
    const i64 extent = ops::diagonal_length(call.shape()[pair[0]], call.shape()[pair[1]], call.value(Key::diagonal));
    return call.like()
        .shaped(reduced_shape(call.shape(), pair, false) + Ints{extent})
        .needs(pair.size() == 2, Problem::wrong_number_of_values_in_tag);
  }
  static Var lower(const Call& call) {
    return ops::diagonal(call[0], call.axes({0, 1})[0], call.axes({0, 1})[1], call.value(Key::diagonal));
  }
};

struct diag {
  static constexpr Syntax syntax{.optional = {Key::diagonal}, .rank = 1};
  static constexpr Outcome rule(const Signature& call) {
    if (call.rank() > 1) return diagonal::rule(call).needs(call.rank() == 2, Problem::wrong_number_of_axes);
    const i64 side = call.shape()[0] + std::max(call.value(Key::diagonal), -call.value(Key::diagonal));
    return call.like().shaped({side, side});
  }
  static Var lower(const Call& call) {
    return call.rank() > 1 ? diagonal::lower(call) : ops::diagonal_matrix(call[0], call.value(Key::diagonal));
  }
};

struct unfold {
  static constexpr Syntax syntax{.required = {Key::axis, Key::length}, .optional = {Key::stride}};
  static constexpr Outcome rule(const Signature& call) {
    const i64 size = call.value(Key::length);
    const i64 step = call.value(Key::stride, 1);
    const i64 room = call.shape()[call.axis()] - size;
    return call.like()
        .shaped(call.shape().with(call.axis(), room / std::max<i64>(step, 1) + 1) + Ints{size})
        .needs(call.values(Key::stride, {1}).size() == 1, Problem::wrong_number_of_values_in_tag)
        .needs(size > 0 && step > 0, Problem::tag_value_out_of_range)
        .needs(room >= 0, Problem::window_does_not_fit);
  }
  static Var lower(const Call& call) {
    return ops::unfold(call[0], call.axis(), call.value(Key::length), call.value(Key::stride, 1));
  }
};

struct pad {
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
      const i64 opposite = pairs[i % 2 == 0 ? i + 1 : i - 1];
      padded = padded.needs(pairs[i] <= widest(call, call.shape()[along], opposite), Problem::window_does_not_fit);
    }
    return padded;
  }
  static Var lower(const Call& call) {
    constexpr ops::Border borders[] = {ops::Border::reflect, ops::Border::replicate, ops::Border::circular};
    const Ints pairs = call.values(Key::padding);
    if (call.has(Key::border)) return ops::pad_from_inside(call[0], pairs, borders[call.value(Key::border)]);
    return ops::pad(call[0], pairs, call[1] ? stored_as("pad", call[1], call.dtype()) : Var());
  }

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
  static constexpr Syntax syntax{.optional = {Key::channels_last}};
  static constexpr Outcome rule(const Signature& call) {
    return call.like().needs(!call.has(Key::channels_last) || call.rank() >= 2, Problem::wrong_number_of_axes);
  }
  static Var lower(const Call& call) {
    return ops::contiguous(call[0], call.has(Key::channels_last) ? channels_last_order(call.rank()) : Ints{});
  }
};

struct contiguous_backward {
  static constexpr Syntax syntax{};
  static constexpr ShapeRule rule = unchanged;
  static Var lower(const Call& call) { return ops::contiguous_backward(call[0]); }
};

}  // namespace op

namespace typed {

template <class Self>
class MovementMembers {
 public:
  /// `shape<...>`, in which one extent may be -1.
  auto reshape(auto... options) const { return build<op::reshape>(self(), options...); }
  /// Joins all axes, those from `axis<First>` on, or those of `axis<First, Last>`.
  auto flatten(auto... options) const { return build<op::flatten>(self(), options...); }
  /// Splits `axis<N>` into `shape<...>`.
  auto unflatten(auto... options) const { return build<op::unflatten>(self(), options...); }
  /// Drops those of `axis<...>` (default: all) that have extent 1.
  auto squeeze(auto... options) const { return build<op::squeeze>(self(), options...); }
  auto unsqueeze(auto... options) const { return build<op::unsqueeze>(self(), options...); }
  /// To `shape<...>`, in which -1 keeps an extent.
  auto expand(auto... options) const { return build<op::expand>(self(), options...); }
  /// `shape<...>` says how often to repeat each axis.
  auto repeat(auto... options) const { return build<op::repeat>(self(), options...); }
  /// Repeats each element `repeats<N>` times along `axis<N>`, or else along the flattened tensor.
  auto repeat_interleave(auto... options) const { return build<op::repeat_interleave>(self(), options...); }
  auto permute(auto... options) const { return build<op::permute>(self(), options...); }
  /// Swaps `axis<A, B>`, by default the last two.
  auto transpose(auto... options) const { return build<op::transpose>(self(), options...); }
  auto flip(auto... options) const { return build<op::flip>(self(), options...); }
  /// Along `axis<N>`, or else along the flattened tensor.
  auto roll(const TensorOrNumber auto& shift, auto... options) const {
    return build<op::roll>(self(), shift, options...);
  }
  auto tril(auto... options) const { return build<op::tril>(self(), options...); }
  auto triu(auto... options) const { return build<op::triu>(self(), options...); }
  /// Number `diagonal<N>` (default: 0) of `axis<A, B>` (default: the first two), as a new last axis.
  auto diagonal(auto... options) const { return build<op::diagonal>(self(), options...); }
  /// The matrix with this vector on its `diagonal<N>`, or that diagonal of this matrix.
  auto diag(auto... options) const { return build<op::diag>(self(), options...); }
  /// Windows of `length<N>` along `axis<N>`, `stride<N>` apart (default: 1), as a new last axis.
  auto unfold(auto... options) const { return build<op::unfold>(self(), options...); }
  /// `padding<left, right, top, bottom, ...>`, and a value (default: 0) or `reflect`, `replicate` or `circular`.
  auto pad(const auto&... options) const { return build<op::pad>(self(), options...); }
  /// Stores the value rather than fusing it into its readers; with `channels_last`, in that order.
  auto contiguous(auto... options) const { return build<op::contiguous>(self(), options...); }
  auto contiguous_backward() const { return build<op::contiguous_backward>(self()); }

 private:
  const Self& self() const { return static_cast<const Self&>(*this); }
};

}  // namespace typed
}  // namespace tinygrad::detail

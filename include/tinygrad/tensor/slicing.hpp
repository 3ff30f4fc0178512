// Parts of a tensor along its axes: at positions known at compile time, or of a static length at a run-time position.
#pragma once

#include <algorithm>
#include <tuple>
#include <utility>

#include "tinygrad/graph/ops/gather.hpp"
#include "tinygrad/tensor/expression.hpp"

namespace tinygrad::detail {

/// The positions that one tag of `slice` selects.
struct Selection {
  i64 start = 0;
  i64 count = 0;
  i64 step = 1;
  Problem problem = Problem::none;
};

/// `written` holds the tag's kind and then its values, which mean what they do in Python.
constexpr Selection select_positions(const Ints& written, i64 extent) {
  const auto counted = [&](int i) { return written[i] < 0 ? written[i] + extent : written[i]; };
  if (written[0] == tag::whole_axis) return {0, extent};
  if (written[0] == tag::one_position) {
    return {counted(1), 1, 1, counted(1) >= 0 && counted(1) < extent ? Problem::none : Problem::slice_does_not_fit};
  }
  const i64 step = written.size() > 3 ? written[3] : 1;
  if (written.size() < 2 || written.size() > 4) return {0, extent, 1, Problem::wrong_number_of_values_in_tag};
  if (step == 0) return {0, extent, 1, Problem::tag_value_out_of_range};
  const auto bound = [&](int i) {
    return step > 0 ? std::clamp<i64>(counted(i), 0, extent) : std::clamp<i64>(counted(i), -1, extent - 1);
  };
  const i64 stop = written.size() > 2 ? bound(2) : extent;
  return {bound(1), std::max<i64>(ceil_div(stop - bound(1), step), 0), step};
}

/// An integer start must fit; a tensor is treated like an index.
inline Var checked_start(const char* operation, const Var& start, i64 count, i64 extent) {
  if (!start.weak) {
    check_indices(operation, ops::from_end(start, extent), 0, extent - count + 1);
    return start;
  }
  const Number written = ops::number_of(start);
  const i64 first = written.bits < 0 ? written.bits + extent : written.bits;
  if (!written.fits(DType::i64) || first < 0 || first > extent - count) {
    fail(operation, count, " elements from position ", written.bits, " do not fit in an axis of extent ", extent);
  }
  return ops::number(first);
}

namespace op {

struct slice {
  static constexpr Syntax syntax{.optional = {Key::slice}};
  static constexpr Outcome rule(const Signature& call) {
    if (call.count(Key::slice) > call.rank()) return call.like().needs(false, Problem::wrong_number_of_axes);
    Outcome part{call.dtype()};
    int along = 0;
    for (const Argument& argument : call.arguments) {
      if (argument.key != Key::slice) continue;
      const Selection selection = select_positions(argument.values, call.shape()[along++]);
      if (argument.values[0] != tag::one_position) part.shape.push_back(selection.count);
      part = part.needs(selection.problem == Problem::none, selection.problem);
    }
    return part.shaped(part.shape + call.shape().slice(along));
  }
  static Var lower(const Call& call) {
    Var x = call[0];
    int along = 0;
    for (const Argument& argument : call.arguments) {
      if (argument.key != Key::slice) continue;
      const Selection selection = select_positions(argument.values, call.shape()[along]);
      x = ops::slice(x, along++, selection.start, selection.count, selection.step);
    }
    return ops::reshape(x, call.result.shape);
  }
};

struct narrow {
  static constexpr Syntax syntax{.required = {Key::axis, Key::length}, .operands = 2, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    return call.like()
        .shaped(call.shape().with(call.axis(), call.value(Key::length)))
        .needs(is_integer(call.dtype(1)), Problem::needs_integers)
        .needs(call.rank(1) == 0, Problem::needs_one_element)
        .needs(call.value(Key::length) <= call.shape()[call.axis()], Problem::slice_does_not_fit);
  }
  static Var lower(const Call& call) {
    const i64 count = call.value(Key::length);
    return ops::narrow(call[0], call.axis(), checked_start("narrow", call[1], count, call.shape()[call.axis()]), count);
  }
};

struct with_slice {
  static constexpr Syntax syntax{.required = {Key::axis}, .operands = 3, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    const i64 count = call.shape(2)[call.axis()];
    return call.like()
        .needs(is_integer(call.dtype(1)), Problem::needs_integers)
        .needs(call.rank(1) == 0, Problem::needs_one_element)
        .needs(call.shape(2) == call.shape().with(call.axis(), count), Problem::shapes_differ)
        .needs(count <= call.shape()[call.axis()], Problem::slice_does_not_fit)
        .needs(converts_to(call.dtype(2), call.dtype()), Problem::would_lose_values_without_cast);
  }
  static Var lower(const Call& call) {
    const i64 along = call.axis();
    return ops::with_slice(call[0], along,
                           checked_start("with_slice", call[1], call.shape(2)[along], call.shape()[along]), call[2]);
  }
};

// These are only checked; `piece` makes each of their results.

struct split {
  static constexpr Syntax syntax{.required = {Key::sizes}, .optional = {Key::axis}, .rank = 1};
  static constexpr i64 pieces(const Signature& call) { return call.values(Key::sizes).size(); }
  static constexpr i64 start(const Signature& call, i64 piece) {
    i64 total = 0;
    for (const i64 size : call.values(Key::sizes).slice(0, piece)) total += size;
    return total;
  }
  static constexpr Outcome rule(const Signature& call) {
    Outcome whole = call.like();
    for (const i64 size : call.values(Key::sizes)) whole = whole.needs(size >= 0, Problem::tag_value_out_of_range);
    return whole.needs(start(call, pieces(call)) == call.shape()[call.axis()], Problem::element_counts_differ);
  }
};

/// As in PyTorch the pieces are equal but for the last, so there may be fewer than asked for.
struct chunk {
  static constexpr Syntax syntax{.required = {Key::parts}, .optional = {Key::axis}, .rank = 1};
  static constexpr i64 start(const Signature& call, i64 piece) {
    return piece * ceil_div(call.shape()[call.axis()], std::max<i64>(call.value(Key::parts), 1));
  }
  static constexpr i64 pieces(const Signature& call) {
    return start(call, 1) == 0 ? std::max<i64>(call.value(Key::parts), 1)
                               : ceil_div(call.shape()[call.axis()], start(call, 1));
  }
  static constexpr Outcome rule(const Signature& call) {
    return call.like().needs(call.value(Key::parts) > 0, Problem::tag_value_out_of_range);
  }
};

template <i64 Axis, i64 Start, i64 Stop>
struct piece {
  static constexpr Syntax syntax{};
  static constexpr Outcome rule(const Signature& call) {
    return call.like().shaped(call.shape().with(Axis, std::max<i64>(std::min(Stop, call.shape()[Axis]) - Start, 0)));
  }
  static Var lower(const Call& call) { return ops::slice(call[0], Axis, Start, call.result.shape[Axis]); }
};

}  // namespace op

template <class Cutting, Expr E, class... Options>
auto pieces_of(const E& x, const Options&... /*options*/) {
  static constexpr Signature call(decltype(check<Cutting, E, Options...>())::arguments);
  const auto whole = recorded(x);
  return [&]<i64... Pieces>(std::integer_sequence<i64, Pieces...>) {
    return std::tuple{
        build<op::piece<call.axis(), Cutting::start(call, Pieces), Cutting::start(call, Pieces + 1)>>(whole)...};
  }
  (std::make_integer_sequence<i64, Cutting::pieces(call)>{});
}

namespace typed {

template <class Self>
class SlicingMembers {
 public:
  /// One of `all`, `range<Start, Stop, Step>` and `at<Position>` for each leading axis.
  auto slice(auto... selections) const { return build<op::slice>(self(), selections...); }
  /// `narrow(axis<N>, start, length<N>)`, where `start` is an integer or a scalar integer tensor.
  auto narrow(auto along, const TensorOrNumber auto& start, auto count) const {
    return build<op::narrow>(self(), along, start, count);
  }
  /// This tensor with `update` written from `start` on along `axis<N>`.
  auto with_slice(auto along, const TensorOrNumber auto& start, const Expr auto& update) const {
    return build<op::with_slice>(self(), along, start, update);
  }
  /// A tuple of `parts<N>` pieces along `axis<N>`, by default the first.
  auto chunk(auto... options) const { return pieces_of<op::chunk>(self(), options...); }
  /// A tuple of pieces with `sizes<...>` along `axis<N>`, by default the first.
  auto split(auto... options) const { return pieces_of<op::split>(self(), options...); }

 private:
  const Self& self() const { return static_cast<const Self&>(*this); }
};

}  // namespace typed
}  // namespace tinygrad::detail

// Parts of a tensor along its axes: at positions known at compile time, or of a static length at a run-time position.
#pragma once

#include <algorithm>

#include "tinygrad/calls/recipe.hpp"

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

namespace calls {

struct slice {
  static constexpr const char* name = "slice";
  static constexpr Syntax syntax{.optional = {Key::slice}};
  static constexpr Outcome rule(const Signature& call) {
    if (call.count(Key::slice) > call.rank()) return call.like().needs(false, Problem::wrong_number_of_axes);
    Outcome part{call.dtype()};
    int along = 0;
    for (const Argument& argument : call) {
      if (argument.key != Key::slice) continue;
      const Selection selection = select_positions(argument.values, call.shape()[along++]);
      if (argument.values[0] == tag::some_positions) part = with_fixed(part, call, {along - 1});
      if (argument.values[0] != tag::one_position) part.shape.push_back(selection.count);
      part = part.needs(selection.problem == Problem::none, selection.problem);
    }
    return part.shaped(part.shape + call.shape().slice(along));
  }
  TINYGRAD_API static Lowering lower;
};

struct narrow {
  static constexpr const char* name = "narrow";
  static constexpr Syntax syntax{
      .required = {Key::axis, Key::length}, .least_operands = 2, .operands = 2, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    return call.like()
        .shaped(call.shape().with(call.axis(), call.value(Key::length)))
        .needs(is_integer(call.dtype(1)), Problem::needs_integers)
        .needs(call.rank(1) == 0, Problem::needs_one_element)
        .needs(call.fits(call.value(Key::length), call.shape()[call.axis()]), Problem::slice_does_not_fit);
  }
  TINYGRAD_API static Lowering lower;
};

struct with_slice {
  static constexpr const char* name = "with_slice";
  static constexpr Syntax syntax{.required = {Key::axis}, .least_operands = 3, .operands = 3, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    const i64 count = call.shape(2)[call.axis()];
    return call.like()
        .needs(is_integer(call.dtype(1)), Problem::needs_integers)
        .needs(call.rank(1) == 0, Problem::needs_one_element)
        .needs(call.shape(2) == call.shape().with(call.axis(), count), Problem::shapes_differ)
        .needs(call.fits(count, call.shape()[call.axis()]), Problem::slice_does_not_fit)
        .needs(converts_to(call.dtype(2), call.dtype()), Problem::would_lose_values_without_cast);
  }
  TINYGRAD_API static Lowering lower;
};

// These are only checked; `piece` makes each of their results.

struct split {
  static constexpr const char* name = "split";
  static constexpr Syntax syntax{.required = {Key::sizes}, .optional = {Key::axis}, .rank = 1};
  static constexpr i64 pieces(const Signature& call) { return call.values(Key::sizes).size(); }
  static constexpr i64 start(const Signature& call, i64 piece) {
    i64 total = 0;
    for (const i64 size : call.values(Key::sizes).slice(0, piece)) total += size;
    return total;
  }
  static constexpr Outcome rule(const Signature& call) {
    Outcome whole = with_fixed(call.like(), call, {call.axis()});
    for (const i64 size : call.values(Key::sizes)) whole = whole.needs(size >= 0, Problem::tag_value_out_of_range);
    return whole.needs(start(call, pieces(call)) == call.shape()[call.axis()], Problem::element_counts_differ);
  }
};

/// As in PyTorch the pieces are equal but for the last, so there may be fewer than asked for.
struct chunk {
  static constexpr const char* name = "chunk";
  static constexpr Syntax syntax{.required = {Key::parts}, .optional = {Key::axis}, .rank = 1};
  static constexpr i64 start(const Signature& call, i64 piece) {
    return piece * ceil_div(bound_of(call.shape()[call.axis()]), std::max<i64>(call.value(Key::parts), 1));
  }
  static constexpr i64 pieces(const Signature& call) {
    return start(call, 1) == 0 ? std::max<i64>(call.value(Key::parts), 1)
                               : ceil_div(bound_of(call.shape()[call.axis()]), start(call, 1));
  }
  static constexpr Outcome rule(const Signature& call) {
    return with_fixed(call.like(), call, {call.axis()})
        .needs(call.value(Key::parts) > 0, Problem::tag_value_out_of_range);
  }
};

/// The positions `range<Start, Stop>` along `axis<N>`.
struct piece {
  static constexpr const char* name = "piece";
  static constexpr Syntax syntax{.required = {Key::axis, Key::slice}};
  static constexpr Selection selection(const Signature& call) {
    return select_positions(call.values(Key::slice), call.shape()[call.axis()]);
  }
  static constexpr Outcome rule(const Signature& call) {
    const Selection chosen = selection(call);
    return {call.dtype(), call.shape().with(call.axis(), chosen.count), chosen.problem};
  }
  TINYGRAD_API static Lowering lower;
};

}  // namespace calls

}  // namespace tinygrad::detail

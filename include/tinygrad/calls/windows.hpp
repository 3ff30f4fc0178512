// Operations on images: convolution, pooling, resizing and sampling.
#pragma once

#include <algorithm>

#include "tinygrad/calls/recipe.hpp"
#include "tinygrad/graph/ops/conventions.hpp"

namespace tinygrad::detail {

/// Reads a call's `stride`, `dilation` and `padding` for a window with `taps`. What is wrong goes into `outcome`.
constexpr ops::Sliding sliding_of(const Signature& call, const Ints& taps, const Ints& default_steps,
                                  Outcome& outcome) {
  const int rank = taps.size();
  const auto per_axis = [&](const Ints& written, i64 least) {
    outcome = outcome.needs(written.size() == 1 || written.size() == rank, Problem::wrong_number_of_values_in_tag);
    Ints list = written.size() == rank ? written : Ints::filled(rank, written[0]);
    for (i64& each : list) {
      outcome = outcome.needs(each >= least, Problem::tag_value_out_of_range);
      each = std::max(each, least);
    }
    return list;
  };
  ops::Sliding sliding{per_axis(taps, 1),
                       per_axis(call.values(Key::stride, default_steps), 1),
                       per_axis(call.values(Key::dilation, {1}), 1),
                       {},
                       {}};
  const Ints widths = call.values(Key::padding, {0});
  for (int i = 2 * rank - 2; widths.size() == 2 * rank && i >= 0; i -= 2) {
    sliding.before.push_back(widths[i]);
    sliding.after.push_back(widths[i + 1]);
  }
  if (sliding.before.empty()) sliding.before = sliding.after = per_axis(widths, lowest_integer(DType::i32));
  return sliding;
}

/// `outcome` with an extent appended for each axis that the window slides along.
constexpr Outcome with_positions(Outcome outcome, const Signature& call, const ops::Sliding& sliding) {
  for (int i = 0; i < sliding.rank(); ++i) {
    const i64 positions =
        sliding.positions(i, call.shape()[call.rank() - sliding.rank() + i], call.has(Key::ceil_mode));
    outcome.shape.push_back(std::max<i64>(positions, 1));
    outcome = with_fixed(outcome, call, {call.rank() - sliding.rank() + i})
                  .needs(positions > 0, Problem::window_does_not_fit);
  }
  return outcome;
}

namespace calls {

struct Convolving {
  static constexpr ops::Sliding sliding(const Signature& call, Outcome& outcome) {
    return sliding_of(call, call.shape(1).slice(2), {1}, outcome);
  }

  /// The batch and channel axes of the result.
  static constexpr Outcome front(const Signature& call, i64 inputs, i64 outputs) {
    const i64 count = call.value(Key::groups, 1);
    return Outcome{call.promoted(0, 1), {call.shape()[0], outputs}}
        .needs(!call.is_bounded(Ints::counting(1, call.rank())) && call.operand(1).bounded == 0,
               Problem::needs_fixed_extent)
        .needs(call.promoted(0, 1) != DType::boolean, Problem::needs_numbers_not_bools)
        .needs(count > 0 && call.shape(1)[0] % count == 0, Problem::groups_do_not_divide_channels)
        .needs(call.shape()[1] == inputs, Problem::channels_differ)
        .needs(call.operands() < 3 || call.shape(2) == Ints{outputs}, Problem::channels_differ)
        .needs(call.operands() < 3 || converts_to(call.dtype(2), call.promoted(0, 1)),
               Problem::would_lose_values_without_cast);
  }

  static constexpr bool ranks_fit(const Signature& call) { return call.rank() == call.rank(1) && call.rank() <= 5; }
};

struct conv2d : Convolving {
  static constexpr const char* name = "conv2d";
  static constexpr Syntax syntax{.optional = {Key::stride, Key::padding, Key::dilation, Key::groups},
                                 .least_operands = 2,
                                 .operands = 3,
                                 .rank = 3,
                                 .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    if (!ranks_fit(call)) return call.like().needs(false, Problem::wrong_number_of_axes);
    Outcome outcome = front(call, call.shape(1)[1] * call.value(Key::groups, 1), call.shape(1)[0]);
    const ops::Sliding window = sliding(call, outcome);
    return with_positions(outcome, call, window);
  }
  TINYGRAD_API static Lowering lower;
};

struct conv_transpose2d : Convolving {
  static constexpr const char* name = "conv_transpose2d";
  static constexpr Syntax syntax{
      .optional = {Key::stride, Key::padding, Key::dilation, Key::groups, Key::output_padding},
      .least_operands = 2,
      .operands = 3,
      .rank = 3,
      .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    if (!ranks_fit(call)) return call.like().needs(false, Problem::wrong_number_of_axes);
    Outcome outcome = front(call, call.shape(1)[0], call.shape(1)[1] * call.value(Key::groups, 1));
    const ops::Sliding window = sliding(call, outcome);
    const Ints extra = call.values(Key::output_padding, {0});
    outcome = outcome.needs(extra.size() == 1 || extra.size() == window.rank(), Problem::wrong_number_of_values_in_tag);
    for (int i = 0; i < window.rank(); ++i) {
      const i64 added = extra[extra.size() == 1 ? 0 : i];
      const i64 extent =
          (call.shape()[2 + i] - 1) * window.steps[i] + window.reach(i) - window.before[i] - window.after[i] + added;
      outcome.shape.push_back(extent);
      outcome = outcome
                    .needs(added >= 0 && added < std::max(window.steps[i], window.dilations[i]),
                           Problem::tag_value_out_of_range)
                    .needs(extent > 0, Problem::window_does_not_fit);
    }
    return outcome;
  }
  TINYGRAD_API static Lowering lower;
};

/// Over the last `Rank` axes, or as many as `kernel` has values if it has several.
template <int Rank>
struct Pooling {
  static constexpr ops::Sliding sliding(const Signature& call, Outcome& outcome) {
    const Ints written = call.values(Key::kernel, {2});
    const Ints taps = written.size() > 1 ? written : Ints::filled(Rank, written[0]);
    return sliding_of(call, taps, taps, outcome);
  }
  static constexpr Outcome rule(const Signature& call) {
    Outcome outcome = call.like();
    const ops::Sliding window = sliding(call, outcome);
    if (window.rank() > call.rank()) return outcome.needs(false, Problem::wrong_number_of_axes);
    for (int i = 0; i < window.rank(); ++i) {
      const auto [least, most] = std::minmax({window.before[i], window.after[i]});
      outcome = outcome.needs(least >= 0 && most < window.reach(i), Problem::tag_value_out_of_range);
    }
    return with_positions(outcome.shaped(call.shape().slice(0, call.rank() - window.rank())), call, window);
  }
};

template <int Rank>
struct MaxPooling : Pooling<Rank> {
  static constexpr Syntax syntax{.optional = {Key::kernel, Key::stride, Key::padding, Key::dilation, Key::ceil_mode}};
};

template <int Rank>
struct AveragePooling : Pooling<Rank> {
  static constexpr Syntax syntax{.optional = {Key::kernel, Key::stride, Key::padding, Key::ceil_mode}};
  static constexpr Outcome rule(const Signature& call) { return Pooling<Rank>::rule(call).as(float_for(call.dtype())); }
};

struct max_pool1d : MaxPooling<1> {
  static constexpr const char* name = "max_pool1d";
  TINYGRAD_API static Lowering lower;
};

struct max_pool2d : MaxPooling<2> {
  static constexpr const char* name = "max_pool2d";
  TINYGRAD_API static Lowering lower;
};

/// Gives the positions of the maxima.
struct max_pool2d_with_indices : MaxPooling<2> {
  static constexpr const char* name = "max_pool2d_with_indices";
  static constexpr Outcome rule(const Signature& call) {
    Outcome outcome = MaxPooling<2>::rule(call);
    const int first = std::max(call.rank() - sliding(call, outcome).rank(), 0);
    return outcome.as(DType::i32)
        .needs(Number(call.shape().slice(first).product()).fits(DType::i32), Problem::positions_do_not_fit_in_int);
  }
  TINYGRAD_API static Lowering lower;
};

struct avg_pool1d : AveragePooling<1> {
  static constexpr const char* name = "avg_pool1d";
  TINYGRAD_API static Lowering lower;
};

struct avg_pool2d : AveragePooling<2> {
  static constexpr const char* name = "avg_pool2d";
  TINYGRAD_API static Lowering lower;
};

/// Gives the last axes the extents in `shape`, one axis at a time.
struct Resizing {
  static constexpr Outcome resized(const Signature& call, DType type) {
    const Ints wanted = call.values(Key::shape);
    const int first = call.rank() - wanted.size();
    return Outcome{type, call.shape().slice(0, first) + wanted}
        .needs(first >= 0, Problem::wrong_number_of_axes)
        .needs(!call.is_bounded(Ints::counting(first, call.rank())) && call.find(Key::shape).bounded == 0,
               Problem::needs_fixed_extent)
        .needs(wanted.product() > 0 && call.shape().slice(first).product() > 0, Problem::axis_is_empty);
  }
};

struct interpolate : Resizing {
  static constexpr const char* name = "interpolate";
  static constexpr Syntax syntax{.required = {Key::shape}, .optional = {Key::interpolation, Key::align_corners}};
  static constexpr bool blends(const Signature& call) { return call.value(Key::interpolation) != tag::stepwise; }
  static constexpr Outcome rule(const Signature& call) {
    return resized(call, blends(call) ? float_for(call.dtype()) : call.dtype())
        .needs(blends(call) || !call.has(Key::align_corners), Problem::unexpected_argument);
  }
  TINYGRAD_API static Lowering lower;
};

struct adaptive_avg_pool2d : Resizing {
  static constexpr const char* name = "adaptive_avg_pool2d";
  static constexpr Syntax syntax{.required = {Key::shape}};
  static constexpr Outcome rule(const Signature& call) { return resized(call, float_for(call.dtype())); }
  TINYGRAD_API static Lowering lower;
};

struct max_unpool2d : Resizing {
  static constexpr const char* name = "max_unpool2d";
  static constexpr Syntax syntax{
      .required = {Key::shape}, .least_operands = 2, .operands = 2, .rank = 2, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    return resized(call, call.dtype())
        .needs(call.values(Key::shape).size() == 2, Problem::wrong_number_of_values_in_tag)
        .needs(is_integer(call.dtype(1)), Problem::needs_integers)
        .needs(call.shape(1) == call.shape(), Problem::shapes_differ);
  }
  TINYGRAD_API static Lowering lower;
};

struct grid_sample {
  static constexpr const char* name = "grid_sample";
  static constexpr Syntax syntax{.optional = {Key::interpolation, Key::border, Key::align_corners},
                                 .least_operands = 2,
                                 .operands = 2,
                                 .rank = 4,
                                 .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    const int rank = call.rank();
    const int most_axes = call.value(Key::interpolation) == tag::cubic ? 4 : 5;
    if (call.rank(1) != rank) return as_floats(call).needs(false, Problem::wrong_number_of_axes);
    const Ints& grid = call.shape(1);
    return Outcome{float_for(call.promoted()), call.shape().slice(0, 2) + grid.slice(1, rank - 1)}
        .needs(rank <= most_axes, Problem::wrong_number_of_axes)
        .needs(!call.is_bounded(Ints::counting(2, rank)) && !call.is_bounded(Ints::counting(1, rank), 1),
               Problem::needs_fixed_extent)
        .needs(is_float(call.dtype(1)), Problem::needs_floats)
        .needs(grid[0] == call.shape()[0] && grid.back() == rank - 2, Problem::shapes_differ)
        .needs(call.shape().slice(2).product() > 0, Problem::axis_is_empty)
        .needs(call.value(Key::border) != tag::wrapped, Problem::unexpected_argument);
  }
  TINYGRAD_API static Lowering lower;
};

}  // namespace calls

}  // namespace tinygrad::detail

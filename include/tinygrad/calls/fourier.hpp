// Fourier transforms of real signals along the last axis. A complex tensor has a further last axis of 2.
#pragma once

#include <algorithm>

#include "tinygrad/calls/recipe.hpp"

namespace tinygrad::detail::calls {

/// The first `bins` of the unscaled transform of `x` along its axis before the last, which has a real part and perhaps
/// an imaginary one.
TINYGRAD_API Var complex_transform(const Var& x, i64 bins, bool is_inverse);

struct rfft {
  static constexpr const char* name = "rfft";
  static constexpr Syntax syntax{.rank = 1, .eager = true};
  static constexpr int most_batch_axes = 8;  ///< A long transform needs more axes on the way.

  /// Floats, with the last `axes` of the operand replaced by `extents`.
  static constexpr Outcome transformed(const Signature& call, int axes, const Ints& extents) {
    const int batch = call.rank() - axes;
    const Outcome outcome{float_for(call.promoted()),
                          call.shape().slice(0, std::min(batch, most_batch_axes)) + extents};
    return with_fixed(outcome, call, Ints::counting(batch, call.rank()))
        .needs(batch <= most_batch_axes, Problem::wrong_number_of_axes)
        .needs(call.shape().slice(batch).product() > 0, Problem::axis_is_empty);
  }

  static constexpr Outcome rule(const Signature& call) {
    return transformed(call, 1, {call.shape().back() / 2 + 1, 2});
  }
  TINYGRAD_API static Lowering lower;
};

struct irfft {
  static constexpr const char* name = "irfft";
  static constexpr Syntax syntax{.optional = {Key::length}, .rank = 2, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    const i64 samples = call.value(Key::length, 2 * (call.shape()[call.rank() - 2] - 1));
    return rfft::transformed(call, 2, {samples})
        .needs(call.shape().back() == 2, Problem::complex_needs_last_axis_of_2)
        .needs(samples > 0, call.has(Key::length) ? Problem::tag_value_out_of_range : Problem::missing_tag);
  }
  TINYGRAD_API static Lowering lower;
};

/// The second operand is the window.
struct stft {
  static constexpr const char* name = "stft";
  static constexpr Syntax syntax{
      .optional = {Key::stride}, .least_operands = 2, .operands = 2, .rank = 1, .eager = true};

  /// By default a quarter of the window, as in PyTorch.
  static constexpr i64 hop(const Signature& call) {
    return std::max<i64>(call.value(Key::stride, call.shape(1).product() / 4), 1);
  }

  static constexpr Outcome with_window(const Outcome& outcome, const Signature& call) {
    return with_fixed(outcome, call, {0}, 1)
        .needs(call.rank(1) == 1, Problem::wrong_number_of_axes)
        .needs(call.shape(1).product() > 0, Problem::axis_is_empty)
        .needs(call.values(Key::stride, {1}).size() == 1, Problem::wrong_number_of_values_in_tag)
        .needs(call.value(Key::stride, 1) > 0, Problem::tag_value_out_of_range);
  }

  static constexpr Outcome rule(const Signature& call) {
    const i64 size = call.shape(1).product();
    const i64 samples = call.shape().back();
    return with_window(rfft::transformed(call, 1, {size / 2 + 1, (samples - size % 2) / hop(call) + 1, 2}), call)
        .needs(size / 2 < samples, Problem::window_does_not_fit);
  }
  TINYGRAD_API static Lowering lower;
};

struct istft {
  static constexpr const char* name = "istft";
  static constexpr Syntax syntax{
      .optional = {Key::stride, Key::length}, .least_operands = 2, .operands = 2, .rank = 3, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    const i64 size = call.shape(1).product();
    const i64 samples = call.value(Key::length, (call.shape()[call.rank() - 2] - 1) * stft::hop(call) + size % 2);
    return stft::with_window(rfft::transformed(call, 3, {samples}), call)
        .needs(call.shape().back() == 2, Problem::complex_needs_last_axis_of_2)
        .needs(call.shape()[call.rank() - 3] == size / 2 + 1, Problem::window_does_not_fit)
        .needs(stft::hop(call) <= size, Problem::tag_value_out_of_range);
  }
  TINYGRAD_API static Lowering lower;
};

}  // namespace tinygrad::detail::calls

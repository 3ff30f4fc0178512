// One argument of a call as plain data: an operand's type and shape, or a tag and its values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "tinygrad/base/dtype.hpp"
#include "tinygrad/base/ints.hpp"

namespace tinygrad::detail {

// clang-format off
enum class Key : std::uint8_t {
  absent, unknown, tensor, number, label_smoothing, score_scale,
  axis, shape, dtype, keepdim, correction, descending, top, diagonal, repeats, channels_last,
  slice, length, parts, sizes, classes, pattern, given,
  kernel, stride, padding, output_padding, dilation, groups, ceil_mode, border, interpolation, align_corners,
  causal, reduction, exclude_self, no_bias, synced, no_running_stats,
  eps, momentum, dropout, num_layers, bidirectional, batch_first, relu, interleaved,
};
// clang-format on

/// What a rule knows of one argument. A tensor's values are its shape.
struct Argument {
  Key key = Key::absent;
  Ints values = {};
  DType dtype = DType::f32;
  std::string_view text = {};
  unsigned bounded = 0;  ///< a bit for each of `values` that stands for a bounded extent
};

/// A string literal as a template argument.
template <std::size_t Size>
struct Text {
  char letters[Size] = {};

  constexpr Text(const char (&literal)[Size]) {
    for (std::size_t i = 0; i < Size; ++i) letters[i] = literal[i];
  }
  [[nodiscard]] constexpr std::string_view view() const { return {letters, Size - 1}; }
};

namespace tag {

// The first value of a slice says which kind it is.
inline constexpr i64 whole_axis = 0;
inline constexpr i64 one_position = 1;
inline constexpr i64 some_positions = 2;

// The values of a `border`, an `interpolation` and a `reduction`.
enum Border : i64 { mirrored, repeated, wrapped };
enum Interpolation : i64 { stepwise, linear, cubic };
enum Combination : i64 { each, total, average, product, greatest, least, batch_average };

}  // namespace tag
}  // namespace tinygrad::detail

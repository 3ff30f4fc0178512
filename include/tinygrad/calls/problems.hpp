// What can be wrong with a call.
#pragma once

#include <cstdint>

namespace tinygrad::detail {

/// These names are what a compile error says.
enum class Problem : std::uint8_t {
  none,
  unexpected_argument,
  repeated_tag,
  missing_tag,
  missing_operand,
  wrong_number_of_values_in_tag,
  tag_value_out_of_range,
  axis_out_of_range,
  repeated_axis,
  axis_is_empty,
  positions_do_not_fit_in_int,
  wrong_number_of_axes,
  needs_fixed_extent,
  needs_one_element,
  shapes_do_not_broadcast,
  shapes_differ,
  types_differ,
  element_counts_differ,
  inner_extents_differ,
  channels_differ,
  groups_do_not_divide_channels,
  heads_do_not_divide_width,
  width_is_odd,
  window_does_not_fit,
  slice_does_not_fit,
  matrix_is_not_square,
  matrix_has_over_1024_rows_and_columns,
  complex_needs_last_axis_of_2,
  needs_floats,
  mask_needs_bool,
  mask_needs_bool_or_floats,
  needs_integers,
  needs_integers_or_bools,
  needs_numbers_not_bools,
  element_sizes_differ,
  would_lose_values_without_cast,
  malformed_pattern,
  pattern_does_not_fit_shape,
  expressions_cannot_be_assigned_to,
};

/// What a run-time error says.
constexpr const char* in_words(Problem problem) {
  switch (problem) {
    case Problem::none: return "nothing is wrong";
    case Problem::unexpected_argument: return "an argument is not one that it takes";
    case Problem::repeated_tag: return "a tag is given twice";
    case Problem::missing_tag: return "a tag that it needs is missing";
    case Problem::missing_operand: return "an operand is missing";
    case Problem::wrong_number_of_values_in_tag: return "a tag has the wrong number of values";
    case Problem::tag_value_out_of_range: return "a tag's value is out of range";
    case Problem::axis_out_of_range: return "an axis is out of range";
    case Problem::repeated_axis: return "an axis is given twice";
    case Problem::axis_is_empty: return "an axis has no elements";
    case Problem::positions_do_not_fit_in_int: return "the positions do not fit in an int";
    case Problem::wrong_number_of_axes: return "an operand has the wrong number of axes";
    case Problem::needs_fixed_extent: return "an axis must have a fixed extent, not a bounded one";
    case Problem::needs_one_element: return "an operand must be a single element";
    case Problem::shapes_do_not_broadcast: return "the shapes do not broadcast";
    case Problem::shapes_differ: return "the shapes differ";
    case Problem::types_differ: return "the element types differ";
    case Problem::element_counts_differ: return "the numbers of elements differ";
    case Problem::inner_extents_differ: return "the inner extents differ";
    case Problem::channels_differ: return "the numbers of channels differ";
    case Problem::groups_do_not_divide_channels: return "the groups do not divide the channels";
    case Problem::heads_do_not_divide_width: return "the heads do not divide the width";
    case Problem::width_is_odd: return "the width is odd";
    case Problem::window_does_not_fit: return "the window does not fit";
    case Problem::slice_does_not_fit: return "the slice does not fit";
    case Problem::matrix_is_not_square: return "the matrix is not square";
    case Problem::matrix_has_over_1024_rows_and_columns: return "the matrix has over 1,024 rows and columns";
    case Problem::complex_needs_last_axis_of_2: return "a complex tensor has a last axis of 2";
    case Problem::mask_needs_bool: return "a mask holds bools";
    case Problem::mask_needs_bool_or_floats: return "a mask holds bools, or floats that are added to the scores";
    case Problem::needs_floats: return "an operand must hold floats";
    case Problem::needs_integers: return "an operand must hold integers";
    case Problem::needs_integers_or_bools: return "the operands must hold integers or bools";
    case Problem::needs_numbers_not_bools: return "it takes numbers, not bools";
    case Problem::element_sizes_differ: return "the element sizes differ";
    case Problem::would_lose_values_without_cast: return "values would be lost without a cast";
    case Problem::malformed_pattern: return "the pattern is malformed";
    case Problem::pattern_does_not_fit_shape: return "the pattern does not fit the shape";
    case Problem::expressions_cannot_be_assigned_to: return "an expression cannot be assigned to";
  }
  return "";
}

}  // namespace tinygrad::detail

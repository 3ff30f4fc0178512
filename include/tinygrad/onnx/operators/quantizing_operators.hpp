// ONNX's operators on 8-bit integers. Their products multiply the bytes as they are, so that they get the integer dot
// products, and take the zero points out afterwards.
#pragma once

#include "tinygrad/onnx/operators/product_operators.hpp"
#include "tinygrad/onnx/operators/window_operators.hpp"

namespace tinygrad::detail::onnx {

/// A scale or a zero point of QuantizeLinear or DequantizeLinear, shaped to broadcast against input 0.
inline Var spread_parameter(const NodeCall& call, const Var& parameter) {
  const Var x = call[0];
  const i64 block = call.integer("block_size", 0);
  if (parameter.numel() == 1 && block == 0) return ops::reshape(parameter, {});
  const i64 axis = axis_from_front(call.integer("axis", 1), x.rank());
  const Ints wanted = block > 0 ? x.shape().with(axis, ceil_div(x.shape()[axis], block)) : Ints{x.shape()[axis]};
  require(block >= 0 && parameter.shape() == wanted, "needs scales and zero points of shape ", wanted, ", got ",
          parameter.shape());
  if (block == 0) return ops::along(parameter, axis, x.rank());
  return ops::slice(ops::repeat(parameter, axis, std::min(block, x.shape()[axis]), true), axis, 0, x.shape()[axis]);
}

/// `steps` rounded to even, moved by `zero` and held within the range of `dtype`.
inline Var saturated(const Var& steps, const Var& zero, DType dtype) {
  require(is_integer(dtype) && bytes_of(dtype) <= 2, "cannot quantise to ", dtype);
  Var whole = ops::to_whole<Op::round>(ops::cast(detach(steps), DType::f32));
  if (zero) whole = checked<calls::add>(whole, ops::cast(zero, DType::f32));
  return ops::cast(ops::minimum(ops::maximum(whole, lowest_of(dtype).real()), highest_of(dtype).real()), dtype);
}

inline Var quantize_linear(NodeCall& call) {
  const DType dtype = call[2] ? call[2].dtype() : call.type("output_dtype", DType::u8);
  require(call.type("output_dtype", dtype) == dtype, "has an output_dtype that its zero point does not have");
  const DType precision = call.type("precision", call[1].dtype());
  const Var steps =
      checked<calls::div>(ops::cast(call[0], precision), ops::cast(spread_parameter(call, call[1]), precision));
  return saturated(steps, call[2] ? spread_parameter(call, call[2]) : Var(), dtype);
}

inline Var dequantize_linear(NodeCall& call) {
  require(is_integer(call[0].dtype()), "needs integers, got ", call[0].dtype());
  Var steps = ops::cast(call[0], DType::i32);
  if (call[2]) steps = checked<calls::sub>(steps, ops::cast(spread_parameter(call, call[2]), DType::i32));
  const Var values =
      checked<calls::mul>(ops::cast(steps, DType::f32), ops::cast(spread_parameter(call, call[1]), DType::f32));
  return ops::cast(values, call.type("output_dtype", call[1].dtype()));
}

inline Var dynamic_quantize_linear(NodeCall& call) {
  const Var x = detach(call[0]);
  require(x.dtype() == DType::f32, "needs float32, got ", x.dtype());
  // Integers compare in one instruction. With a sign, the bits of the highest float are greatest; without, the
  // lowest's.
  const auto farthest = [&](DType bits, i64 zero) {
    const Var greatest = ops::max(ops::bitcast(x, bits), row_major(x.rank()), false);
    return ops::bitcast(ops::maximum(greatest, ops::full({}, zero, bits)), DType::f32);
  };
  const Var low = farthest(DType::u32, 0x80000000);
  const Var high = farthest(DType::i32, 0);
  const Var scale = ops::where(ops::equal(high, low), 1, (high - low) / 255);
  const Var zero = saturated(-low / scale, {}, DType::u8);
  call.also(1, scale);
  call.also(2, zero);
  return saturated(x / scale, zero, DType::u8);
}

inline Var widened_bytes(const Var& x) {
  require(is_integer(x.dtype()) && bytes_of(x.dtype()) == 1, "needs int8 or uint8, got ", x.dtype());
  return ops::cast(x, DType::i32);
}

/// As int32, or nothing if it is missing or known to be zero.
inline Var zero_point(const NodeCall& call, const Var& given) {
  const Ref<const Known> known = given ? call.run.folder.known(given) : Ref<const Known>();
  const bool is_zero =
      !given || (known && all_of(known->elements, [](const Element& each) { return each.number.bits == 0; }));
  return is_zero ? Var() : ops::cast(given.numel() == 1 ? ops::reshape(given, {}) : given, DType::i32);
}

/// A vector that has a value for each row of a product's left operand, as a column.
inline Var by_row(const Var& parameter) {
  if (parameter.numel() == 1) return ops::reshape(parameter, {});
  return parameter.rank() == 1 ? ops::unsqueeze(parameter, 1) : parameter;
}

inline Var integer_matmul(const NodeCall& call, const Var& a, const Var& b, const Var& a_zero, const Var& b_zero) {
  const Var left = a.rank() == 1 ? ops::unsqueeze(widened_bytes(a), 0) : widened_bytes(a);
  const Var right = b.rank() == 1 ? ops::unsqueeze(widened_bytes(b), 1) : widened_bytes(b);
  const auto minus = [](const Var& x, const Var& y) { return checked<calls::sub>(x, y); };
  const auto total = [](const Var& x, int axis) {
    return ops::reduce(Op::add, x, {x.rank() + axis}, true, DType::i32);
  };
  Var sums = checked<calls::matmul>(left, right);
  const Var of_left = zero_point(call, a_zero);
  if (of_left) sums = minus(sums, checked<calls::mul>(by_row(of_left), total(right, -2)));
  if (const Var of_right = zero_point(call, b_zero)) {
    const Var rows = total(left, -1);
    sums = minus(
        sums, checked<calls::mul>(
                  of_right, of_left ? minus(rows, by_row(of_left) * ops::extent_along(left, left.rank() - 1)) : rows));
  }
  Ints shape = sums.shape();
  if (a.rank() == 1) shape = shape.erasing(shape.size() - 2);
  return ops::reshape(sums, b.rank() == 1 ? shape.erasing(shape.size() - 1) : shape);
}

/// Padding stands for the image's zero point, so it is written out unless that is 0.
inline Var integer_convolution(const NodeCall& call, const Var& x, const Var& filter, const Var& x_zero,
                               const Var& filter_zero) {
  const Var weights = widened_bytes(filter);
  const Var of_image = zero_point(call, x_zero);
  require(!of_image || of_image.rank() == 0, "needs one zero point for its image");
  ops::Sliding sliding = sliding_over(call, x, taps_of(x, filter));
  Ints pairs;
  for (int i = sliding.rank() - 1; of_image && i >= 0; --i)
    pairs = pairs + Ints{std::exchange(sliding.before[i], 0), std::exchange(sliding.after[i], 0)};
  const Var image = widened_bytes(of_image ? ops::pad(x, pairs, ops::cast(of_image, x.dtype())) : x);
  const auto with_filter = [&](const Var& own) {
    Var sums = convolved<calls::conv2d>(call, image, own, {}, sliding);
    if (!of_image) return sums;
    const Var totals = ops::reduce(Op::add, own, Ints::counting(1, own.rank()), false, DType::i32);
    return sums - of_image * ops::along(totals, 1, x.rank());
  };
  Var sums = with_filter(weights);
  const Var of_filter = zero_point(call, filter_zero);
  if (!of_filter) return sums;
  // The sum over a window is the same for all the outputs of a group.
  const i64 groups = call.integer("group", 1);
  const Var windows = ops::repeat(with_filter(ops::full(filter.shape().with(0, groups), 1, DType::i32)), 1,
                                  filter.shape()[0] / groups, true);
  return sums - checked<calls::mul>(windows, ops::along(ops::flatten(of_filter), 1, x.rank()));
}

inline Var scaled_sums(const Var& sums, const Var& left_scale, const Var& right_scale) {
  return checked<calls::mul>(ops::cast(sums, DType::f32), checked<calls::mul>(ops::cast(left_scale, DType::f32),
                                                                              ops::cast(right_scale, DType::f32)));
}

inline Var scalar_or_vector(const Var& parameter) {
  return parameter.numel() == 1 ? ops::reshape(parameter, {}) : parameter;
}

inline Var qlinear_matmul(NodeCall& call) {
  const Var sums = integer_matmul(call, call[0], call[3], call[2], call[5]);
  const Var steps = scaled_sums(sums, by_row(call[1]),
                                checked<calls::div>(scalar_or_vector(call.working(4)), by_row(call.working(6))));
  return saturated(steps, by_row(call[7]), call[7].dtype());
}

inline Var qlinear_conv(NodeCall& call) {
  const auto by_channel = [&](const Var& vector) { return ops::along(ops::flatten(vector), 1, call[0].rank()); };
  Var sums = integer_convolution(call, call[0], call[3], call[2], call[5]);
  if (call[8]) sums = checked<calls::add>(sums, by_channel(call[8]));
  return saturated(
      scaled_sums(sums, by_channel(call[1]), checked<calls::div>(by_channel(call[4]), by_channel(call[6]))),
      by_channel(call[7]), call[7].dtype());
}

// `saturate` concerns only float types of 8 bits, which are refused.
// clang-format off
inline constexpr Operator quantizing_operators[] = {
    {"ConvInteger", 10, 2, 4, 1, Bounded::batch, convolution_attributes,
     [](NodeCall& call) { return integer_convolution(call, call[0], call[1], call[2], call[3]); }},
    {"DequantizeLinear", 10, 2, 3, 1, Bounded::any, "axis:i@13 block_size:i@21 output_dtype:T@23", dequantize_linear,
     inputs_from(1)},
    {"DynamicQuantizeLinear", 11, 1, 1, 3, Bounded::any, "", dynamic_quantize_linear},
    {"MatMulInteger", 10, 2, 4, 1, Bounded::any, "",
     [](NodeCall& call) { return integer_matmul(call, call[0], call[1], call[2], call[3]); }},
    {"QLinearConv", 10, 8, 9, 1, Bounded::batch, convolution_attributes, qlinear_conv, inputs_from(0)},
    {"QLinearMatMul", 10, 8, 8, 1, Bounded::any, "", qlinear_matmul, inputs_from(0)},
    {"QuantizeLinear", 10, 2, 3, 1, Bounded::any,
     "axis:i@13 saturate:i@19 block_size:i@21 output_dtype:T@21 precision:T@23", quantize_linear, inputs_from(1)},
};
// clang-format on

}  // namespace tinygrad::detail::onnx

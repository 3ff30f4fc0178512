// ONNX's Fourier transforms and windows.
#pragma once

#include <cmath>
#include <numbers>

#include "tinygrad/calls/fourier.hpp"
#include "tinygrad/graph/ops/functions.hpp"
#include "tinygrad/onnx/node_call.hpp"

namespace tinygrad::detail::onnx {

inline Var fourier_transform(const Var& x, i64 bins, bool is_inverse) {
  const int last = x.rank() - 1;
  const i64 length = x.shape()[last - 1];
  const i64 parts = x.shape()[last];
  require(is_float(x.dtype()) && (parts == 1 || parts == 2), "needs floats with a last axis of 1 or 2, got ", x.dtype(),
          x.shape());
  require(length >= 1, "needs a length of at least 1");
  require(x.rank() <= calls::rfft::most_batch_axes + 2, "takes at most ", calls::rfft::most_batch_axes + 2, " axes");
  const Var both = calls::complex_transform(x, bins, is_inverse);
  return is_inverse ? both / length : both;
}

inline Var dft(NodeCall& call) {
  const Var x = ops::cast(call.ranked(0, 2), computed_as(call[0].dtype()));
  const i64 axis =
      axis_from_front(call[2] ? call.whole_number(2) : call.integer("axis", call.node.opset < 20 ? 1 : -2), x.rank());
  require(axis < x.rank() - 1, "cannot transform the axis of the real and imaginary parts");
  require(!call.flag("inverse") || !call.flag("onesided"), "cannot be both inverse and onesided");
  const i64 length = checked_shape(Ints{call[1] ? call.whole_number(1) : x.shape()[axis]})[0];
  const Var moved = ops::transpose(ops::slice(x, axis, 0, length), axis, x.rank() - 2);
  const Var result = fourier_transform(moved, call.flag("onesided") ? length / 2 + 1 : length, call.flag("inverse"));
  return ops::cast(ops::transpose(result, axis, x.rank() - 2), call[0].dtype());
}

inline Var stft(NodeCall& call) {
  const Var signal = ops::cast(call.ranked(0, 2, 3), computed_as(call[0].dtype()));
  const Var x = signal.rank() == 2 ? ops::unsqueeze(signal, 2) : signal;
  const i64 length = call[3] ? call.whole_number(3) : call.ranked(2, 1, 1).numel();
  Var frames =
      checked<calls::unfold>(x, along(1), Given(Key::length, {length}), Given(Key::stride, {call.whole_number(1)}));
  if (call[2]) frames = checked<calls::mul>(frames, call.working(2));
  return ops::cast(
      fourier_transform(ops::transpose(frames), call.flag("onesided", true) ? length / 2 + 1 : length, false),
      call[0].dtype());
}

/// a - b cos(x) + c cos(2 x), over one turn.
inline Var cosine_window(const NodeCall& call, double a, double b, double c) {
  const i64 size = checked_shape(Ints{call.whole_number(0)})[0];
  const auto period = static_cast<double>(call.flag("periodic", true) ? size : size - 1);
  const DType dtype = call.type("output_datatype", DType::f32);
  const Var x = ops::cast(ops::iota(size), computed_as(float_for(dtype))) * (2 * std::numbers::pi / period);
  return ops::cast(a - ops::function<Op::cos>(x) * b + ops::function<Op::cos>(x * 2) * c, dtype);
}

inline constexpr std::string_view window_function_attributes = "output_datatype:T periodic:i";

// clang-format off
inline constexpr Operator signal_operators[] = {
    {"BlackmanWindow", 17, 1, 1, 1, Bounded::none, window_function_attributes,
     [](NodeCall& call) { return cosine_window(call, 0.42, 0.5, 0.08); }},
    {"DFT", 17, 1, 3, 1, Bounded::none, "axis:i@17-19 inverse:i onesided:i", dft},
    {"HammingWindow", 17, 1, 1, 1, Bounded::none, window_function_attributes,
     [](NodeCall& call) { return cosine_window(call, 25.0 / 46, 21.0 / 46, 0); }},
    {"HannWindow", 17, 1, 1, 1, Bounded::none, window_function_attributes,
     [](NodeCall& call) { return cosine_window(call, 0.5, 0.5, 0); }},
    {"STFT", 17, 2, 4, 1, Bounded::batch, "onesided:i", stft, inputs_from(1)},
};
// clang-format on

}  // namespace tinygrad::detail::onnx

// ONNX's reductions, and its other operators that work along an axis.
#pragma once

#include "tinygrad/graph/ops/ranking.hpp"
#include "tinygrad/graph/ops/statistics.hpp"
#include "tinygrad/onnx/node_call.hpp"

namespace tinygrad::detail::onnx {

using Reducer = Var (*)(const Var& x, const Ints& axes, bool keep);

inline Ints reduced_axes(const NodeCall& call) {
  const Ints axes = axes_from_front(call.list("axes", 1), call[0].rank());
  return axes.empty() && !call.flag("noop_with_empty_axes") ? row_major(call[0].rank()) : axes;
}

template <Reducer reducer>
Var reduction(NodeCall& call) {
  return ops::cast(reducer(call.working(0), reduced_axes(call), call.flag("keepdims", true)), call[0].dtype());
}

inline Var as_real(const Var& x) { return is_float(x.dtype()) ? x : ops::cast(x, DType::f64); }

inline Var sum_of_magnitudes(const Var& x, const Ints& axes, bool keep) { return ops::sum(ops::abs(x), axes, keep); }
inline Var sum_of_squares(const Var& x, const Ints& axes, bool keep) { return ops::sum(ops::square(x), axes, keep); }
inline Var euclidean_norm(const Var& x, const Ints& axes, bool keep) { return ops::norm(as_real(x), axes, keep); }
inline Var log_of_sum(const Var& x, const Ints& axes, bool keep) { return ops::log(ops::sum(as_real(x), axes, keep)); }
inline Var log_of_sum_of_exp(const Var& x, const Ints& axes, bool keep) {
  return ops::logsumexp(as_real(x), axes, keep);
}
inline Var average(const Var& x, const Ints& axes, bool keep) { return ops::mean(as_real(x), axes, keep); }
inline Var greatest(const Var& x, const Ints& axes, bool keep) {
  return x.dtype() == DType::boolean ? ops::any(x, axes, keep) : ops::max(x, axes, keep);
}
inline Var least(const Var& x, const Ints& axes, bool keep) {
  return x.dtype() == DType::boolean ? ops::all(x, axes, keep) : ops::min(x, axes, keep);
}

template <class Operation>
Var extreme_position(NodeCall& call) {
  const i64 axis = axis_from_front(call.integer("axis", 0), call[0].rank());
  const bool takes_last = call.flag("select_last_index");
  Var position = checked<Operation>(takes_last ? ops::flip(call[0], {axis}) : call[0], along(axis),
                                    Given(call.flag("keepdims", true) ? Key::keepdim : Key::absent));
  if (takes_last) position = ops::extent_along(call[0], axis) - 1 - position;
  return ops::cast(position, DType::i64);
}

/// Before opset 13, all the axes from `axis` on count as one.
template <Var (*function)(const Var&, i64)>
Var along_one_axis(NodeCall& call) {
  const Var x = call[0];
  const bool flattens = call.node.opset < 13;
  const i64 axis = axis_from_front(call.integer("axis", flattens ? 1 : -1), x.rank());
  if (!flattens || axis == x.rank() - 1) return function(x, axis);
  return ops::reshape(function(checked<calls::flatten>(x, along(axis)), axis), x.shape());
}

template <class Operation>
Var on_axis(const Var& x, i64 axis) {
  return checked<Operation>(x, along(axis));
}

inline Var hardmax(const Var& x, i64 axis) {
  return ops::cast(ops::equal(ops::coordinate(x, axis), checked<calls::argmax>(x, along(axis), Given(Key::keepdim))),
                   x.dtype());
}

inline Var running_sum(NodeCall& call) {
  const i64 axis = axis_from_front(call.whole_number(1), call[0].rank());
  const auto in_direction = [&](const Var& x) { return call.flag("reverse") ? ops::flip(x, {axis}) : x; };
  Var terms = in_direction(call[0]);
  if (call.flag("exclusive")) terms = ops::slice(terms, axis, -1, terms.shape()[axis]);
  return ops::cast(in_direction(on_axis<calls::cumsum>(terms, axis)), call[0].dtype());
}

/// Its results are always sorted, which `sorted` = 0 allows.
inline Var top_k(NodeCall& call) {
  const Var x = call[0];
  const i64 axis = axis_from_front(call.integer("axis", -1), x.rank());
  const i64 count = call[1] ? call.whole_number(1) : call.integer("k");
  require(count >= 0 && count <= x.shape()[axis] && !x.length(axis).varies(), "cannot take ", count, " along axis ",
          axis, " of shape ", shape_in_words(shape_with_bounds(x)));
  const Var positions = ops::positions_of_least(ops::sort_keys(x, call.flag("largest", true)), axis, count);
  call.also(1, ops::cast(positions, DType::i64));
  return ops::gather(x, axis, positions);
}

inline constexpr std::string_view reduction_attributes = "axes:I@1-17 keepdims:i noop_with_empty_axes:i@18";
inline constexpr std::string_view position_attributes = "axis:i keepdims:i select_last_index:i@12";

// clang-format off
inline constexpr Operator reducing_operators[] = {
    {"ArgMax", 1, 1, 1, 1, Bounded::any, position_attributes, extreme_position<calls::argmax>},
    {"ArgMin", 1, 1, 1, 1, Bounded::any, position_attributes, extreme_position<calls::argmin>},
    {"CumSum", 11, 2, 2, 1, Bounded::any, "exclusive:i reverse:i", running_sum},
    {"Hardmax", 1, 1, 1, 1, Bounded::any, "axis:i", along_one_axis<hardmax>},
    {"LogSoftmax", 1, 1, 1, 1, Bounded::any, "axis:i", along_one_axis<on_axis<calls::log_softmax>>},
    {"ReduceL1", 1, 1, 2, 1, Bounded::any, reduction_attributes, reduction<sum_of_magnitudes>},
    {"ReduceL2", 1, 1, 2, 1, Bounded::any, reduction_attributes, reduction<euclidean_norm>},
    {"ReduceLogSum", 1, 1, 2, 1, Bounded::any, reduction_attributes, reduction<log_of_sum>},
    {"ReduceLogSumExp", 1, 1, 2, 1, Bounded::any, reduction_attributes, reduction<log_of_sum_of_exp>},
    {"ReduceMax", 1, 1, 2, 1, Bounded::any, reduction_attributes, reduction<greatest>},
    {"ReduceMean", 1, 1, 2, 1, Bounded::any, reduction_attributes, reduction<average>},
    {"ReduceMin", 1, 1, 2, 1, Bounded::any, reduction_attributes, reduction<least>},
    {"ReduceProd", 1, 1, 2, 1, Bounded::any, reduction_attributes, reduction<ops::prod>},
    {"ReduceSum", 1, 1, 2, 1, Bounded::any, "axes:I@1-12 keepdims:i noop_with_empty_axes:i@13", reduction<ops::sum>},
    {"ReduceSumSquare", 1, 1, 2, 1, Bounded::any, reduction_attributes, reduction<sum_of_squares>},
    {"Softmax", 1, 1, 1, 1, Bounded::any, "axis:i", along_one_axis<on_axis<calls::softmax>>},
    {"TopK", 1, 1, 2, 2, Bounded::any, "axis:i k:i@1-9 largest:i@11 sorted:i@11", top_k},
};
// clang-format on

}  // namespace tinygrad::detail::onnx

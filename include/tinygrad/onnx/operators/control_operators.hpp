// ONNX's If, Loop and Scan. The host decides each branch, and loops unroll.
#pragma once

#include "tinygrad/onnx/operators/slicing_operators.hpp"

namespace tinygrad::detail::onnx {

inline constexpr i64 max_iterations = 10'000;

inline bool is_true(const NodeCall& call, const Var& condition) {
  const Ref<const Known> known = call.data_of(condition);
  require(known->elements.size() == 1, "needs a condition of one element");
  return known->elements[0].number.real() != 0;
}

inline Var all_outputs(NodeCall& call, const Vector<Var>& results) {
  require(results.size() >= call.outputs.size(), "has ", call.outputs.size(), " outputs, but its graph gives ",
          results.size());
  for (int i = 0; i < results.size(); ++i) call.also(i, results[i]);
  return results[0];
}

inline Var if_else(NodeCall& call) {
  return all_outputs(
      call, call.run.evaluate(*call.attribute(is_true(call, call[0]) ? "then_branch" : "else_branch").graph, {}));
}

/// What each iteration gave for one output of `body`, along a new axis. With no iteration, the file's shape counts.
inline Var stacked(const NodeCall& call, Vector<Var> parts, int output, i64 axis) {
  if (parts.empty()) {
    const ValueProto& declared = item(call.attribute("body").proto->graph[0].outputs, output);
    Vector<i64> extents;
    for (const DimensionProto& dimension : declared.shape) extents.push_back(std::max<i64>(dimension.extent, 0));
    const Ints shape = checked_shape(extents);
    return ops::zeros(shape.inserting(axis_from_front(axis, shape.size() + 1), 0),
                      element_type(declared.type).dtype.value_or(DType::f32));
  }
  for (Var& part : parts) part = checked<calls::unsqueeze>(part, along(axis));
  return concatenated(parts, axis);
}

inline Var loop(NodeCall& call) {
  const Graph& body = *call.attribute("body").graph;
  const int carried = call.inputs.size() - 2;
  require(carried >= 0 && body.outputs.size() > carried, "has a body with too few outputs");
  const i64 count = call[0] ? call.whole_number(0) : highest_of(DType::i64).bits;
  Vector<Var> state{call[1] ? call[1] : ops::cast(true, DType::boolean)};
  for (int i = 0; i < carried; ++i) state.push_back(call.ranked(2 + i, 0));
  Vector<Vector<Var>> collected(body.outputs.size() - 1 - carried);
  for (i64 iteration = 0; iteration < count && is_true(call, state[0]); ++iteration) {
    require(iteration < max_iterations, "runs for more than ", max_iterations, " iterations");
    Vector<Var> inputs{ops::cast(iteration, DType::i64)};
    inputs.append(state);
    const Vector<Var> results = call.run.evaluate(body, inputs);
    for (int i = 0; i < results.size(); ++i)
      (i <= carried ? state[i] : collected[i - 1 - carried].push_back({})) = results[i];
    // The host is about to wait for the condition. Otherwise each iteration would compute all the earlier ones again.
    if (!call.run.folder.known(state[0]) && call.run.may_compute) realize(results);
  }
  state.erase(0);
  for (int i = 0; i < collected.size(); ++i) state.push_back(stacked(call, collected[i], 1 + carried + i, 0));
  return all_outputs(call, state);
}

inline Var scan(NodeCall& call) {
  const Graph& body = *call.attribute("body").graph;
  const i64 scanned = call.integer("num_scan_inputs");
  require(scanned >= 1 && scanned <= call.inputs.size() && body.outputs.size() >= call.inputs.size() - scanned,
          "has a num_scan_inputs that does not fit");
  const int carried = call.inputs.size() - static_cast<int>(scanned);
  const auto listed = [&](std::string_view name, i64 count) {
    Vector<i64> values = call.integers(name, Vector<i64>(count));
    require(values.size() == count, "needs ", count, " ", name);
    return values;
  };
  Vector<Vector<Var>> collected(body.outputs.size() - carried);
  Vector<Var> sequences;
  for (int i = 0; i < scanned; ++i) {
    const Var x = call.ranked(carried + i, 1);
    const i64 axis = axis_from_front(listed("scan_input_axes", scanned)[i], x.rank());
    const Var moved = ops::permute(x, Ints{axis} + row_major(x.rank()).erasing(axis));
    sequences.push_back(listed("scan_input_directions", scanned)[i] != 0 ? ops::flip(moved, {0}) : moved);
    require(
        moved.shape()[0] == sequences[0].shape()[0] && !moved.length(0).varies() && moved.shape()[0] <= max_iterations,
        "needs inputs of one fixed length, of at most ", max_iterations);
  }

  Vector<Var> state;
  for (int i = 0; i < carried; ++i) state.push_back(call.ranked(i, 0));
  for (i64 step = 0; step < sequences[0].shape()[0]; ++step) {
    Vector<Var> inputs = state;
    for (const Var& x : sequences) inputs.push_back(ops::reshape(ops::slice(x, 0, step, 1), x.shape().slice(1)));
    const Vector<Var> results = call.run.evaluate(body, inputs);
    for (int i = 0; i < results.size(); ++i)
      (i < carried ? state[i] : collected[i - carried].push_back({})) = results[i];
  }
  for (int i = 0; i < collected.size(); ++i) {
    if (listed("scan_output_directions", collected.size())[i] != 0)
      std::reverse(collected[i].begin(), collected[i].end());
    state.push_back(stacked(call, collected[i], carried + i, listed("scan_output_axes", collected.size())[i]));
  }
  return all_outputs(call, state);
}

// clang-format off
inline constexpr Operator control_operators[] = {
    {"If", 1, 1, 1, Operator::any, Bounded::any, "then_branch:g else_branch:g", if_else},
    {"Loop", 1, 0, Operator::any, Operator::any, Bounded::any, "body:g", loop, inputs_from(0)},
    {"Scan", 9, 1, Operator::any, Operator::any, Bounded::any,
     "body:g num_scan_inputs:i scan_input_axes:I scan_input_directions:I scan_output_axes:I scan_output_directions:I",
     scan, inputs_from(0)},
};
// clang-format on

}  // namespace tinygrad::detail::onnx

// The loop over time of LSTM, GRU and RNN, which unrolls into the graph. Inside it, time is axis 0.
#pragma once

#include "tinygrad/calls/apply.hpp"
#include "tinygrad/graph/ops/contract.hpp"
#include "tinygrad/nn/recurrent.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {
namespace time_loop {

inline Var row(const Var& x, i64 position) { return ops::reshape(ops::slice(x, 0, position, 1), x.shape().erasing(0)); }

inline Var stacked(Vector<Var> rows) {
  for (Var& each : rows) each = ops::unsqueeze(each, 0);
  return ops::cat(rows, 0);
}

inline Var plus_bias(const Var& x, const Var& bias) { return bias ? x + bias : x; }

/// What a cell carries from one step to the next. Only an LSTM has `c`.
struct State {
  Var h;
  Var c;
};

/// One layer in one direction, for activations of `type`. With a narrow type, the gates and `c` are float32.
class Sweep {
 public:
  Sweep(CellKind kind, const CellWeights& weights, DType type)
      : kind_(kind),
        type_(type),
        hidden_(weights.weight_hh.shape().back()),
        weight_ih_(rounded(weights.weight_ih)),
        weight_hh_(rounded(weights.weight_hh)),
        input_bias_(rounded(weights.bias_ih)),
        state_bias_(rounded(weights.bias_hh)) {
    // A bias that is added to all steps at once gets its gradient from one sum. A GRU gates the one of its state.
    if (kind == CellKind::gru || !state_bias_) return;
    input_bias_ = input_bias_ + state_bias_;
    state_bias_ = {};
  }

  /// Every step's `h`, in the order of `x`. Leaves the last state in `state`, which may start empty.
  Var run(const Var& x, bool is_reversed, State& state) const {
    const Var from_inputs = plus_bias(ops::matmul(x, weight_ih_, true), input_bias_);
    if (!state.h) state = zero_state(row(from_inputs, 0));
    const i64 steps = x.shape()[0];
    Vector<Var> outputs(steps);
    for (i64 done = 0; done < steps; ++done) {
      const i64 time = is_reversed ? steps - 1 - done : done;
      state = next(row(from_inputs, time), state);
      outputs[time] = state.h = ops::cast(state.h, type_);
    }
    return stacked(outputs);
  }

 private:
  [[nodiscard]] Var rounded(const Var& weight) const {
    return weight ? ops::cast(ops::cast(weight, type_), computed_as(type_)) : weight;
  }

  [[nodiscard]] Var gate(const Var& gates, i64 number) const {
    return ops::slice(gates, gates.rank() - 1, number * hidden_, hidden_);
  }

  /// Stored like any later state, so that the first step needs no kernels of its own.
  [[nodiscard]] State zero_state(const Var& gates) const {
    const Var zeros = ops::zeros_like(gate(gates, 0));
    return {ops::contiguous(ops::cast(zeros, type_)), kind_ == CellKind::lstm ? ops::contiguous(zeros) : Var()};
  }

  [[nodiscard]] State next(const Var& from_input, const State& state) const {
    const Var from_state = plus_bias(ops::matmul(state.h, weight_hh_, true), state_bias_);
    switch (kind_) {
      case CellKind::lstm: return next_of_lstm(from_input + from_state, state.c);
      case CellKind::gru: return {next_of_gru(from_input, from_state, state.h), {}};
      case CellKind::tanh: return {ops::tanh(from_input + from_state), {}};
      default: return {ops::relu(from_input + from_state), {}};
    }
  }

  [[nodiscard]] State next_of_lstm(const Var& gates, const Var& c) const {
    const Var input = ops::sigmoid(gate(gates, 0));
    const Var forget = ops::sigmoid(gate(gates, 1));
    const Var candidate = ops::tanh(gate(gates, 2));
    const Var output = ops::sigmoid(gate(gates, 3));
    const Var next_c = forget * c + input * candidate;
    return {output * ops::tanh(next_c), next_c};
  }

  [[nodiscard]] Var next_of_gru(const Var& from_input, const Var& from_state, const Var& h) const {
    const Var reset = ops::sigmoid(gate(from_input, 0) + gate(from_state, 0));
    const Var update = ops::sigmoid(gate(from_input, 1) + gate(from_state, 1));
    const Var candidate = ops::tanh(gate(from_input, 2) + reset * gate(from_state, 2));
    return candidate + update * (h - candidate);
  }

  CellKind kind_;
  DType type_;
  i64 hidden_;
  Var weight_ih_;
  Var weight_hh_;
  Var input_bias_;
  Var state_bias_;
};

inline const char* name_of(CellKind kind) {
  if (kind == CellKind::lstm) return "LSTM";
  return kind == CellKind::gru ? "GRU" : "RNN";
}

}  // namespace time_loop

TINYGRAD_API Vector<Var> run_over_time(const Recurrence& network, const Var& x, Span<const Var> initial) {
  using time_loop::row;
  const char* name = time_loop::name_of(network.kind);
  const Override named(thread_context().operation, name);
  if (Number(network.dropout).is_nan() || network.dropout < 0 || network.dropout > 1)
    fail(name, "dropout must be from 0 to 1, got ", network.dropout);

  Var sequence = ops::transpose(x, 0, network.time_axis);
  Vector<Var> last_h;
  Vector<Var> last_c;
  for (int first = 0; first < network.cells.size(); first += network.directions) {
    if (first > 0) sequence = apply(operation_of<calls::dropout>, {sequence, user_number(network.dropout)});
    Vector<Var> by_direction;
    for (int cell = first; cell < first + network.directions; ++cell) {
      time_loop::State state;
      if (!initial.empty()) state.h = row(initial[0], cell);
      if (initial.size() == 2) state.c = row(initial[1], cell);
      const time_loop::Sweep sweep(network.kind, network.cells[cell], x.dtype());
      by_direction.push_back(sweep.run(sequence, cell > first, state));
      last_h.push_back(state.h);
      if (state.c) last_c.push_back(ops::cast(state.c, x.dtype()));
    }
    sequence = ops::cat(by_direction, x.rank() - 1);
  }

  Vector<Var> results{ops::transpose(sequence, 0, network.time_axis), time_loop::stacked(last_h)};
  if (!last_c.empty()) results.push_back(time_loop::stacked(last_c));
  Vector<Var> operands(initial);
  operands.push_back(x);
  check_for_new_nan("", name, results[0], operands);
  return results;
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

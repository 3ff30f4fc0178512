// ONNX's RNN, GRU and LSTM, unrolled over time.
#pragma once

#include <utility>

#include "tinygrad/graph/ops/contract.hpp"
#include "tinygrad/graph/ops/functions.hpp"
#include "tinygrad/onnx/operators/slicing_operators.hpp"

namespace tinygrad::detail::onnx {

/// One of those that a recurrent node lists, with the next of its alphas and betas if it takes any.
struct Activation {
  std::string_view name;
  double alpha = 0;
  double beta = 0;

  Var operator()(const Var& x) const {
    if (name == "Sigmoid") return ops::sigmoid(x);
    if (name == "Tanh") return ops::tanh(x);
    if (name == "Relu") return ops::relu(x);
    if (name == "Affine") return x * alpha + beta;
    if (name == "LeakyRelu") return ops::leaky_relu(x, alpha);
    if (name == "ThresholdedRelu") return ops::where(x > alpha, x, 0);
    if (name == "ScaledTanh") return ops::tanh(x * beta) * alpha;
    if (name == "HardSigmoid") return ops::hardsigmoid(x, alpha, beta);
    if (name == "Elu") return ops::elu(x, alpha);
    return name == "Softsign" ? ops::softsign(x) : ops::softplus(x, 1);
  }
};

class Recurrence {
 public:
  /// h, and for an LSTM c.
  using State = Vector<Var>;
  /// Gives the next state. `x` is the input's share of all gates, with its bias.
  using Cell = State (*)(const Recurrence&, const Var& x, const State& state);

  Recurrence(NodeCall& given, int gates, const Vector<std::string_view>& usual_activations)
      : call(given),
        is_batch_first_(given.flag("layout")),
        directions_(given.text("direction", "forward") == "bidirectional" ? 2 : 1),
        x_(time_first(given.ranked(0, 3, 3))),
        width_(given.ranked(2, 3, 3).shape()[2]),
        activations_per_direction_(usual_activations.size()) {
    require(!x_.length(0).varies() && x_.shape()[0] > 0 && x_.shape()[0] <= most_steps,
            "needs a fixed time axis of 1 to ", most_steps, " steps");
    require(call.integer("hidden_size", width_) == width_, "has a hidden_size that its weights do not have");
    require_shape(1, {directions_, gates * width_, x_.shape()[2]});
    require_shape(2, {directions_, gates * width_, width_});
    require_shape(3, {directions_, 2 * gates * width_});
    require_shape(4, {x_.shape()[1]});
    require_shape(7, {directions_, 3 * width_});
    read_activations(usual_activations);
  }

  /// Sets all outputs but the first, which it returns.
  Var run(Cell cell, int states) {
    Vector<Var> sequences;
    Vector<Vector<Var>> last(states);
    for (direction_ = 0; direction_ < directions_; ++direction_) {
      State state;
      for (int i = 0; i < states; ++i) state.push_back(first_state(5 + i));
      sequences.push_back(ops::unsqueeze(unrolled(cell, state), 1));
      for (int i = 0; i < states; ++i) last[i].push_back(ops::unsqueeze(state[i], 0));
    }
    for (int i = 0; i < states; ++i) call.also(1 + i, ops::cast(time_first(ops::cat(last[i], 0)), call[0].dtype()));
    const Var all = ops::cat(sequences, 1);
    return ops::cast(is_batch_first_ ? ops::permute(all, {2, 0, 1, 3}) : all, call[0].dtype());
  }

  /// The present direction's part of an input, if that is there.
  [[nodiscard]] Var own(int position) const {
    const Var all = call.working(position);
    return all ? ops::reshape(ops::slice(all, 0, direction_, 1), all.shape().slice(1)) : all;
  }

  /// Gates `first` to `first + count` along the last axis.
  [[nodiscard]] Var gates(const Var& x, int first, int count = 1) const {
    return ops::slice(x, x.rank() - 1, first * width_, count * width_);
  }

  /// The state's share of those gates, with its bias.
  [[nodiscard]] Var recurrent(const Var& h, int first, int count) const {
    const Var product = ops::matmul(h, ops::slice(own(2), 0, first * width_, count * width_), true);
    return call[3] ? product + ops::slice(own(3), 0, own(3).numel() / 2 + first * width_, count * width_) : product;
  }

  [[nodiscard]] Var activated(int which, const Var& x, bool clips = true) const {
    const double limit = call.real("clip", 0);
    return activations_[direction_ * activations_per_direction_ + which](
        clips && call.has("clip") ? ops::clamp(x, -limit, limit) : x);
  }

  NodeCall& call;

 private:
  static constexpr i64 most_steps = 10'000;

  [[nodiscard]] Var time_first(const Var& x) const { return is_batch_first_ ? ops::transpose(x, 0, 1) : x; }

  void require_shape(int position, const Ints& shape) const {
    require(!call[position] || call[position].shape() == shape, "input ", position, " needs shape ", shape);
  }

  void read_activations(const Vector<std::string_view>& usual) {
    Vector<std::string_view> names = usual;
    if (directions_ == 2) names.append(usual);
    if (call.has("activations")) names = call.attribute("activations").proto->texts;
    require(names.size() >= directions_ * usual.size(), "needs ", directions_ * usual.size(), " activations");
    int taken[2] = {0, 0};
    const auto next = [&](int which, double fallback) {
      const Attribute* const values = call.node.find(which == 0 ? "activation_alpha" : "activation_beta");
      return values != nullptr && taken[which] < values->proto->reals.size() ? values->proto->reals[taken[which]++]
                                                                             : fallback;
    };
    for (const std::string_view name : names) {
      Activation& activation = activations_.push_back({name});
      const bool has_both = name == "Affine" || name == "ScaledTanh" || name == "HardSigmoid";
      if (has_both || name == "LeakyRelu" || name == "ThresholdedRelu" || name == "Elu")
        activation.alpha = next(0, name == "LeakyRelu" ? 0.01 : name == "HardSigmoid" ? 0.2 : 1);
      if (has_both) activation.beta = next(1, name == "HardSigmoid" ? 0.5 : 0);
    }
  }

  [[nodiscard]] Var first_state(int position) const {
    Var zeros = expanded(ops::zeros({}, computed_as(x_.dtype())), {Element::of(x_.length(1)), {width_}});
    if (!call[position]) return zeros;
    const Var all = time_first(ops::cast(call.ranked(position, 3, 3), zeros.dtype()));
    require(shape_with_bounds(all) == Ints{directions_} + shape_with_bounds(zeros), "input ", position,
            " has the wrong shape ", all.shape());
    return ops::reshape(ops::slice(all, 0, direction_, 1), zeros.shape());
  }

  /// Beyond the length of its sequence, a row keeps its state and gives zeros.
  Var unrolled(Cell cell, State& state) const {
    Var inputs = ops::matmul(ops::cast(x_, computed_as(x_.dtype())), own(1), true);
    if (call[3]) inputs = inputs + ops::slice(own(3), 0, 0, inputs.shape().back());
    const i64 steps = x_.shape()[0];
    const bool goes_back = direction_ == 1 || call.text("direction", "") == "reverse";
    Vector<Var> outputs(steps);
    for (i64 step = 0; step < steps; ++step) {
      const i64 time = goes_back ? steps - 1 - step : step;
      const State next = cell(*this, ops::reshape(ops::slice(inputs, 0, time, 1), inputs.shape().slice(1)), state);
      const Var is_real = call[4] ? ops::unsqueeze(call[4], 1) > time : Var();
      for (int i = 0; i < state.size(); ++i)
        state[i] = ops::contiguous(is_real ? ops::where(is_real, next[i], state[i]) : next[i]);
      outputs[time] = ops::unsqueeze(is_real ? ops::where(is_real, state[0], 0) : state[0], 0);
    }
    return ops::cat(outputs, 0);
  }

  bool is_batch_first_;
  int directions_;
  Var x_;
  i64 width_;
  int activations_per_direction_;
  Vector<Activation> activations_;
  int direction_ = 0;
};

inline Recurrence::State rnn_cell(const Recurrence& layer, const Var& x, const Recurrence::State& state) {
  return {layer.activated(0, x + layer.recurrent(state[0], 0, 1))};
}

/// The gates are update, reset and candidate.
inline Recurrence::State gru_cell(const Recurrence& layer, const Var& x, const Recurrence::State& state) {
  const Var& h = state[0];
  const Var both = layer.activated(0, layer.gates(x, 0, 2) + layer.recurrent(h, 0, 2));
  const Var reset = layer.gates(both, 1);
  const Var remembered =
      layer.call.flag("linear_before_reset") ? reset * layer.recurrent(h, 2, 1) : layer.recurrent(reset * h, 2, 1);
  const Var candidate = layer.activated(1, layer.gates(x, 2) + remembered);
  return {candidate + layer.gates(both, 0) * (h - candidate)};
}

/// The gates are input, output, forget and candidate. The first three may also see the cell through peepholes.
inline Recurrence::State lstm_cell(const Recurrence& layer, const Var& x, const Recurrence::State& state) {
  const Var all = x + layer.recurrent(state[0], 0, 4);
  const Var peepholes = layer.own(7);
  const auto gate = [&](int which, const Var& cell) {
    return layer.activated(
        0, peepholes ? layer.gates(all, which) + layer.gates(peepholes, which) * cell : layer.gates(all, which));
  };
  const Var input = gate(0, state[1]);
  const Var forget = layer.call.flag("input_forget") ? 1 - input : gate(2, state[1]);
  const Var cell = forget * state[1] + input * layer.activated(1, layer.gates(all, 3));
  return {gate(1, cell) * layer.activated(2, cell, false), cell};
}

#define TINYGRAD_ONNX_RECURRENT                                                                                      \
  "activation_alpha:F activation_beta:F clip:f direction:s=forward|reverse|bidirectional hidden_size:i layout:i@14 " \
  "activations:S=Sigmoid|Tanh|Relu|Affine|LeakyRelu|ThresholdedRelu|ScaledTanh|HardSigmoid|Elu|Softsign|Softplus"

// clang-format off
inline constexpr Operator recurrent_operators[] = {
    {"GRU", 7, 3, 6, 2, Bounded::any, TINYGRAD_ONNX_RECURRENT " linear_before_reset:i",
     [](NodeCall& call) { return Recurrence(call, 3, {"Sigmoid", "Tanh"}).run(gru_cell, 1); }, 1U << 5},
    {"LSTM", 7, 3, 8, 3, Bounded::any, TINYGRAD_ONNX_RECURRENT " input_forget:i",
     [](NodeCall& call) { return Recurrence(call, 4, {"Sigmoid", "Tanh", "Tanh"}).run(lstm_cell, 2); }, 3U << 5},
    {"RNN", 7, 3, 6, 2, Bounded::any, TINYGRAD_ONNX_RECURRENT,
     [](NodeCall& call) { return Recurrence(call, 1, {"Tanh"}).run(rnn_cell, 1); }, 1U << 5},
};
// clang-format on
#undef TINYGRAD_ONNX_RECURRENT

}  // namespace tinygrad::detail::onnx

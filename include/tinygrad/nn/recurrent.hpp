// Recurrent layers: cells, which take one step, and networks, which run cells over a whole sequence. Names, shapes and
// initial values are PyTorch's.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <tuple>
#include <type_traits>

#include "tinygrad/nn/layer_options.hpp"

namespace tinygrad {
namespace detail {
namespace calls {

struct RecurrentCell : Layer<Key::no_bias> {};
struct RNNCell : Layer<Key::no_bias, Key::relu> {};

template <Key... Own>
struct RecurrentNetwork
    : Layer<Key::no_bias, Key::num_layers, Key::bidirectional, Key::batch_first, Key::dropout, Own...> {
  static constexpr Outcome rule(const Signature& call) {
    return Layer<>::rule(call).needs(call.value(Key::num_layers, 1) > 0, Problem::tag_value_out_of_range);
  }
};

struct LSTM : RecurrentNetwork<> {
  static constexpr int states = 2;
};
struct GRU : RecurrentNetwork<> {
  static constexpr int states = 1;
};
struct RNN : RecurrentNetwork<Key::relu> {
  static constexpr int states = 1;
};

/// Operands: the input, and each state. States are not broadcast.
template <i64 In, i64 Hidden>
struct recurrent_step {
  static constexpr Syntax syntax{.operands = 3, .rank = 1};
  static constexpr Outcome rule(const Signature& call) {
    Outcome next{call.dtype(), call.shape().with(call.rank() - 1, Hidden)};
    next = next.needs(call.shape().back() == In, Problem::inner_extents_differ);
    for (int i = 1; i < call.operands(); ++i) next = next.needs(call.shape(i) == next.shape, Problem::shapes_differ);
    return next;
  }
};

/// The input of a network is (time, batch, in), (batch, time, in) with `batch_first`, or (time, in).
constexpr int time_axis_of(int rank, bool is_batch_first) { return is_batch_first && rank == 3 ? 1 : 0; }

/// What a network of `Cells` cells keeps from one step to the next. The operand is its input.
template <i64 Cells, i64 Hidden, bool BatchFirst>
struct recurrent_state {
  static constexpr Syntax syntax{.rank = 2};
  static constexpr Outcome rule(const Signature& call) {
    const Ints one_step = call.shape().erasing(time_axis_of(call.rank(), BatchFirst));
    return {call.dtype(), Ints{Cells} + one_step.slice(0, one_step.size() - 1) + Ints{Hidden}};
  }
};

/// Operands: the input, and either no state or all `States` of them, which follow the rule `State`.
template <i64 In, i64 Out, bool BatchFirst, int States, class State>
struct recurrent_sequence {
  static constexpr Syntax syntax{.operands = 1 + States, .rank = 2};
  static constexpr Outcome rule(const Signature& call) {
    const int time_axis = time_axis_of(call.rank(), BatchFirst);
    // The loop over time unrolls, so its number of steps is fixed.
    Outcome outputs = with_fixed({call.dtype(), call.shape().with(call.rank() - 1, Out)}, call, {time_axis})
                          .needs(call.rank() <= 3, Problem::wrong_number_of_axes)
                          .needs(is_float(call.dtype()), Problem::needs_floats)
                          .needs(call.shape().back() == In, Problem::inner_extents_differ)
                          .needs(call.shape()[time_axis] != 0, Problem::axis_is_empty)
                          .needs(call.operands() == 1 || call.operands() == 1 + States, Problem::missing_operand);
    for (int i = 1; i < call.operands(); ++i) {
      outputs = outputs.needs(call.shape(i) == State::rule(call).shape, Problem::shapes_differ)
                    .needs(call.dtype(i) == call.dtype(), Problem::types_differ);
    }
    return outputs;
  }
};

}  // namespace calls

enum class CellKind : std::uint8_t { lstm, gru, tanh, relu };

/// The biases may be missing.
struct CellWeights {
  Var weight_ih;
  Var weight_hh;
  Var bias_ih;
  Var bias_hh;
};

/// A network without its types.
struct Recurrence {
  CellKind kind;
  int directions;
  int time_axis;
  double dropout;
  Vector<CellWeights> cells;  ///< layer by layer, each forward and then in reverse
};

/// The outputs of all steps, and then each final state. Without `initial` states, they start as zeros.
TINYGRAD_API Vector<Var> run_over_time(const Recurrence& network, const Var& x, Span<const Var> initial);

namespace typed {

/// The weights of a cell with `Gates` gates.
template <class Layer, i64 Gates, i64 In, i64 Hidden, auto... Tags>
class RecurrentCell {
  using Options = LayerOptions<Layer, Tags...>;
  using Bias = typename Options::template Bias<Gates * Hidden>;
  template <i64 From>
  using Weight = typename Options::template Weight<Gates * Hidden, From>;

 public:
  Weight<In> weight_ih = scaled_uniform<Weight<In>>(Hidden);
  Weight<Hidden> weight_hh = scaled_uniform<Weight<Hidden>>(Hidden);
  Bias bias_ih = scaled_uniform<Bias>(Hidden);
  Bias bias_hh = scaled_uniform<Bias>(Hidden);
  TINYGRAD_MODULE(RecurrentCell, weight_ih, weight_hh, bias_ih, bias_hh);

 protected:
  template <Expr X>
  auto from_input(const X& x) const {
    return build<calls::linear_layer>(x, in_type_of<X>(weight_ih), in_type_of<X>(bias_ih));
  }
  template <Expr H>
  auto from_state(const H& h) const {
    return build<calls::linear_layer>(h, in_type_of<H>(weight_hh), in_type_of<H>(bias_hh));
  }
};

template <class Layer, template <i64, i64, auto...> class Cell, CellKind kind, i64 In, i64 Hidden, auto... Tags>
class RecurrentNetwork {
  using Options = LayerOptions<Layer, Tags...>;
  static constexpr bool is_batch_first = Options::tags.has(Key::batch_first);
  static constexpr bool is_rectified = kind == CellKind::tanh && Options::tags.has(Key::relu);
  static constexpr int directions = Options::tags.has(Key::bidirectional) ? 2 : 1;
  static constexpr i64 layer_count = std::max<i64>(Options::tags.value(Key::num_layers, 1), 1);

  template <i64 From>
  using CellFrom = Cell<From, Hidden, Options::weight_type, Options::template if_given<tag::no_bias>,
                        std::conditional_t<is_rectified, tag::relu, tag::absent>{}>;

 public:
  /// Of the outputs of each layer but the last, under `Training`.
  double dropout = Options::template setting<tag::dropout>(0);

  /// The outputs of all steps, and then each final state.
  template <Expr X, Expr... Initial>
  auto operator()(const X& x, const Initial&... initial) const {
    using StateRule = calls::recurrent_state<layer_count * directions, Hidden, is_batch_first>;
    using Rule = calls::recurrent_sequence<In, directions * Hidden, is_batch_first, Layer::states, StateRule>;
    using Outputs = TensorFor<decltype(check<Rule, X, Initial...>())>;
    using State = TensorFor<Checked<StateRule, TensorOf<X>>>;
    const Vector<Var> results = run_over_time(untyped(int{X::ndim}), var_of(x), Vector<Var>{var_of(initial)...});
    if constexpr (Layer::states == 2) {
      return std::tuple{tensor_of<Outputs>(results[0]), tensor_of<State>(results[1]), tensor_of<State>(results[2])};
    } else {
      return std::tuple{tensor_of<Outputs>(results[0]), tensor_of<State>(results[1])};
    }
  }

  /// The cell with the weights of one layer. Direction 1 is the reverse one.
  template <i64 Number, int Direction = 0>
  [[nodiscard]] const auto& cell() const {
    static_assert(Number >= 0 && Number < layer_count && Direction >= 0 && Direction < directions,
                  "cell: the network has no such layer or direction");
    if constexpr (Number == 0) {
      return item(first_layer_, Direction);
    } else {
      return item(later_layers_, (Number - 1) * directions + Direction);
    }
  }

 private:
  friend class detail::Visitor;

  void tinygrad_visit(Visitor& visitor) const {
    int position = 0;
    for_each_cell([&](const auto& each) {
      const std::string suffix = text_of("_l", position / directions, position % directions == 1 ? "_reverse" : "");
      visitor.visit("weight_ih" + suffix, each.weight_ih);
      visitor.visit("weight_hh" + suffix, each.weight_hh);
      visitor.visit("bias_ih" + suffix, each.bias_ih);
      visitor.visit("bias_hh" + suffix, each.bias_hh);
      ++position;
    });
  }

  [[nodiscard]] Recurrence untyped(int rank) const {
    Recurrence network{
        is_rectified ? CellKind::relu : kind, directions, calls::time_axis_of(rank, is_batch_first), dropout, {}};
    for_each_cell([&](const auto& each) {
      network.cells.push_back({var_of(each.weight_ih), var_of(each.weight_hh), var_of(unshaped(each.bias_ih)),
                               var_of(unshaped(each.bias_hh))});
    });
    return network;
  }

  void for_each_cell(const auto& action) const {
    for (const auto& each : first_layer_) action(each);
    for (const auto& each : later_layers_) action(each);
  }

  std::array<CellFrom<In>, std::size_t{directions}> first_layer_;
  std::array<CellFrom<directions * Hidden>, std::size_t{(layer_count - 1) * directions}> later_layers_;
};

}  // namespace typed
}  // namespace detail

namespace nn {

/// Takes `no_bias`.
template <std::int64_t In, std::int64_t Hidden, auto... Tags>
struct LSTMCell : detail::typed::RecurrentCell<detail::calls::RecurrentCell, 4, In, Hidden, Tags...> {
  /// The next `h` and `c`.
  template <Expr X, Expr H, Expr C>
  auto operator()(const X& x, const H& h, const C& c) const {
    using Step = decltype(detail::check<detail::calls::recurrent_step<In, Hidden>, X, H, C>());
    if constexpr (detail::passed<Step>) {
      const auto [input, forget, candidate, output] =
          (this->from_input(x) + this->from_state(h)).chunk(parts<4>, axis<-1>);
      const Tensor next_c = forget.sigmoid() * c + input.sigmoid() * candidate.tanh();
      return std::tuple{Tensor(output.sigmoid() * next_c.tanh()), next_c};
    } else {
      return std::tuple<detail::TensorFor<Step>, detail::TensorFor<Step>>();
    }
  }
};

/// Takes `no_bias`.
template <std::int64_t In, std::int64_t Hidden, auto... Tags>
struct GRUCell : detail::typed::RecurrentCell<detail::calls::RecurrentCell, 3, In, Hidden, Tags...> {
  /// The next `h`.
  template <Expr X, Expr H>
  auto operator()(const X& x, const H& h) const {
    using Step = decltype(detail::check<detail::calls::recurrent_step<In, Hidden>, X, H>());
    if constexpr (detail::passed<Step>) {
      const auto [x_reset, x_update, x_candidate] = this->from_input(x).chunk(parts<3>, axis<-1>);
      const auto [h_reset, h_update, h_candidate] = this->from_state(h).chunk(parts<3>, axis<-1>);
      const Tensor candidate = (x_candidate + (x_reset + h_reset).sigmoid() * h_candidate).tanh();
      return Tensor(candidate + (x_update + h_update).sigmoid() * (h - candidate));
    } else {
      return detail::TensorFor<Step>();
    }
  }
};

/// Takes `no_bias`, and `relu` in place of tanh.
template <std::int64_t In, std::int64_t Hidden, auto... Tags>
struct RNNCell : detail::typed::RecurrentCell<detail::calls::RNNCell, 1, In, Hidden, Tags...> {
  /// The next `h`.
  template <Expr X, Expr H>
  auto operator()(const X& x, const H& h) const {
    using Step = decltype(detail::check<detail::calls::recurrent_step<In, Hidden>, X, H>());
    if constexpr (!detail::passed<Step>) {
      return detail::TensorFor<Step>();
    } else if constexpr (detail::LayerOptions<detail::calls::RNNCell, Tags...>::tags.has(detail::Key::relu)) {
      return Tensor((this->from_input(x) + this->from_state(h)).relu());
    } else {
      return Tensor((this->from_input(x) + this->from_state(h)).tanh());
    }
  }
};

// The networks take `num_layers<N>`, `bidirectional`, `batch_first`, `dropout(p)` and `no_bias`.

/// `auto [y, h, c] = lstm(x)`, or `lstm(x, h, c)` to go on from a state.
template <std::int64_t In, std::int64_t Hidden, auto... Tags>
struct LSTM
    : detail::typed::RecurrentNetwork<detail::calls::LSTM, LSTMCell, detail::CellKind::lstm, In, Hidden, Tags...> {};

/// `auto [y, h] = gru(x)`, or `gru(x, h)`.
template <std::int64_t In, std::int64_t Hidden, auto... Tags>
struct GRU : detail::typed::RecurrentNetwork<detail::calls::GRU, GRUCell, detail::CellKind::gru, In, Hidden, Tags...> {
};

/// Is called like `GRU`. Also takes `relu`, in place of tanh.
template <std::int64_t In, std::int64_t Hidden, auto... Tags>
struct RNN : detail::typed::RecurrentNetwork<detail::calls::RNN, RNNCell, detail::CellKind::tanh, In, Hidden, Tags...> {
};

}  // namespace nn
}  // namespace tinygrad

// Layers whose weights may be quantised. Their shapes are in their types, and their formats are not: a layer takes the
// format of what `load_state_dict` gives it. Optional.
#pragma once

#include <cstdint>
#include <tinygrad.hpp>

#include "tinygrad/quant/any_weight.hpp"

namespace tinygrad {
namespace detail::calls {

/// Operands: the input, and a tensor with the shape of the weight.
struct quantized_linear {
  static constexpr Syntax syntax{.least_operands = 2, .operands = 2};
  static constexpr Outcome rule(const Signature& call) {
    return matrix_product(call.dtype(), call.shape(), call.shape(1).picking({1, 0}))
        .needs(is_float(call.dtype()), Problem::needs_floats);
  }
};

}  // namespace detail::calls

namespace nn {

/// A matrix in any `WeightFormat`. As floats it is a parameter; quantised, it is frozen. Copies share it.
template <std::int64_t Rows, std::int64_t Columns>
class QuantizedWeight : detail::quant::AnyWeight {
  static_assert(Rows > 0 && Columns > 0, "QuantizedWeight: needs at least one row and one column");

 public:
  /// Holds no matrix unless a state that is loaded has one for it.
  QuantizedWeight() : AnyWeight(Rows, Columns) {}

  /// Takes the values that `weights` has now. It can make Q8_0, Q4_0 and the float formats.
  template <Expr E>
  explicit QuantizedWeight(const E& weights, WeightFormat format = WeightFormat::f32)
      : AnyWeight(detail::detach(detail::var_of(Tensor<float, Rows, Columns>(weights.cast(dtype<float>))))) {
    convert(format);
  }

  using AnyWeight::convert;
  using AnyWeight::is_present;
  using AnyWeight::tinygrad_adopt;
  using AnyWeight::tinygrad_visit;

  [[nodiscard]] WeightFormat format() const { return encoding().format; }

  /// Whatever reads this decodes the weights as it goes, so they take memory as floats only if it is realized.
  [[nodiscard]] Tensor<float, Rows, Columns> dequantized() const {
    return detail::tensor_of<Tensor<float, Rows, Columns>>(values());
  }

  /// `x` times the transposed matrix, in the type of `x`. Only a quantised matrix rounds activations.
  template <Expr X>
  auto linear(const X& x, bool rounds_activations = true) const {
    using namespace detail;
    using Checked = decltype(check<calls::quantized_linear, X, Tensor<float, Rows, Columns>>());
    const Var input = var_of(x);
    const Override named(thread_context().operation, "linear");
    const Var result = ops::cast(product(input, rounds_activations), input.dtype());
    check_for_new_nan("", "linear", result, {input});
    return tensor_of<TensorFor<Checked>>(result);
  }
};

template <std::int64_t In, std::int64_t Out>
struct QuantizedLinear {
  QuantizedWeight<Out, In> weight;
  /// `bias.get()` is a `std::optional` of its tensor.
  detail::quant::OptionalBias<Out> bias;
  /// Whether each 32 inputs are rounded to 8 bits with one scale, which lets it multiply integers.
  bool rounds_activations = true;
  TINYGRAD_MODULE(QuantizedLinear, weight, bias);

  /// Starts as `Linear<In, Out, no_bias>` does, which costs nothing if it is loaded before it is used.
  QuantizedLinear() : weight(Linear<In, Out, no_bias>().weight) {}

  explicit QuantizedLinear(QuantizedWeight<Out, In> matrix) : weight(std::move(matrix)) {}

  template <auto... Tags>
  QuantizedLinear(const Linear<In, Out, Tags...>& layer, WeightFormat format) : weight(layer.weight, format) {
    if constexpr (Expr<decltype(layer.bias)>) bias = detail::quant::OptionalBias<Out>(detail::var_of(layer.bias));
  }

  template <Expr X>
  auto operator()(const X& x) const {
    auto y = weight.linear(x, rounds_activations);
    if (const auto shift = bias.get()) y = y + detail::in_type_of<X>(*shift);
    return y;
  }
};

template <std::int64_t Count, std::int64_t Width>
struct QuantizedEmbedding {
  QuantizedWeight<Count, Width> weight;
  TINYGRAD_MODULE(QuantizedEmbedding, weight);

  QuantizedEmbedding() : weight(Embedding<Count, Width>().weight) {}

  explicit QuantizedEmbedding(QuantizedWeight<Count, Width> table) : weight(std::move(table)) {}

  template <auto... Tags>
  QuantizedEmbedding(const Embedding<Count, Width, Tags...>& layer, WeightFormat format)
      : weight(layer.weight, format) {}

  /// Rows of floats.
  auto operator()(const Expr auto& indices) const { return Tensor(weight.dequantized()[indices]); }
};

}  // namespace nn
}  // namespace tinygrad

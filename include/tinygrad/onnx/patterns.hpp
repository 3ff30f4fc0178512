// Recognises the operations that exporters spell out in pieces, so that they reach the library's own kernels. It looks
// back from a node to those that made its inputs. Values are lazy, so a piece that nothing else reads is never
// computed.
#pragma once

#include <cmath>
#include <numbers>

#include "tinygrad/onnx/operators/normalizing_operators.hpp"
#include "tinygrad/onnx/operators/quantizing_operators.hpp"
#include "tinygrad/onnx/operators/reducing_operators.hpp"

namespace tinygrad::detail::onnx {

class Patterns {
 public:
  /// `plain` is what the node's own rule gave, which has checked its inputs.
  static Var better_than(const Var& plain, NodeCall& call) {
    if (!is_float(plain.dtype())) return plain;
    const Var better = Patterns(call).recognized();
    return better && better.dtype() == plain.dtype() && better.shape() == plain.shape() ? better : plain;
  }

 private:
  explicit Patterns(NodeCall& call) : call_(call), run_(call.run) {}

  Var recognized() {
    const Node& node = call_.node;
    const int result = node.outputs[0];
    if (node.type == "Div") return layer_norm(result, absent, absent);
    if (node.type == "Add") return scaled_layer_norm(node);
    if (node.type == "Mul") return activation(node);
    if (node.type == "Gemm" || node.type == "Conv") return integer_product(node);
    if (node.type != "MatMul") return {};
    const Var fused = attention(node);
    return fused ? fused : integer_product(node);
  }

  [[nodiscard]] int source(int value) const {
    for (const Node* node = nullptr; (node = run_.maker_of(value)) != nullptr && node->type == "Identity";)
      value = node->inputs[0];
    return value;
  }

  [[nodiscard]] int input(const Node& node, int position) const {
    return position < node.inputs.size() ? source(node.inputs[position]) : absent;
  }

  /// Null unless it is of this type, and the run has all of its inputs.
  [[nodiscard]] const Node* made_by(int value, std::string_view type) const {
    const Node* const node = run_.maker_of(value);
    const auto is_at_hand = [&](int each) { return each == absent || (run_.value(each) && run_.value(source(each))); };
    return node != nullptr && node->type == type && all_of(node->inputs, is_at_hand) ? node : nullptr;
  }

  [[nodiscard]] NodeCall call_of(const Node& node) const {
    Vector<Var> inputs;
    for (const int each : node.inputs) inputs.push_back(run_.value(each));
    return {run_, node, std::move(inputs)};
  }

  [[nodiscard]] Optional<double> scalar(int value) const {
    const Var x = run_.value(value);
    const Ref<const Known> known = x && x.numel() == 1 ? run_.folder.known(x) : Ref<const Known>();
    return known && !known->varies() ? known->elements[0].number.real() : Optional<double>();
  }

  /// To the digits that models write their constants with.
  static bool is_about(double given, double wanted) { return std::abs(given - wanted) <= 1e-6 * std::abs(wanted); }

  struct WithNumber {
    int value = absent;
    double number = 0;
  };

  /// The operands of an Add or a Mul, if one is a number.
  [[nodiscard]] WithNumber with_number(int value, std::string_view type) const {
    const Node* const node = made_by(value, type);
    for (int side = 0; node != nullptr && side < 2; ++side) {
      if (const Optional<double> number = scalar(node->inputs[side])) return {input(*node, 1 - side), *number};
    }
    return {};
  }

  /// `value` as another one times a number, which may be 1.
  [[nodiscard]] WithNumber scaled(int value) const {
    if (const WithNumber product = with_number(value, "Mul"); product.value != absent) return product;
    const Node* const quotient = made_by(value, "Div");
    const Optional<double> divisor = quotient != nullptr ? scalar(quotient->inputs[1]) : Optional<double>();
    return divisor ? WithNumber{input(*quotient, 0), 1 / *divisor} : WithNumber{value, 1};
  }

  /// A number, times a power of `x`, times other values.
  struct Factors {
    int x;
    double number = 1;
    double power = 0;
    Vector<int> others = {};
  };

  [[nodiscard]] Factors factors(int value, Factors found, int depth = 3) const {
    const Node* const product = depth > 0 ? made_by(value, "Mul") : nullptr;
    const Node* const power = made_by(value, "Pow");
    if (value == found.x) {
      found.power += 1;
    } else if (const Optional<double> number = scalar(value)) {
      found.number *= *number;
    } else if (product != nullptr) {
      return factors(input(*product, 1), factors(input(*product, 0), found, depth - 1), depth - 1);
    } else if (power != nullptr && input(*power, 0) == found.x && scalar(power->inputs[1]).value_or(0) > 0) {
      found.power += *scalar(power->inputs[1]);
    } else {
      found.others.push_back(value);
    }
    return found;
  }

  [[nodiscard]] bool is_monomial(int value, double number, int x, double power) const {
    const Factors found = factors(value, {x});
    return found.others.empty() && found.power == power && is_about(found.number, number);
  }

  // GELU and SiLU: x times a gate.

  [[nodiscard]] Var activation(const Node& product) const {
    for (const int gate : factors(product.outputs[0], {absent}).others) {
      const auto gated = [&](int x, double number) {
        const Factors found = factors(product.outputs[0], {x});
        return found.power == 1 && found.others == Vector<int>{gate} && found.number == number;
      };
      if (const Node* const sigmoid = made_by(gate, "Sigmoid"); sigmoid != nullptr && gated(input(*sigmoid, 0), 1))
        return checked<calls::silu>(run_.value(sigmoid->inputs[0]));
      const WithNumber curve = with_number(gate, "Add");
      if (curve.number != 1) continue;
      if (const Node* const erf = made_by(curve.value, "Erf")) {
        const auto [x, slope] = scaled(input(*erf, 0));
        if (is_about(slope, 1 / std::numbers::sqrt2) && gated(x, 0.5)) return checked<calls::gelu_erf>(run_.value(x));
      } else if (const Node* const tanh = made_by(curve.value, "Tanh")) {
        const int x = variable_of_cubic(input(*tanh, 0));
        if (x != absent && gated(x, 0.5)) return checked<calls::gelu>(run_.value(x));
      }
    }
    return {};
  }

  /// The x of sqrt(2 / pi) * (x + 0.044715 * x^3).
  [[nodiscard]] int variable_of_cubic(int value) const {
    const WithNumber outer = scaled(value);
    const Node* const sum =
        is_about(outer.number, std::sqrt(2 / std::numbers::pi)) ? made_by(outer.value, "Add") : nullptr;
    for (int side = 0; sum != nullptr && side < 2; ++side) {
      if (is_monomial(input(*sum, 1 - side), 0.044715, input(*sum, side), 3)) return input(*sum, side);
    }
    return absent;
  }

  // Layer norm: (x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon).

  /// Empty unless it is a ReduceMean that keeps its axes, and the host knows them.
  [[nodiscard]] Ints axes_of_mean(const Node* mean) const {
    if (mean == nullptr) return {};
    const NodeCall call = call_of(*mean);
    return call.flag("keepdims", true) && (!call[1] || run_.folder.known(call[1])) ? reduced_axes(call) : Ints();
  }

  [[nodiscard]] Var layer_norm(int value, int scale, int shift) const {
    const Node* const quotient = made_by(value, "Div");
    if (quotient == nullptr) return {};
    const Node* const centred = made_by(input(*quotient, 0), "Sub");
    const Node* const root = made_by(input(*quotient, 1), "Sqrt");
    if (centred == nullptr || root == nullptr) return {};
    const auto [variance, epsilon] = with_number(input(*root, 0), "Add");
    const Node* const mean = made_by(input(*centred, 1), "ReduceMean");
    const Node* const mean_square = made_by(variance, "ReduceMean");
    const Ints axes = axes_of_mean(mean);
    if (axes.empty() || axes != axes_of_mean(mean_square) || input(*mean, 0) != input(*centred, 0)) return {};
    if (!is_monomial(input(*mean_square, 0), 1, centred->outputs[0], 2)) return {};

    const Var x = run_.value(centred->inputs[0]);
    const auto fits = [&](int factor) {
      return factor == absent ||
             (broadcasts_to(run_.value(factor).shape(), x.shape()) && !run_.value(factor).is_bounded());
    };
    if (!fits(scale) || !fits(shift)) return {};
    return ops::cast(
        layer_normalized(ops::cast(x, computed_as(x.dtype())), axes, epsilon, run_.value(scale), run_.value(shift)),
        x.dtype());
  }

  [[nodiscard]] Var scaled_layer_norm(const Node& sum) const {
    for (const int side : {0, 1}) {
      const Node* const product = made_by(input(sum, side), "Mul");
      for (int factor = 0; product != nullptr && factor < 2; ++factor) {
        if (Var result = layer_norm(input(*product, factor), product->inputs[1 - factor], sum.inputs[1 - side]))
          return result;
      }
    }
    return {};
  }

  // Attention: softmax(q k' * scale + mask) v.

  struct Scores {
    Var q = {};
    Var k = {};
    double scale = 1;
    Var mask = {};
  };

  [[nodiscard]] Scores unmasked_scores(int value) const {
    const WithNumber outer = scaled(value);
    const Node* const product = made_by(outer.value, "MatMul");
    if (product == nullptr) return {};
    const WithNumber q = scaled(input(*product, 0));
    const WithNumber k = scaled(input(*product, 1));
    if (!run_.value(q.value) || !run_.value(k.value) || run_.value(k.value).rank() < 2) return {};
    const int last = run_.value(k.value).rank() - 1;
    return {run_.value(q.value), ops::transpose(run_.value(k.value), last - 1, last),
            outer.number * q.number * k.number};
  }

  [[nodiscard]] Scores scores(int value) const {
    const Node* const sum = made_by(value, "Add");
    const Node* const choice = made_by(value, "Where");
    for (const int side : {0, 1}) {
      Scores found = unmasked_scores(sum != nullptr      ? input(*sum, side)
                                     : choice != nullptr ? input(*choice, 1 + side)
                                                         : value);
      if (!found.q) continue;
      if (sum != nullptr) found.mask = run_.value(sum->inputs[1 - side]);
      if (choice == nullptr) return found;
      if (scalar(choice->inputs[2 - side]) != -infinity) continue;
      found.mask = ops::equal(run_.value(choice->inputs[0]), side == 0);
      return found;
    }
    return {};
  }

  [[nodiscard]] Var attention(const Node& product) const {
    int weights = input(product, 0);
    // PyTorch's exporters write Where(IsNaN(w), 0, w), for the rows that are masked out.
    const Node* const guard = made_by(weights, "Where");
    if (guard != nullptr) {
      const Node* const test = made_by(input(*guard, 0), "IsNaN");
      weights = input(*guard, 2);
      if (test == nullptr || input(*test, 0) != weights || scalar(guard->inputs[1]) != 0.0) return {};
    }
    const Node* const softmax = made_by(weights, "Softmax");
    if (softmax == nullptr) return {};
    const Var plain = run_.value(softmax->inputs[0]);
    const int rank = plain.rank();
    if (rank < 3 || axis_from_front(call_of(*softmax).integer("axis", softmax->opset < 13 ? 1 : -1), rank) != rank - 1)
      return {};
    const auto [q, k, scale, mask] = scores(input(*softmax, 0));
    const Var v = call_[1];
    const auto has_all_heads = [&](const Var& x) {
      return x.rank() == rank && x.shape().slice(0, rank - 2) == plain.shape().slice(0, rank - 2);
    };
    if (!q || !has_all_heads(q) || !has_all_heads(k) || !has_all_heads(v) || !std::isfinite(scale)) return {};
    if (q.shape()[rank - 2] != plain.shape()[rank - 2] || k.shape()[rank - 2] != plain.shape()[rank - 1]) return {};
    return attended(q, k, v, mask, scale, guard != nullptr);
  }

  // A product of two dequantised tensors is one of their integers, scaled afterwards.

  struct Quantized {
    Var integers = {};
    Var scale = {};
    Var zero = {};
  };

  /// Nothing unless it has bytes, and one scale for all or for each position along `axis`.
  [[nodiscard]] Quantized quantized(int value, i64 axis) const {
    const Node* const node = made_by(value, "DequantizeLinear");
    if (node == nullptr) return {};
    const NodeCall call = call_of(*node);
    const bool has_fit_scales =
        call[1].numel() == 1 || (axis >= 0 && axis_from_front(call.integer("axis", 1), call[0].rank()) == axis);
    if (bytes_of(call[0].dtype()) != 1 || call.integer("block_size", 0) != 0 || !has_fit_scales) return {};
    return {call[0], scalar_or_vector(call[1]), call[2]};
  }

  [[nodiscard]] Var integer_product(const Node& node) const {
    const bool is_convolution = node.type == "Conv";
    const Var right = call_[1];
    const i64 outputs_axis = is_convolution || call_.flag("transB") ? 0 : right.rank() - 1;
    const Quantized a = quantized(input(node, 0), -1);
    const Quantized b = quantized(input(node, 1), outputs_axis);
    if (!a.integers || !b.integers || right.rank() < 2 || right.numel() == 0 || call_[0].dtype() != DType::f32)
      return {};
    constexpr i64 most_terms = INT32_MAX / (255 * 255);
    if (right.numel() / right.shape()[outputs_axis] > most_terms) return {};

    const auto multiply = [&](const Var& x, const Var& y) {
      return scaled_sums(integer_matmul(call_, x, y, a.zero, b.zero), a.scale, b.scale);
    };
    if (node.type == "MatMul") return multiply(a.integers, b.integers);
    if (node.type == "Gemm") return gemm_with(call_, a.integers, b.integers, multiply);
    const auto by_channel = [&](const Var& vector) { return ops::along(ops::flatten(vector), 1, right.rank()); };
    const Var sums =
        scaled_sums(integer_convolution(call_, a.integers, b.integers, a.zero, b.zero), a.scale, by_channel(b.scale));
    return call_[2] ? sums + by_channel(call_[2]) : sums;
  }

  NodeCall& call_;
  Run& run_;
};

}  // namespace tinygrad::detail::onnx

// A graph written out as words, with numbered inputs. It is both what the scheduler reads and the key of its cache.
#pragma once

#include <span>

#include "tinygrad/base/origin.hpp"
#include "tinygrad/ir/verify.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

struct Output {
  static constexpr int nothing = -1;
  int step = 0;
  int replaces = nothing;  ///< an input whose storage this output may take
  bool discarded = false;  ///< computed and stored, but not handed back

  friend bool operator==(const Output&, const Output&) = default;
};

struct Computation {
  Vector<i64> words;
  Vector<Output> outputs;
  Vector<Origin> origins;  ///< by step; no part of a key, as they change no kernel

  [[nodiscard]] int steps() const { return origins.size(); }

  /// Appends a step whose operands are earlier steps, and returns its position.
  int append(Op op, DType dtype, int region, const Ints& shape, Span<const i64> operands, Span<const i64> attributes,
             Span<const i64> lengths = {}) {
    words.append({static_cast<i64>(op), static_cast<i64>(dtype), region});
    for (const Span<const i64> list : {Span<const i64>(shape), operands, attributes, lengths}) {
      words.push_back(list.size());
      words.append(list);
    }
    origins.push_back({});
    return steps() - 1;
  }
};

/// What is left of an operation that has an operand or a result without elements, or nothing if it has none.
/// Kernels therefore never meet an empty loop or buffer.
inline Node without_empty_tensors(Graph& graph, Node node) {
  const auto filled = [&](Number value) {
    return graph.make(Op::constant, node->type, {}, {value.bits}, node->shape, 0, node->lengths);
  };
  if (node->shape.product() == 0) return node->op == Op::input ? Node() : filled(0);
  Nodes operands = node->operands;
  if (operands.erase_if([](Node operand) { return operand->shape.product() == 0; }) == 0) return {};
  switch (node->op) {
    case Op::cat:
    case Op::collective: return remade(node, node->op, operands, node->attributes);
    case Op::scatter: return node[0];
    case Op::reduce: return filled(identity_of(combiner_of(node), node.dtype()));
    default: return filled(0);
  }
}

/// A computation as nodes.
struct Decoded {
  Nodes inputs;            ///< by position
  Nodes outputs;           ///< a rewrite may leave one that is an input, or the same as another
  Vector<Origin> origins;  ///< by the id of a node
};

/// Verifies each step as it is written, and all that `rule`, which returns each node or its replacement, makes of it.
inline Decoded decode(Graph& graph, const Computation& computation, FunctionRef<Node(Node)> rule) {
  Span<const i64> words = computation.words;
  const auto take = [&](i64 count) {
    ensure(count >= 0 && count <= words.size(), "a computation has whole steps");
    const Span<const i64> taken = words.first(static_cast<int>(count));
    words = words.from(taken.size());
    return taken;
  };
  Nodes steps;
  const auto earlier = [&](i64 step) {
    ensure(step >= 0 && step < steps.size(), "a computation names only steps that come before");
    return steps[step];
  };

  Decoded decoded;
  while (!words.empty()) {
    const Span<const i64> head = take(3);
    const Ints shape(take(take(1)[0]));
    Nodes operands;
    for (const i64 step : take(take(1)[0])) operands.push_back(earlier(step));
    const Span<const i64> attributes = take(take(1)[0]);
    const Span<const i64> lengths = take(take(1)[0]);
    const Node node = graph.make(static_cast<Op>(head[0]), {static_cast<DType>(head[1])}, std::move(operands),
                                 {attributes.begin(), attributes.end()}, shape, static_cast<int>(head[2]),
                                 {lengths.begin(), lengths.end()});
    TensorVerifier::verify(node);
    if (node->op == Op::input) {
      ensure(position_of(node) == decoded.inputs.size(), "the inputs of a computation are numbered in order");
      decoded.inputs.push_back(node);
    }

    const int first_new = graph.size();
    const Node simpler = without_empty_tensors(graph, node);
    steps.push_back(simpler ? simpler : rule(node));
    ensure(steps.back()->type == node->type && steps.back()->shape == shape, "a rewrite keeps type and shape");
    ensure(steps.back()->lengths == node->lengths, "a rewrite keeps lengths");
    for (int id = first_new; id < graph.size(); ++id) TensorVerifier::verify(graph[id]);
    while (decoded.origins.size() < graph.size()) decoded.origins.push_back(computation.origins[steps.size() - 1]);
  }
  for (const Output& output : computation.outputs) {
    ensure(output.replaces >= Output::nothing && output.replaces < decoded.inputs.size(),
           "an output replaces an input or nothing");
    decoded.outputs.push_back(earlier(output.step));
  }
  return decoded;
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

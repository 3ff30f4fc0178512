// Attention as one primitive, which stores no scores. Each of its results is a node of its own, and the nodes that
// share their operands become one kernel.
#pragma once

#include "tinygrad/ir/kernel.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// The first attribute. A weight is `exp(score - peak) * reciprocal_total`: one logarithm of both would lose the total
/// beside a mask of -1e9.
enum class AttentionResult : std::uint8_t {
  output,
  peak,
  reciprocal_total,
  query_gradient,
  key_gradient,
  value_gradient
};

/// The second attribute: which query sees which key as its last.
enum class Causality : std::uint8_t {
  none,
  upper_left,   ///< the first sees the first
  lower_right,  ///< the last sees the last
};

inline AttentionResult attention_result_of(Node node) { return static_cast<AttentionResult>(node->attributes[0]); }

/// The operands of the primitive, which share their batch axes. Only a gradient has the last four.
struct AttentionOperand {
  enum : int {
    queries,  ///< (..., query, channel)
    keys,     ///< (..., key, channel)
    values,   ///< (..., key, value channel)
    scale,    ///< a scalar
    mask,     ///< (..., query, key): true attends, and floats are added to the scores
    output_gradient,
    output,
    peak,  ///< (..., query, 1), like the next
    reciprocal_total,
    count,
  };
};

/// What an attention kernel computes. Its nodes have an expression for each operand, and then the other members here.
/// An axis of extent 1 is the constant 0.
struct Attention {
  explicit Attention(const Kernel& kernel) : Attention(kernel.stores[0].value) {}

  Node operator[](int operand) const { return node[operand]; }

  Node node;
  Node query;
  Node key;
  Node channel;
  Node value_channel;
  Node query_count;
  Node key_count;
  Causality causality;

 private:
  explicit Attention(Node any)
      : node(any),
        query(any[AttentionOperand::count]),
        key(any[AttentionOperand::count + 1]),
        channel(any[AttentionOperand::count + 2]),
        value_channel(any[AttentionOperand::count + 3]),
        query_count(any[AttentionOperand::count + 4]),
        key_count(any[AttentionOperand::count + 5]),
        causality(static_cast<Causality>(any->attributes[1])) {}
};

/// Where `kernel` stores `result`, or nothing if it does not.
inline Node target_of(const Kernel& kernel, AttentionResult result) {
  for (const Store& store : kernel.stores) {
    if (attention_result_of(store.value) == result) return store.target;
  }
  return {};
}

inline bool gives_gradients(const Kernel& kernel) {
  return attention_result_of(kernel.stores[0].value) >= AttentionResult::query_gradient;
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

// Attention as one primitive, which stores no scores. Each of its results is a node of its own, and the nodes that
// share their operands become one kernel.
#pragma once

#include "tinygrad/ir/kernel.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// The first attribute. A weight is `exp(score - peak) * reciprocal_total`: one logarithm of both would lose the total
/// beside a mask of -1e9. Only the same device's kernels read a peak, so its unit is theirs to choose.
enum class AttentionResult : std::uint8_t {
  output,
  peak,
  reciprocal_total,
  query_gradient,
  key_gradient,
  value_gradient
};

constexpr bool is_statistic(AttentionResult result) {
  return result == AttentionResult::peak || result == AttentionResult::reciprocal_total;
}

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
    mean_slope,  ///< (..., query, 1), like the next two: the output times its gradient, summed over the channels
    peak,
    reciprocal_total,
    count,
  };
};

/// What an attention kernel computes. Its nodes have an expression for each operand, and then the other members here.
/// An axis of extent 1 is the constant 0.
struct Attention {
  explicit Attention(const Kernel& kernel) : Attention(kernel.stores[0].value) {}

  Node operator[](int operand) const { return node[operand]; }

  [[nodiscard]] bool has_mask() const {
    const Node mask = node[AttentionOperand::mask];
    return mask.dtype() != DType::boolean || !is_true(mask);
  }

  /// The last key that the first query sees, if attention is causal.
  [[nodiscard]] Node diagonal() const {
    return causality == Causality::lower_right ? key_count - query_count : constant_like(key, 0);
  }

  /// Whether causality lets the query at one position see the key at another.
  [[nodiscard]] Node is_in_order(Node query_position, Node key_position) const {
    return causality == Causality::none ? truth(node.graph(), true) : key_position <= query_position + diagonal();
  }

  /// Of the keys before `end`, those from this one on are hidden from all queries before `query_end`.
  [[nodiscard]] Node key_end_for(Node query_end, Node end) const {
    return causality == Causality::none ? end : minimum(end, query_end + diagonal());
  }
  [[nodiscard]] Node key_end_for(Node query_end) const { return key_end_for(query_end, key_count); }

  Node node;
  Node query;
  Node key;
  Node channel;
  Node value_channel;
  Node query_count;
  Node key_count;
  Causality causality;
  DType operand_type;  ///< the third attribute: it holds the queries, the keys, the values and the gradient from above

 private:
  explicit Attention(Node any)
      : node(any),
        query(any[AttentionOperand::count]),
        key(any[AttentionOperand::count + 1]),
        channel(any[AttentionOperand::count + 2]),
        value_channel(any[AttentionOperand::count + 3]),
        query_count(any[AttentionOperand::count + 4]),
        key_count(any[AttentionOperand::count + 5]),
        causality(static_cast<Causality>(any->attributes[1])),
        operand_type(static_cast<DType>(any->attributes[2])) {}
};

// A query that sees no key gives zeros.
inline Node shift_for(Node peak) { return select(equal(peak, -infinity), 0.0, peak); }
inline Node reciprocal_of(Node total) { return select(equal(total, 0.0), total, divide(1.0, total)); }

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

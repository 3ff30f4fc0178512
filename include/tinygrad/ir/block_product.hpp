// The product of quantised activations and quantised weights. Both are small integers, called codes, in groups that
// share a scale. The codes of a group are multiplied and summed as integers, and the groups are summed as floats.
#pragma once

#include "tinygrad/ir/kernel.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// A weight is `scale * code + offset` or, if there are no offsets, `scale * (code - 2^(bits - 1))`. The attributes are
/// `bits` and whether there are offsets. The result is (..., column).
struct BlockOperand {
  enum : int {
    codes,   ///< (..., group, code): int8, stored in row-major order
    scales,  ///< (..., group)
    /// (..., group): the sum of a group's codes, times its scale if there are offsets, and else times -2^(bits - 1)
    totals,
    weight_words,    ///< (column, group, code / 4): four codes without a sign, the first in the lowest byte
    weight_scales,   ///< (column, group)
    weight_offsets,  ///< (column, group)
    count,
  };
};

inline constexpr int codes_per_word = 4;

/// The number of columns is a multiple of this, which is whole vectors on any CPU.
inline constexpr i64 block_columns = 16;

/// What a kernel of this form computes. Its node has an expression for each operand, and then the two inner axes.
struct BlockProduct {
  explicit BlockProduct(const Kernel& kernel)
      : node(kernel.find(Op::block_product)[0]),
        group(node[BlockOperand::count]),
        code(node[BlockOperand::count + 1]),
        bits(static_cast<int>(node->attributes[0])),
        has_offsets(node->attributes[1] != 0) {
    for (const Node axis : kernel.outer) {
      Nodes& side = depends_on(node[BlockOperand::codes], axis) ? rows : columns;
      side.push_back(axis);
    }
  }

  Node operator[](int operand) const { return node[operand]; }
  [[nodiscard]] int words() const { return static_cast<int>(extent_of(code)) / codes_per_word; }

  /// The codes of the activations that make up word number `word` of a group.
  [[nodiscard]] Node code_word(Node word) const {
    Nodes bytes;
    for (int i = 0; i < codes_per_word; ++i)
      bytes.push_back(substitute(node[BlockOperand::codes], code, word * codes_per_word + i));
    return node.graph().make(Op::word, {DType::i32}, bytes);
  }

  [[nodiscard]] Node weight_word(Node word) const {
    return substitute(node[BlockOperand::weight_words], code, word * codes_per_word);
  }

  Node node;
  Node group;  ///< the constant 0 if there is only one
  Node code;
  int bits;
  bool has_offsets;
  Nodes rows;
  Nodes columns;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

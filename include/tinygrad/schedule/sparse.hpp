// Keeps a sparse gradient from being written out as a dense tensor.
#pragma once

#include "tinygrad/ir/kernel.hpp"

namespace tinygrad::detail {

/// Adds what is scattered into zeros, such as an embedding's gradient, straight into the other term of its sum.
inline Node with_sparse_sum(Node sum) {
  for (int side = 0; sum->op == Op::add && side < 2; ++side) {
    const Node sparse = sum[side];
    if (sparse->op != Op::scatter || combiner_of(sparse) != Op::add || !is_literal(sparse[0], 0) ||
        sparse->segment != sum->segment)
      continue;
    return sum.graph().make(Op::scatter, sum->type, {sum[1 - side], sparse[1], sparse[2]}, sparse->attributes,
                            sum->shape, sum->segment);
  }
  return sum;
}

}  // namespace tinygrad::detail

// Keeps a sparse gradient from being written out as a dense tensor.
#pragma once

#include "tinygrad/ir/kernel.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// Rewrites `dense + scatter_add(zeros, indices, updates)`, as in the gradient of a tied embedding, into a scatter into
/// `dense`. The bits stay the same, because the updates of each place are still summed apart and then added once:
/// indices (7, 2, 7) with updates (a, b, c) become updates (0, b, a + c).
class SparseSum {
 public:
  /// `sum`, or what replaces it.
  static Node rewritten(Node sum) {
    for (int side = 0; sum->op == Op::add && sum->lengths.empty() && side < 2; ++side) {
      if (is_sparse(sum[side]) && sum[side]->region == sum->region) return SparseSum(sum[side]).onto(sum[1 - side]);
    }
    return sum;
  }

 private:
  /// Whole rows of zeros are scattered into, and few of them.
  static bool is_sparse(Node term) {
    constexpr i64 least_ratio = 4;
    if (term->op != Op::scatter || combiner_of(term) != Op::add || !is_literal(term[0], 0)) return false;
    if (!term->lengths.empty() || !term[1]->lengths.empty()) return false;
    const i64 updates = term[2]->shape.product();
    return term[1]->op == Op::expand && Number(updates).fits(DType::i32) &&
           updates * least_ratio <= term->shape.product();
  }

  explicit SparseSum(Node scatter) : scatter_(scatter), axis_(axis_of(scatter)) {}

  [[nodiscard]] Node onto(Node dense) const {
    const Node indices = scatter_[1];
    const Node updates = scatter_[2];
    const Node slots = make(Op::expand, DType::i32, indices->shape, {last_equal(indices[0])});
    const Node totals = scatter(Op::add, filled(updates.dtype(), updates->shape, 0), slots, updates);
    // The zeros that are left out would have turned -0 into 0.
    const Node base = make(Op::add, dense.dtype(), dense->shape, {dense, scatter_[0]});
    return scatter(Op::add, base, indices, totals);
  }

  /// For each of `indices`, the position of the last one that equals it, or -1 if it is out of range.
  [[nodiscard]] Node last_equal(Node indices) const {
    const Ints& shape = indices->shape;
    const Node counting = make(Op::iota, DType::i32, {shape[axis_]});
    const Node along =
        make(Op::reshape, DType::i32, Ints::filled(shape.size(), 1).with(axis_, shape[axis_]), {counting});
    // Counting from 1 tells positions from the 0 that an index out of range reads.
    const Node one = filled(DType::i32, shape, 1);
    const Node numbers = make(Op::add, DType::i32, shape, {make(Op::expand, DType::i32, shape, {along}), one});
    const Node table = filled(DType::i32, shape.with(axis_, scatter_->shape[axis_]), 0);
    const Node last =
        make(Op::gather, DType::i32, shape, {scatter(Op::where, table, indices, numbers), indices}, {axis_});
    return make(Op::sub, DType::i32, shape, {last, one});
  }

  [[nodiscard]] Node make(Op op, DType dtype, const Ints& shape, Nodes operands = {},
                          Attributes attributes = {}) const {
    return scatter_.graph().make(op, {dtype}, std::move(operands), std::move(attributes), shape, scatter_->region);
  }

  [[nodiscard]] Node filled(DType dtype, const Ints& shape, Number value) const {
    return make(Op::constant, dtype, shape, {}, {value.as(dtype).bits});
  }

  [[nodiscard]] Node scatter(Op combiner, Node base, Node indices, Node updates) const {
    return make(Op::scatter, base.dtype(), base->shape, {base, indices, updates}, {static_cast<i64>(combiner), axis_});
  }

  Node scatter_;
  i64 axis_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

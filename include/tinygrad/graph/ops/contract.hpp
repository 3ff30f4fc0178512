// Matrix products and einsum, as contractions over labelled axes.
#pragma once

#include "tinygrad/graph/ops/reduce.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::ops {

/// Narrow floats are multiplied, summed and returned as float32, so that a bias is added before rounding.
TINYGRAD_OUTLINE inline Var contract(const Var& a, const Var& b, const Contraction& contraction, const Ints& shape) {
  const DType common = promote(a.dtype(), b.dtype());
  const DType working = common == DType::boolean ? DType::i32 : computed_as(common);
  return primitive(Op::contract, working, shape, {cast(a, working), cast(b, working)}, encode(contraction));
}

/// A tensor with a label for each axis. An axis of extent 1 broadcasts against others with its label.
struct Labelled {
  Var tensor;
  Ints labels;
};

/// Sums the product over every label that is not in `wanted`. No label is repeated within an operand.
TINYGRAD_OUTLINE inline Var product(const Labelled& a, const Labelled& b, const Ints& wanted) {
  Ints labels = wanted;
  Contraction contraction{Ints::filled(wanted.size(), 1), {}};
  for (int side = 0; side < 2; ++side) {
    const Labelled& operand = side == 0 ? a : b;
    for (int axis = 0; axis < operand.labels.size(); ++axis) {
      const i64 extent = operand.tensor.shape()[axis];
      Subscript& subscript = contraction.subscripts[side].push_back({});
      if (extent == 1) continue;
      if (!labels.contains(operand.labels[axis])) {
        labels.push_back(operand.labels[axis]);
        contraction.loops.push_back(1);
      }
      subscript.major = labels.find(operand.labels[axis]);
      contraction.loops[subscript.major] = extent;
    }
  }
  for (int loop = 0; loop < wanted.size(); ++loop) contraction.subscripts[Contraction::result].push_back({loop});
  return contract(a.tensor, b.tensor, contraction, contraction.loops.slice(0, wanted.size()));
}

/// With `b_transposed`, the last two axes of `b` are read the other way round.
TINYGRAD_OUTLINE inline Var matmul(const Var& a, const Var& b, bool b_transposed = false) {
  constexpr i64 m = 1;
  constexpr i64 k = 2;
  constexpr i64 n = 3;
  const auto batch = [](int rank) { return Ints::counting(2 - rank, 0); };
  const Ints rows = a.rank() > 1 ? Ints{m} : Ints{};
  const Ints columns = b.rank() > 1 ? Ints{n} : Ints{};
  return product({a, batch(a.rank()) + rows + Ints{k}},
                 {b, batch(b.rank()) + (b_transposed ? columns + Ints{k} : Ints{k} + columns)},
                 batch(std::max(a.rank(), b.rank())) + rows + columns);
}

/// Takes the diagonal wherever a label is repeated, and sums the axes whose labels are not in `needed`.
inline Labelled simplified(Labelled x, const Ints& needed) {
  for (int axis = 0; axis < x.labels.size(); ++axis) {
    const i64 label = x.labels[axis];
    const int first = x.labels.find(label);
    if (first < axis)
      return simplified({diagonal(x.tensor, first, axis, 0), x.labels.erasing(axis).erasing(first) + Ints{label}},
                        needed);
  }
  Ints unused;
  for (int axis = 0; axis < x.labels.size(); ++axis) {
    if (!needed.contains(x.labels[axis])) unused.push_back(axis);
  }
  return {reduce(Op::add, x.tensor, unused, false, computed_as(x.tensor.dtype())),
          reduced_shape(x.labels, unused, false)};
}

/// Contracts from left to right. The operands have one type.
inline Var einsum(const Vector<Labelled>& operands, const Ints& wanted) {
  // Those of `labels` that the result or an operand from `first` on has.
  const auto still_needed = [&](const Ints& labels, int first, const Ints& also = {}) {
    Ints kept;
    for (const i64 label : labels) {
      bool needed = wanted.contains(label) || also.contains(label);
      for (int i = first; i < operands.size(); ++i) needed = needed || operands[i].labels.contains(label);
      if (needed && !kept.contains(label)) kept.push_back(label);
    }
    return kept;
  };
  Labelled total = simplified(operands[0], still_needed(operands[0].labels, 1));
  for (int i = 1; i < operands.size(); ++i) {
    const Labelled next = simplified(operands[i], still_needed(operands[i].labels, i + 1, total.labels));
    Ints kept = still_needed(total.labels, i + 1);
    for (const i64 label : still_needed(next.labels, i + 1)) {
      if (!kept.contains(label)) kept.push_back(label);
    }
    if (i + 1 == operands.size()) kept = wanted;
    total = {product(total, next, kept), kept};
  }
  Ints order;
  for (const i64 label : wanted) order.push_back(total.labels.find(label));
  return permute(total.tensor, order);
}

}  // namespace tinygrad::detail::ops
TINYGRAD_END_COLD

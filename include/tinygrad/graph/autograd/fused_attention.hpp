// Attention as one primitive. The composition in ops/neural.hpp serves all else: float64, more channels than a GPU's
// group has room for, the gradient of a mask, and second derivatives.
#pragma once

#include "tinygrad/graph/autograd/long_attention.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::ops {

/// Null if none of them has one.
inline const Placement* device_of(const Vector<Var>& operands) {
  const Placement* device = nullptr;
  for (const Var& x : operands) device = device != nullptr ? device : x.value->device;
  return device;
}

/// The operands of the primitive up to the mask, spread over the batch axes of a result of `shape`.
inline Vector<Var> attention_operands(const Var& q, const Var& k, const Var& v, const Var& mask, const Var& scale,
                                      const Ints& shape) {
  const int rank = shape.size();
  const int heads = rank - 3;
  const DType mask_type = mask && mask.dtype() != DType::boolean ? DType::f32 : DType::boolean;
  Vector<Var> operands{q, k, v, cast(mask ? mask : true, mask_type)};
  Lengths batch;
  for (int axis = 0; axis < rank - 2; ++axis) batch.push_back(Length::fixed(shape[axis]));
  for (Var& x : operands) {
    x = reshape(x, with_rank(x.shape(), rank));
    const bool is_grouped = heads >= 0 && x.shape()[heads] > 1 && x.shape()[heads] < shape[heads];
    if (is_grouped) x = repeat(x, heads, shape[heads] / x.shape()[heads], true);
    for (int axis = 0; axis < batch.size(); ++axis) meet(batch[axis], x.length(axis));
  }
  Length queries = operands[0].length(rank - 2);
  Length keys = operands[1].length(rank - 2);
  meet(keys, operands[2].length(rank - 2));
  meet(queries, operands[3].length(rank - 2));
  meet(keys, operands[3].length(rank - 1));

  const auto spread = [&](const Var& x, const Ints& extents, const Length& rows, const Length& columns) {
    Lengths lengths = batch;
    lengths.append({rows, columns});
    lengths = LengthRule::without_fixed(std::move(lengths));
    return with_lengths(expand(x, shape.slice(0, rank - 2) + extents, lengths), lengths);
  };
  for (int i = 0; i < 3; ++i) {
    const Var& x = operands[i];
    operands[i] = spread(x, x.shape().slice(rank - 2), i == 0 ? queries : keys, x.length(rank - 1));
  }
  operands[3] = spread(operands[3], {shape[rank - 2], k.shape()[k.rank() - 2]}, queries, keys);
  operands.insert(AttentionOperand::scale, cast(scale, DType::f32));
  return operands;
}

/// Without history. The result has the lengths of `model`, and its shape but for `channels`. A GPU stores all but the
/// statistics in the type of the operands.
inline Var attention_result(AttentionResult result, Vector<Var> operands, const Scoring& scoring, const Var& model,
                            i64 channels) {
  for (Var& operand : operands) operand = detach(operand);
  Lengths lengths = model.lengths();
  if (model.is_bounded()) lengths.back() = Length::fixed(channels);
  const DType stored = is_statistic(result) || device_of(operands)->is_cpu ? DType::f32 : scoring.operand_type;
  const Attributes attributes{static_cast<i64>(result), static_cast<i64>(scoring.causality),
                              static_cast<i64>(scoring.operand_type)};
  return cast(primitive(Op::attention, stored, model.shape().with(model.rank() - 1, channels), std::move(operands),
                        attributes, std::move(lengths)),
              DType::f32);
}

/// `statistics` are the peak and the reciprocal total. Differentiating the result goes through the composition.
inline Var attention_gradient(const Backward& step, const Vector<Var>& statistics, const Scoring& scoring) {
  const int operand = step.operand;
  Vector<Var> inputs = step.x;
  inputs.push_back(step.dy);
  Vector<Var> operands = inputs;
  const int rank = step.y.rank();
  operands.push_back(contiguous(sum(detach(step.dy) * detach(step.y), {rank - 1}), row_major(rank)));
  operands.append(statistics);
  const auto result = static_cast<AttentionResult>(static_cast<int>(AttentionResult::query_gradient) + operand);
  const Var gradient = attention_result(result, operands, scoring, step.x[operand], step.x[operand].shape().back());

  const auto attend = [scoring](const Vector<Var>& x) {
    return attention_of_any_length(x[0], x[1], x[2], x[AttentionOperand::mask], scoring);
  };
  const auto differentiate = [attend, operand](const Vector<Var>& x) {
    return gradient_by_recomputing(attend, x, operand, x[AttentionOperand::output_gradient]);
  };
  return with_gradient(gradient, inputs, [differentiate](const Backward& second) {
    return gradient_by_recomputing(differentiate, second.x, second.operand, second.dy);
  });
}

/// The result has `shape`. `mask` is as for `attention`.
inline Var scaled_dot_product_attention(const Var& q, const Var& k, const Var& v, const Var& mask,
                                        const Scoring& scoring, const Ints& shape) {
  const Placement* const device = device_of({q, k, v});
  const bool has_room = device != nullptr && std::max(q.shape().back(), shape.back()) <= device->attention_channels;
  const bool learns_mask = mask && mask.history && !thread_context().no_grad;
  const bool is_empty = q.numel() == 0 || k.numel() == 0 || v.numel() == 0;
  if (!has_room || q.dtype() != DType::f32 || learns_mask || is_empty)
    return attention_of_any_length(q, k, v, mask, scoring);

  const Vector<Var> operands = attention_operands(q, k, v, mask, scoring.scale, shape);
  const auto result = [&](AttentionResult which, i64 channels) {
    return attention_result(which, operands, scoring, operands[AttentionOperand::queries], channels);
  };
  const Var output = result(AttentionResult::output, shape.back());
  const Vector<Var> statistics{result(AttentionResult::peak, 1), result(AttentionResult::reciprocal_total, 1)};
  return with_gradient(output, operands, [statistics, scoring](const Backward& step) {
    return attention_gradient(step, statistics, scoring);
  });
}

}  // namespace tinygrad::detail::ops
TINYGRAD_END_COLD

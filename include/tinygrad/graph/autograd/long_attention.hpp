// Attention over long sequences, a block of queries at a time. Only one block's scores exist at once, and the backward
// pass computes them again, so memory grows with the length and not with its square.
#pragma once

#include <algorithm>
#include <utility>

#include "tinygrad/graph/autograd/backward.hpp"
#include "tinygrad/graph/ops/neural.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::ops {

using Composition = Closure<Var(const Vector<Var>&)>;

/// The gradient of `compose(inputs)` by one of them, from running it again. All of it must depend on the first input.
inline Var gradient_by_recomputing(const Composition& compose, Vector<Var> inputs, int operand, const Var& dy) {
  Var source;
  Var weighted;
  {
    const Override with_history(thread_context().no_grad, false);
    source = inputs[operand] = alias(inputs[operand]);
    inputs[0] = contiguous(inputs[0]);  // Or the scheduler would see the same work twice, and keep the first.
    weighted = sum(compose(inputs) * dy);
  }
  return source_gradients(weighted, {source})[0];
}

/// `compose(inputs)`, keeping nothing in between for the backward pass.
inline Var recomputed(const Composition& compose, const Vector<Var>& inputs) {
  const auto rule = [compose](const Backward& step) {
    return gradient_by_recomputing(compose, step.x, step.operand, step.dy);
  };
  Vector<Var> plain = inputs;
  for (Var& input : plain) input = detach(input);
  return with_gradient(compose(plain), inputs, rule);
}

/// `mask` is as for `attention`.
inline Var attention_of_any_length(const Var& q, const Var& k, const Var& v, const Var& mask, const Scoring& scoring) {
  constexpr i64 block = 256;
  const i64 queries = q.shape()[q.rank() - 2];
  const i64 keys = k.shape()[k.rank() - 2];
  Var positions = last_visible_keys(q, k, scoring.causality);
  const bool has_lengths = q.length(q.rank() - 2).varies() || k.length(k.rank() - 2).varies();
  if (queries < 4 * block || keys < block || has_lengths) return attention(q, k, v, mask, positions, scoring);

  const bool is_causal = static_cast<bool>(positions);
  const i64 diagonal = scoring.causality == Causality::lower_right ? keys - queries : 0;
  // Read from memory, the positions leave the blocks' kernels alike.
  if (is_causal) positions = contiguous(positions);
  const auto part = [](const Var& x, int from_last, i64 start, i64 length) {
    const int along = x.rank() - 1 - from_last;
    return along < 0 || x.shape()[along] == 1 ? x : slice(x, along, start, length);
  };
  Vector<Var> results;
  for (i64 start = 0; start < queries; start += block) {
    const i64 count = std::min(block, queries - start);
    // Later keys are hidden from these queries. Dropping them by quarters keeps the kernels few.
    const i64 seen = is_causal ? std::clamp<i64>(round_up(start + count + diagonal, ceil_div(keys, 4)), 1, keys) : keys;
    Vector<Var> inputs{part(q, 1, start, count), part(k, 1, 0, seen), part(v, 1, 0, seen)};
    if (mask) inputs.push_back(part(part(mask, 1, start, count), 0, 0, seen));
    const Var own = is_causal ? slice(positions, 0, start, count) : Var();
    const auto attend = [own, scoring](const Vector<Var>& x) {
      return attention(x[0], x[1], x[2], x.size() > 3 ? x[3] : Var(), own, scoring);
    };
    results.push_back(recomputed(attend, inputs));
  }
  return cat(results, results[0].rank() - 2);
}

}  // namespace tinygrad::detail::ops
TINYGRAD_END_COLD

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

/// `compose(inputs)`, keeping nothing in between for the backward pass. All of that must depend on the first input.
inline Var recomputed(const Composition& compose, const Vector<Var>& inputs) {
  const auto rule = [compose](const Backward& step) {
    Vector<Var> again = step.x;
    Var source;
    Var weighted;
    {
      const Override with_history(thread_context().no_grad, false);
      source = again[step.operand] = alias(again[step.operand]);
      again[0] = contiguous(again[0]);  // Or the scheduler would see the same work twice, and keep the first.
      weighted = sum(compose(again) * step.dy);
    }
    return source_gradients(weighted, {source})[0];
  };
  Vector<Var> plain = inputs;
  for (Var& input : plain) input = detach(input);
  return with_gradient(compose(plain), inputs, rule);
}

/// `mask` and `factor_type` are as for `attention`.
inline Var attention_of_any_length(const Var& q, const Var& k, const Var& v, const Var& mask, bool is_causal,
                                   DType factor_type) {
  constexpr i64 block = 256;
  const i64 queries = q.shape()[q.rank() - 2];
  const i64 keys = k.shape()[k.rank() - 2];
  // Read from memory, the positions leave the blocks' kernels alike.
  const Var positions = !is_causal ? Var() : queries < 4 * block ? iota(queries) : contiguous(iota(queries));
  if (queries < 4 * block || keys < block || q.is_bounded() || k.is_bounded())
    return attention(q, k, v, mask, positions, factor_type);

  const auto part = [](const Var& x, int from_last, i64 start, i64 length) {
    const int along = x.rank() - 1 - from_last;
    return along < 0 || x.shape()[along] == 1 ? x : slice(x, along, start, length);
  };
  Vector<Var> results;
  for (i64 start = 0; start < queries; start += block) {
    const i64 count = std::min(block, queries - start);
    // Later keys are hidden from these queries. Dropping them by quarters keeps the kernels few.
    const i64 seen = is_causal ? std::min(round_up(start + count, ceil_div(keys, 4)), keys) : keys;
    Vector<Var> inputs{part(q, 1, start, count), part(k, 1, 0, seen), part(v, 1, 0, seen)};
    if (mask) inputs.push_back(part(part(mask, 1, start, count), 0, 0, seen));
    const Var own = is_causal ? slice(positions, 0, start, count) : Var();
    const auto attend = [own, factor_type](const Vector<Var>& x) {
      return attention(x[0], x[1], x[2], x.size() > 3 ? x[3] : Var(), own, factor_type);
    };
    results.push_back(recomputed(attend, inputs));
  }
  return cat(results, results[0].rank() - 2);
}

}  // namespace tinygrad::detail::ops
TINYGRAD_END_COLD

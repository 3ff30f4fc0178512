// Finds the work that depends only on inputs which rarely change, such as weights in inference. A replay repeats it
// only after one of them has changed. Also finds the operands that many products of one run share.
#pragma once

#include <algorithm>

#include "tinygrad/compiler/schedule/stages.hpp"
#include "tinygrad/ir/products.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// Marks each kernel, and the buffers that invariant kernels write. Results are new in every run, so they never are.
inline void mark_invariant_work(Vector<Kernel>& kernels, Buffers& buffers, const Nodes& results) {
  Vector<int> writers(buffers.all.size());
  for (const Node result : results) ++writers[buffer_id(result)];
  for (const Kernel& kernel : kernels) {
    for (const Node buffer : kernel.written()) ++writers[buffer_id(buffer)];
  }
  for (Kernel& kernel : kernels) {
    const auto is_invariant = [&](const Nodes& nodes) {
      return all_of(nodes, [&](Node node) {
        return node->op != Op::number && (node->op != Op::load || buffers.are_invariant({node.buffer()}));
      });
    };
    const Nodes written = kernel.written();
    const bool writes_alone = all_of(written, [&](Node buffer) { return writers[buffer_id(buffer)] == 1; });
    if ((kernel.form == Form::map || kernel.form == Form::reduce) && writes_alone && is_invariant(kernel.nodes())) {
      kernel.invariance = Invariance::all;
      for (const Node buffer : written) buffers.invariant[buffer_id(buffer)] = true;
    } else if (const Optional<Matmul> matmul = as_matmul(kernel); matmul && !is_recomputed(matmul->b)) {
      if (is_invariant(reachable({matmul->b}))) kernel.invariance = Invariance::operand_b;
    }
  }
}

/// Sets `shared_b`, as for the weights of an unrolled loop. This comes before buffers are shared, so that equal
/// expressions have equal values.
inline void mark_shared_operands(Vector<Kernel>& kernels) {
  constexpr int least_uses = 3;
  HashMap<Vector<i64>, Vector<Kernel*>> users;
  for (Kernel& kernel : kernels) {
    const Optional<Matmul> matmul = as_matmul(kernel);
    if (!matmul || find_in(matmul->b, Op::load).empty() || is_recomputed(matmul->b)) continue;
    const Nodes axes = operand_b_of(kernel, *matmul).axes();
    if (kernel.is_limited(axes)) continue;
    Vector<i64> key{matmul->g.size(), matmul->n.size()};
    Rewriter renamed(kernel.graph());
    for (int id = 0; id < axes.size(); ++id) {
      renamed.replace(axes[id], make_axis(kernel.graph(), id, extent_of(axes[id])));
      key.push_back(extent_of(axes[id]));
    }
    key.push_back(renamed(matmul->b)->id);
    users[key].push_back(&kernel);
  }
  int number = 0;
  for (const auto& [key, sharers] : users) {
    if (sharers.size() < (sharers[0]->invariance == Invariance::operand_b ? 2 : least_uses)) continue;
    for (Kernel* kernel : sharers) kernel->shared_b = number;
    ++number;
  }
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

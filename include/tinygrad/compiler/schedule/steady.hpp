// Finds the work that depends only on inputs which rarely change, such as weights in inference. A replay repeats it
// only after one of them has changed.
#pragma once

#include <algorithm>
#include <vector>

#include "tinygrad/compiler/schedule/stages.hpp"
#include "tinygrad/ir/products.hpp"

namespace tinygrad::detail {

/// Marks each kernel, and the buffers that steady kernels write. Results are new in every run, so they never are.
inline void mark_steady_work(std::vector<Kernel>& kernels, Buffers& buffers, const Nodes& results) {
  std::vector<int> writers(buffers.all.size());
  for (const Node result : results) ++item(writers, buffer_id(result));
  for (const Kernel& kernel : kernels) {
    for (const Node buffer : kernel.written()) ++item(writers, buffer_id(buffer));
  }
  for (Kernel& kernel : kernels) {
    const auto is_steady = [&](const Nodes& nodes) {
      return std::all_of(nodes.begin(), nodes.end(), [&](Node node) {
        return node->op != Op::number && (node->op != Op::load || buffers.are_steady({node[0]}));
      });
    };
    const Nodes written = kernel.written();
    const bool writes_alone =
        std::all_of(written.begin(), written.end(), [&](Node buffer) { return item(writers, buffer_id(buffer)) == 1; });
    if (kernel.form == Form::map && writes_alone && is_steady(kernel.nodes())) {
      kernel.steady = Steady::all;
      for (const Node buffer : written) item(buffers.steady, buffer_id(buffer)) = true;
    } else if (const std::optional<Matmul> matmul = as_matmul(kernel); matmul && is_steady(reachable({matmul->b}))) {
      kernel.steady = Steady::operand_b;
    }
  }
}

}  // namespace tinygrad::detail

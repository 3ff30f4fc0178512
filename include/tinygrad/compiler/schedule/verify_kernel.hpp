// Checks that kernels read only memory that holds something, and write only memory that is theirs.
#pragma once

#include <vector>

#include "tinygrad/ir/kernel.hpp"

namespace tinygrad::detail {

/// The first `inputs` of `buffers` are given, and `results` are handed back. This comes before buffers are shared.
inline void verify_kernels(const std::vector<Kernel>& kernels, const Nodes& buffers, int inputs, const Nodes& results) {
  std::vector<bool> is_filled(buffers.size());
  std::fill_n(is_filled.begin(), inputs, true);
  for (const Kernel& kernel : kernels) {
    const Nodes loads = kernel.find(Op::load);
    for (const Node access : loads)
      ensure(item(is_filled, buffer_id(access[0])), "a buffer is written before it is read");
    for (const Store& store : kernel.stores) {
      ensure(buffer_id(store.buffer()) >= inputs, "no kernel writes an input");
      ensure(store.value.dtype() == store.buffer().dtype(), "a buffer holds one type");
      item(is_filled, buffer_id(store.buffer())) = true;
    }
  }
  for (const Node result : results)
    ensure(item(is_filled, buffer_id(result)) || buffer_elements(result) == 0, "every result is written");
}

}  // namespace tinygrad::detail

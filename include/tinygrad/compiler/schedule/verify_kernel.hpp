// Checks that kernels read only memory that holds something, and write only memory that is theirs.
#pragma once

#include "tinygrad/ir/kernel.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// The first `inputs` of `buffers` are given, and `results` are handed back. This comes before buffers are shared.
inline void verify_kernels(const Vector<Kernel>& kernels, const Nodes& buffers, int inputs, const Nodes& results) {
  Vector<bool> is_filled(buffers.size());
  for (int input = 0; input < inputs; ++input) is_filled[input] = true;
  for (const Kernel& kernel : kernels) {
    const Nodes loads = kernel.find(Op::load);
    for (const Node access : loads)
      ensure(is_filled[buffer_id(access.buffer())], "a buffer is written before it is read");
    for (const Store& store : kernel.stores) {
      ensure(buffer_id(store.buffer()) >= inputs, "no kernel writes an input");
      ensure(store.value.dtype() == store.buffer().dtype(), "a buffer holds one type");
      is_filled[buffer_id(store.buffer())] = true;
    }
  }
  for (const Node result : results)
    ensure(is_filled[buffer_id(result)] || buffer_elements(result) == 0, "every result is written");
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

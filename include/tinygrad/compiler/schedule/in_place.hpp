// Lets a tensor take over the buffer of one that it replaces, where nothing can still read the old contents.
#pragma once

#include <vector>

#include "tinygrad/ir/kernel.hpp"

namespace tinygrad::detail {

class InPlacePlanner {
 public:
  InPlacePlanner(std::vector<Kernel>& kernels, int buffer_count)
      : kernels_(kernels), uses_(static_cast<std::size_t>(buffer_count)) {
    for (int position = 0; position < count_of(kernels); ++position) {
      const Kernel& kernel = item(kernels, position);
      for (const Node access : kernel.find(Op::load)) use(access[0]).last_reader = position;
      for (const Store& store : kernel.stores) {
        if (use(store.buffer()).first_writer < 0) use(store.buffer()).first_writer = position;
      }
    }
  }

  /// Keeps the contents of `input` to the end.
  void pin(Node input) { use(input).taken = true; }

  /// Returns whether `output` now lives in `input`.
  bool offer(Node output, Node input) {
    const int writer = use(output).first_writer;
    if (writer < 0 || use(output).home || use(input).taken || use(input).last_reader > writer) return false;
    if (output->type != input->type || buffer_elements(output) != buffer_elements(input)) return false;
    if (!reads_only_what_it_writes(item(kernels_, writer), output, input)) return false;
    use(output).home = use(input).home ? use(input).home : input;
    return use(input).taken = true;
  }

  /// Writing over an operand that dies spares fetching the lines that are about to be overwritten.
  void recycle_temporaries() {
    for (int position = 0; position < count_of(kernels_); ++position) {
      const Kernel& kernel = item(kernels_, position);
      const Nodes loads = kernel.find(Op::load);
      for (const Node output : kernel.written()) {
        if (use(output).taken || use(output).first_writer != position) continue;
        for (const Node access : loads) {
          if (use(access[0]).first_writer < position && offer(output, access[0])) break;
        }
      }
    }
  }

  /// Renames the buffers, and drops the stores that then copy an element onto itself.
  void apply() {
    for (Kernel& kernel : kernels_) {
      Rewriter rename(kernel.graph(),
                      [&](Node node) { return node->op == Op::buffer && use(node).home ? use(node).home : node; });
      kernel.rewrite(rename);
      std::erase_if(kernel.stores, [](const Store& store) { return store.target == store.value; });
    }
    std::erase_if(kernels_, [](const Kernel& kernel) { return kernel.stores.empty(); });
  }

 private:
  struct Use {
    int first_writer = -1;
    int last_reader = -1;
    bool taken = false;
    Node home;
  };

  Use& use(Node buffer) { return item(uses_, buffer_id(buffer)); }

  /// Each element must be read only by the point that writes it, and in a contraction only by the epilogue.
  static bool reads_only_what_it_writes(const Kernel& kernel, Node output, Node input) {
    Nodes addresses;
    for (const Store& store : kernel.stores) {
      if (store.buffer() == output) addresses.push_back(store.address());
    }
    for (const Node access : kernel.find(Op::load)) {
      if (access[0] == input && addresses != Nodes{access[1]}) return false;
    }
    for (const Node sum : kernel.form == Form::contraction ? kernel.find(Op::reduce) : Nodes{}) {
      if (contains(reachable({sum}), input)) return false;
    }
    return true;
  }

  std::vector<Kernel>& kernels_;
  std::vector<Use> uses_;
};

}  // namespace tinygrad::detail

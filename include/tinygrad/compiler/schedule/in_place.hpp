// Lets a tensor take over the buffer of one that it replaces, where nothing can still read the old contents.
#pragma once

#include "tinygrad/ir/kernel.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

class InPlacePlanner {
 public:
  InPlacePlanner(Vector<Kernel>& kernels, int buffer_count) : kernels_(kernels), uses_(buffer_count) {
    for (int position = 0; position < kernels.size(); ++position) {
      const Kernel& kernel = kernels[position];
      for (const Node access : kernel.find(Op::load)) use(access.buffer()).last_reader = position;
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
    if (!reads_only_what_it_writes(kernels_[writer], output, input)) return false;
    use(output).home = use(input).home ? use(input).home : input;
    return use(input).taken = true;
  }

  /// Writing over an operand that dies spares fetching the lines that are about to be overwritten.
  void recycle_temporaries() {
    for (int position = 0; position < kernels_.size(); ++position) {
      const Kernel& kernel = kernels_[position];
      const Nodes loads = kernel.find(Op::load);
      for (const Node output : kernel.written()) {
        if (use(output).taken || use(output).first_writer != position) continue;
        for (const Node access : loads) {
          if (use(access.buffer()).first_writer < position && offer(output, access.buffer())) break;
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
      kernel.stores.erase_if([](const Store& store) { return store.target == store.value; });
    }
    kernels_.erase_if([](const Kernel& kernel) { return kernel.stores.empty(); });
  }

 private:
  struct Use {
    int first_writer = -1;
    int last_reader = -1;
    bool taken = false;
    Node home;
  };

  Use& use(Node buffer) { return uses_[buffer_id(buffer)]; }

  /// Each element must be read only by the point that writes it, and in a contraction only by the epilogue.
  static bool reads_only_what_it_writes(const Kernel& kernel, Node output, Node input) {
    if (kernel.form == Form::attention || kernel.form == Form::routine) return false;
    Nodes addresses;
    for (const Store& store : kernel.stores) {
      if (store.buffer() == output) addresses.push_back(store.address());
    }
    for (const Node access : kernel.find(Op::load)) {
      if (access.buffer() == input && addresses != Nodes{access.address()}) return false;
    }
    for (const Node sum : kernel.find(kernel.form == Form::contraction ? Op::reduce : Op::block_product)) {
      if (reachable({sum}).contains(input)) return false;
    }
    return true;
  }

  Vector<Kernel>& kernels_;
  Vector<Use> uses_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

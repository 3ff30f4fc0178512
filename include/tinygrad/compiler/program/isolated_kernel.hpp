// Kernels are known by content, so each distinct one is built once, wherever it is used.
#pragma once

#include <algorithm>
#include <utility>

#include "tinygrad/ir/kernel.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// A kernel copied into a graph of its own, with axes, buffers and numbers counted from 0 in order of use.
class IsolatedKernel {
 public:
  /// Arguments start at multiples of `alignment` bytes, or of a word if they are one element.
  explicit IsolatedKernel(const Kernel& original, int alignment = 1) : kernel(original) {
    Rewriter copy(graph_, [this](Node node) {
      if (node->op != Op::load) return node;
      return load(node.buffer(), node.address() - buffers[buffer_id(node.buffer())].offset / bytes_of(node.dtype()),
                  node.mask());
    });
    int next_axis = 0;
    for (Nodes* axes : {&kernel.outer, &kernel.inner}) {
      for (Node& axis : *axes) {
        const Node renamed = make_axis(graph_, next_axis++, extent_of(axis));
        copy.replace(std::exchange(axis, renamed), renamed);
      }
    }
    const Nodes accesses = original.accesses();
    for (const Node buffer : original.find(Op::buffer)) {
      auto [first, last] = used_part(buffer, accesses);
      const int aligned_bytes = first < last ? alignment : std::min(alignment, 4);
      first -= first % std::max(aligned_bytes / bytes_of(buffer.dtype()), 1);
      buffers.push_back({buffer, first * bytes_of(buffer.dtype())});
      copy.replace(buffer, add_argument(buffer.dtype(), last - first + 1));
    }
    const Nodes scalars = original.find(Op::number);
    const Node words = scalars.empty() ? Node() : add_argument(DType::u64, scalars.size());
    for (const Node number : scalars) {
      const Node word = load(words, index_constant(graph_, numbers.size()));
      const DType dtype = number.dtype();
      copy.replace(
          number, is_float(dtype) ? bitcast(cast(word, integer_of(bytes_of(dtype), false)), dtype) : cast(word, dtype));
      numbers.push_back(position_of(number));
    }
    kernel.rewrite(copy);
    key = written_out();
  }

  struct Part {
    Node buffer;  ///< of the schedule
    i64 offset;   ///< in bytes
  };

  Kernel kernel;
  Nodes arguments;       ///< the buffers, then the numbers if there are any
  Vector<Part> buffers;  ///< where each of them starts
  Vector<i64> numbers;   ///< their positions in the computation
  Vector<i64> key;       ///< equal for kernels that are the same

 private:
  /// Kernels that differ only in which part of a buffer they use are the same kernel.
  static Bounds used_part(Node buffer, const Nodes& accesses) {
    const i64 last = buffer_elements(buffer) - 1;
    Bounds used{last, 0};
    for (const Node access : accesses) {
      if (access.buffer() != buffer) continue;
      used = {std::clamp<i64>(access.address()->bounds.low, 0, used.low),
              std::clamp(access.address()->bounds.high, used.high, last)};
    }
    return used;
  }

  [[nodiscard]] Vector<i64> written_out() const {
    Vector<i64> words{static_cast<i64>(kernel.form), kernel.packs_b_apart(), kernel.is_band,      kernel.outer.size(),
                      kernel.inner.size(),           kernel.stores.size(),   kernel.limits.size()};
    Nodes roots = kernel.axes();
    for (const Store& store : kernel.stores) roots.append({store.target, store.value});
    for (const Limit& limit : kernel.limits) roots.append({limit.axis, limit.count});
    // The graph also holds what was made on the way, such as addresses before their offsets were taken off.
    Vector<i64> positions(graph_.size());
    for (const Node node : reachable(roots)) {
      positions[node->id] = words.size();
      words.append(
          {static_cast<i64>(node->op), static_cast<i64>(node.dtype()), node->operands.size(), node->attributes.size()});
      for (const Node operand : node->operands) words.push_back(positions[operand->id]);
      words.append(node->attributes);
    }
    for (const Node root : roots) words.push_back(positions[root->id]);
    return words;
  }

  Node add_argument(DType dtype, i64 elements) {
    return arguments.push_back(make_buffer(graph_, arguments.size(), dtype, elements));
  }

  Graph graph_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

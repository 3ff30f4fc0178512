// Kernels are known by content, so each distinct one is built once, wherever it is used.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "tinygrad/ir/kernel.hpp"

namespace tinygrad::detail {

/// A kernel copied into a graph of its own, with axes, buffers and numbers counted from 0 in order of use.
class IsolatedKernel {
 public:
  /// Arguments start at multiples of `alignment` bytes, or of a word if they are one element.
  explicit IsolatedKernel(const Kernel& original, int alignment = 1) : kernel(original) {
    Rewriter copy(graph_, [this](Node node) {
      if (node->op != Op::load) return node;
      return load(node[0], node[1] - item(buffers, buffer_id(node[0])).offset / bytes_of(node.dtype()), node[2]);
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
      first -= first % std::max((first < last ? alignment : std::min(alignment, 4)) / bytes_of(buffer.dtype()), 1);
      buffers.push_back({buffer, first * bytes_of(buffer.dtype())});
      copy.replace(buffer, add_argument(buffer.dtype(), last - first + 1));
    }
    const Nodes scalars = original.find(Op::number);
    const Node words = scalars.empty() ? Node() : add_argument(DType::u64, count_of(scalars));
    for (const Node number : scalars) {
      const Node word = load(words, index_constant(graph_, count_of(numbers)));
      const DType dtype = number.dtype();
      copy.replace(
          number, is_float(dtype) ? bitcast(cast(word, integer_of(bytes_of(dtype), false)), dtype) : cast(word, dtype));
      numbers.push_back(number->attributes[0]);
    }
    kernel.rewrite(copy);
  }

  [[nodiscard]] std::vector<i64> key() const {
    std::vector<i64> words{static_cast<i64>(kernel.form), kernel.steady == Steady::operand_b, count_of(kernel.outer),
                           count_of(kernel.inner), count_of(kernel.stores)};
    Nodes roots = kernel.axes();
    for (const Store& store : kernel.stores) roots.insert(roots.end(), {store.target, store.value});
    // The graph also holds what was made on the way, such as addresses before their offsets were taken off.
    std::vector<i64> positions(static_cast<std::size_t>(graph_.size()));
    for (const Node node : reachable(roots)) {
      item(positions, node->id) = count_of(words);
      words.insert(words.end(), {static_cast<i64>(node->op), static_cast<i64>(node.dtype()), count_of(node->operands),
                                 count_of(node->attributes)});
      for (const Node operand : node->operands) words.push_back(item(positions, operand->id));
      words.insert(words.end(), node->attributes.begin(), node->attributes.end());
    }
    for (const Node root : roots) words.push_back(item(positions, root->id));
    return words;
  }

  struct Part {
    Node buffer;  ///< of the schedule
    i64 offset;   ///< in bytes
  };

  Kernel kernel;
  Nodes arguments;            ///< the buffers, then the numbers if there are any
  std::vector<Part> buffers;  ///< where each of them starts
  std::vector<i64> numbers;   ///< their positions in the computation

 private:
  /// Kernels that differ only in which part of a buffer they use are the same kernel.
  static Bounds used_part(Node buffer, const Nodes& accesses) {
    const i64 last = buffer_elements(buffer) - 1;
    Bounds used{last, 0};
    for (const Node access : accesses) {
      if (access[0] != buffer) continue;
      used = {std::clamp<i64>(access[1]->bounds.low, 0, used.low), std::clamp(access[1]->bounds.high, used.high, last)};
    }
    return used;
  }

  Node add_argument(DType dtype, i64 elements) {
    return arguments.emplace_back(make_buffer(graph_, count_of(arguments), dtype, elements));
  }

  Graph graph_;
};

}  // namespace tinygrad::detail

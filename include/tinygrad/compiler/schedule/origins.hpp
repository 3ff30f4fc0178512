// Says which of the user's operations a kernel carries out, for profiles.
#pragma once

#include <string>

#include "tinygrad/base/origin.hpp"
#include "tinygrad/compiler/schedule/elements.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// The tensors that the kernel of `results` computes, in the order in which they were made. Views, casts and what a
/// gradient computes again are left out.
inline Nodes computed_for(const Nodes& results, const Vector<StoredTensor>& stored, const Vector<Origin>& origins) {
  const u64 mark = results[0].graph().new_mark();
  Nodes found = results;
  for (int i = 0; i < found.size(); ++i) {
    for (const Node operand : found[i]->operands) {
      const bool is_of_same_pass = origins[operand->id].is_gradient == origins[found[i]->id].is_gradient;
      if (!stored[operand->id].buffer && is_of_same_pass && std::exchange(operand->mark, mark) != mark)
        found.push_back(operand);
    }
  }
  found.erase_if(
      [&](Node tensor) { return (info(tensor->op).work == 0 || tensor->op == Op::cast) && !results.contains(tensor); });
  sort(found, [](Node a, Node b) { return a->id < b->id; });
  return found;
}

/// Such as "conv2d + relu". `origins` are by the id of a tensor.
inline std::string origin_text(const Nodes& tensors, const Vector<Origin>& origins) {
  constexpr int most_named = 5;
  Vector<std::string> names;
  std::string text;
  for (const Node tensor : tensors) {
    const auto [operation, is_gradient] = origins[tensor->id];
    const std::string name = text_of(operation, is_gradient ? " gradient" : "");
    if (*operation == '\0' || names.contains(name)) continue;
    if (names.size() == most_named) return text + " + ...";
    text += text_of(names.empty() ? "" : " + ", name);
    names.push_back(name);
  }
  return text;
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

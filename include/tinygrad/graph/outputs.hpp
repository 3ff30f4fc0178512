// Chooses what a realize stores besides its roots, and which inputs it may overwrite. The caller holds the graph lock.
#pragma once

#include <algorithm>

#include "tinygrad/graph/translate.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

class OutputChooser {
 public:
  OutputChooser(const Translator& graph, const Values& roots)
      : reads_loss_(
            any_of(roots, [](const Ref<Value>& root) { return root->shape.empty() && is_float(root->dtype); })) {
    for (const Ref<Value>& root : roots) released_[root.get()] = is_root;
    for (const Link input : graph.inputs) most_elements_ = std::max(most_elements_, input->shape.product());
    // Readers come first, as whether a value outlives the realize depends on whether they let go of it.
    for (int i = graph.lazy.size() - 1; i >= 0; --i) consider(graph.lazy[i]);
  }

  /// Operands first.
  [[nodiscard]] Vector<Link> outputs() const {
    Vector<Link> in_order;
    for (int i = newest_first_.size() - 1; i >= 0; --i) in_order.push_back(newest_first_[i]);
    return in_order;
  }

  /// Whether nothing can read `value` after this realize.
  [[nodiscard]] bool dies(Link value) const {
    const long* const released = released_.find(value.get());
    return released != nullptr && *released == value.reference().owners();
  }

 private:
  static constexpr long is_root = -1;

  void consider(Link value) {
    const bool is_recomputed = value->op == Op::recompute || recomputed_.contains(value.get());
    if (is_recomputed && info(value->op).family != Family::stored) {
      for (const Ref<Value>& operand : value->operands) recomputed_.insert(operand.get());
    }
    const bool is_stored =
        released_[value.get()] == is_root ||
        (!dies(value) && !is_recomputed && (is_computed_again(*value.get()) || is_needed_by_backward(*value.get())));
    if (is_stored) newest_first_.push_back(value);
    if (!is_stored && !dies(value)) return;
    for (const Ref<Value>& operand : value->operands) {
      if (long& count = released_[operand.get()]; count != is_root) ++count;
    }
  }

  /// Storing such a value keeps a loop that builds on it, as in `total = total + x`, from growing its graph.
  [[nodiscard]] bool is_computed_again(const Value& value) const {
    const Family family = info(value.op).family;
    const bool is_free = family == Family::view || family == Family::source;
    return value.was_computed && !is_free && value.shape.product() <= most_elements_;
  }

  /// A product behind a loss that is read before `backward()`, which would otherwise repeat it.
  [[nodiscard]] bool is_needed_by_backward(const Value& value) const { return reads_loss_ && value.op == Op::contract; }

  bool reads_loss_;
  i64 most_elements_ = i64{1} << 20;      ///< of a value that is stored unasked, unless an input is larger
  HashMap<const Value*, long> released_;  ///< how many references to each value this realize lets go
  HashSet<const Value*> recomputed_;      ///< what a `recompute` is made of
  Vector<Link> newest_first_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

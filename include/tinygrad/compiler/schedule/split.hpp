// Rewrites a long reduction into partial results and a kernel that combines them. That gives threads work when there
// are few results, and keeps float sums accurate.
#pragma once

#include <algorithm>

#include "tinygrad/compiler/schedule/axes.hpp"
#include "tinygrad/compiler/schedule/pieces.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

class ReductionSplitter {
 public:
  ReductionSplitter(const Kernel& kernel, Split split, Buffers& buffers)
      : kernel_(kernel), graph_(kernel.graph()), sums_(kernel.find(Op::reduce)), split_(std::move(split)) {
    for (const Node sum : sums_) partials_.push_back(buffers.add(sum.dtype(), split_.parts() * volume(kernel.outer)));
  }

  /// The full pieces, and the short last one if there is one.
  [[nodiscard]] Vector<Kernel> partial_kernels() const {
    const i64 full = extent_of(split_.axis) / split_.length;
    Vector<Kernel> kernels{partial_kernel(0, full, split_.length)};
    if (full < split_.pieces()) kernels.push_back(partial_kernel(full, 1, extent_of(split_.axis) % split_.length));
    return kernels;
  }

  [[nodiscard]] Kernel combining_kernel() const {
    const Node part = make_axis(graph_, axis_id(split_.axis), split_.parts());
    Kernel combining{Form::reduce, kernel_.outer, {part}, kernel_.stores};
    combining.stores.erase_if([&](const Store& store) { return kernel_.is_inner(store); });
    Rewriter rewriter(graph_);
    for (int i = 0; i < sums_.size(); ++i) {
      const Node term = select(is_made(part), partial(i, part), identity_of(combiner_of(sums_[i]), sums_[i].dtype()));
      rewriter.replace(sums_[i], graph_.make(Op::reduce, sums_[i]->type, {term}, sums_[i]->attributes));
    }
    combining.rewrite(rewriter);
    combining.limits = kernel_.limits_on(kernel_.outer);
    const Node parts = (kernel_.live_span(split_.whole) - 1) * split_.pieces() + live_pieces();
    if (!is_constant(parts)) combining.limits.push_back({part, parts});
    return combining;
  }

 private:
  [[nodiscard]] Node live_pieces() const { return (kernel_.end_of(split_.axis) + (split_.length - 1)) / split_.length; }

  /// A part that lies beyond a limit may have been skipped.
  [[nodiscard]] Node is_made(Node part) const {
    Rewriter here(graph_);
    bind_flat(here, split_.whole, part / split_.pieces());
    return here(kernel_.is_live(split_.whole)) & (part % split_.pieces() < live_pieces());
  }

  [[nodiscard]] Node partial(int sum, Node part) const {
    return load(partials_[sum], part * volume(kernel_.outer) + flat_index(graph_, kernel_.outer));
  }

  [[nodiscard]] Kernel partial_kernel(i64 first, i64 count, i64 length) const {
    const Node piece = make_axis(graph_, kernel_.unused_axis_id(), count);
    const Node step = make_axis(graph_, axis_id(split_.axis), length);
    Kernel kernel{kernel_.form, joined(joined(split_.whole, {piece}), kernel_.outer), kernel_.inner, kernel_.stores};
    kernel.inner.erase_if([&](Node axis) { return split_.whole.contains(axis); });
    replace(kernel.inner, split_.axis, step);
    kernel.outer.erase_if(is_constant);
    kernel.inner.erase_if(is_constant);
    kernel.stores.erase_if([&](const Store& store) { return !kernel_.is_inner(store); });
    const Node part = flat_index(graph_, split_.whole) * split_.pieces() + piece + first;
    for (int i = 0; i < sums_.size(); ++i) {
      kernel.stores.push_back({partial(i, part), kernel.inner.empty() ? sums_[i][0] : sums_[i]});
    }
    if (kernel.inner.empty()) kernel.form = Form::map;
    kernel.rewrite(Rewriter(graph_).replace(split_.axis, (piece + first) * split_.length + step));
    kernel.limits = kernel_.limits;
    if (kernel.limits.erase_if([&](const Limit& limit) { return limit.axis == split_.axis; }) > 0) {
      const Node left = kernel_.end_of(split_.axis) - (piece + first) * split_.length;
      if (!is_constant(piece)) kernel.limits.push_back({piece, minimum(live_pieces(), count)});
      if (!is_constant(step)) kernel.limits.push_back({step, minimum(left, length)});
    }
    return kernel;
  }

  const Kernel& kernel_;
  Graph& graph_;
  Nodes sums_;
  Split split_;
  Nodes partials_;
};

/// Appends `kernel`, or the kernels that it splits into, to `kernels`.
inline void append_split(Vector<Kernel>& kernels, Kernel kernel, Buffers& buffers, const CompileOptions& options) {
  tidy_axes(kernel);
  while (const Optional<Split> split = choose_split(kernel, options)) {
    const ReductionSplitter splitter(kernel, *split, buffers);
    ensure(split->parts() > 1, "a split makes several parts");
    for (Kernel& partial : splitter.partial_kernels()) kernels.push_back(std::move(partial));
    kernel = splitter.combining_kernel();
    tidy_axes(kernel);
  }
  kernels.push_back(std::move(kernel));
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

// Rewrites a long reduction into partial results and a kernel that combines them. That gives threads work when there
// are few results, and keeps float sums accurate. The pieces depend on shapes and Target alone, never on threads.
#pragma once

#include <algorithm>
#include <vector>

#include "tinygrad/schedule/axes.hpp"
#include "tinygrad/schedule/fusion.hpp"

namespace tinygrad::detail {

inline bool can_be_split(const Kernel& kernel) {
  const bool sums = kernel.form == Form::reduce || kernel.form == Form::contraction;
  return sums && pass_count(kernel) == 1 && !kernel.find(Op::reduce).empty();
}

/// The threads of a group already share a sum, so pieces only have to give every compute unit some groups.
inline i64 gpu_piece_size(const Kernel& kernel, const Target& target) {
  const i64 results = volume(kernel.outer);
  const i64 length = volume(kernel.inner);
  if (as_matmul(kernel)) {
    constexpr i64 results_per_unit = i64{128} * 128;
    constexpr i64 least_piece = 96;
    const i64 parts = std::min(results_per_unit * target.compute_units / results, length / least_piece);
    return parts < 2 ? std::min<i64>(length, 1 << 16) : std::min<i64>(length / parts, 1 << 16);
  }
  const i64 group_points = std::clamp<i64>(length * results / (8 * i64{target.compute_units}), 8192, 1 << 18);
  if (runs_along_inner(kernel)) return std::max<i64>(group_points, length <= 32768 ? length : 0);
  const bool is_small = length <= 4096 && length * results <= i64{20000} * target.compute_units;
  return is_small ? length : group_points / std::min<i64>(results, 128);
}

inline i64 cpu_piece_size(const Kernel& kernel, const Target& target) {
  constexpr i64 wanted_tasks = 64;
  constexpr i64 least_task = 16384;
  const i64 results = volume(kernel.outer);
  const i64 length = volume(kernel.inner);
  if (const std::optional<Matmul> matmul = as_matmul(kernel)) {
    // Tasks need many results each to repay their packing, and more so if both operands are packed.
    const i64 wanted_results = target.l2_bytes / (lies_along(matmul->a, kernel.inner.back()) ? 16 : 1);
    const i64 parts = std::min(wanted_tasks, wanted_results / results);
    return parts < 2 || length * results < i64{1} << 22 ? length : std::max<i64>(length / parts, 384);
  }
  if (as_stencil(kernel)) return std::clamp<i64>(length / 16, 192, 1024);
  if (!runs_along_inner(kernel)) {
    // Tasks read best when they take whole rows, so few rows are cut into many pieces.
    const i64 row = extent_of(kernel.outer.back());
    return results / row >= wanted_tasks / 2 ? 1024 : std::clamp<i64>(4 * least_task / row, 64, 512);
  }
  if (results >= wanted_tasks / 2 && rows_stay_resident(kernel)) return length;
  return std::clamp<i64>(length * results / wanted_tasks, least_task, 2 * least_task);
}

/// How many inner points each partial result should cover; all of them if the reduction stays whole.
inline i64 piece_size(const Kernel& kernel, const Target& target) {
  if (!can_be_split(kernel)) return volume(kernel.inner);
  return target.is_gpu() ? gpu_piece_size(kernel, target) : cpu_piece_size(kernel, target);
}

/// A length near `wanted` that leaves no remainder, or else one that keeps vectors whole. A multiple of `unit` is best.
inline i64 tidy_length(i64 extent, i64 wanted, i64 unit) {
  for (; unit > 0; unit /= 2) {
    for (i64 distance = 0; distance <= wanted / 3; ++distance) {
      for (const i64 length : {wanted + distance, wanted - distance}) {
        if (extent % length == 0 && length % unit == 0) return length;
      }
    }
  }
  return wanted >= 256 ? wanted / 64 * 64 : wanted;
}

class ReductionSplitter {
 public:
  ReductionSplitter(const Kernel& kernel, const Target& target, Buffers& buffers)
      : kernel_(kernel), graph_(kernel.graph()), sums_(kernel.find(Op::reduce)) {
    const Cut cut = cut_nest(kernel.inner, piece_size(kernel, target));
    whole_.assign(kernel.inner.begin(), kernel.inner.begin() + cut.position);
    rest_.assign(kernel.inner.begin() + cut.position + 1, kernel.inner.end());
    axis_ = item(kernel.inner, cut.position);
    length_ = tidy_length(extent_of(axis_), cut.length, target.is_gpu() && rest_.empty() ? 16 : 1);
    pieces_ = ceil_div(extent_of(axis_), length_);
    for (const Node sum : sums_) partials_.push_back(buffers.add(sum.dtype(), parts() * volume(kernel.outer)));
  }

  /// The full pieces, and the short last one if there is one.
  [[nodiscard]] std::vector<Kernel> partial_kernels() const {
    const i64 full = extent_of(axis_) / length_;
    std::vector<Kernel> kernels{partial_kernel(0, full, length_)};
    if (full < pieces_) kernels.push_back(partial_kernel(full, 1, extent_of(axis_) % length_));
    return kernels;
  }

  [[nodiscard]] Kernel combining_kernel() const {
    const Node part = make_axis(graph_, static_cast<int>(axis_->attributes[0]), parts());
    Kernel combining{Form::reduce, kernel_.outer, {part}, kernel_.stores};
    std::erase_if(combining.stores, [&](const Store& store) { return kernel_.is_inner(store); });
    Rewriter rewriter(graph_);
    for (std::size_t i = 0; i < sums_.size(); ++i) {
      rewriter.replace(sums_[i], graph_.make(Op::reduce, sums_[i]->type, {partial(i, part)}, sums_[i]->attributes));
    }
    combining.rewrite(rewriter);
    return combining;
  }

  [[nodiscard]] i64 parts() const { return volume(whole_) * pieces_; }

 private:
  [[nodiscard]] Node partial(std::size_t sum, Node part) const {
    return load(partials_[sum], part * volume(kernel_.outer) + flat_index(graph_, kernel_.outer));
  }

  [[nodiscard]] Kernel partial_kernel(i64 first, i64 count, i64 length) const {
    const Node piece = make_axis(graph_, kernel_.unused_axis_id(), count);
    const Node step = make_axis(graph_, static_cast<int>(axis_->attributes[0]), length);
    Kernel kernel{kernel_.form, joined(joined(whole_, {piece}), kernel_.outer), joined({step}, rest_), kernel_.stores};
    std::erase_if(kernel.outer, is_constant);
    std::erase_if(kernel.inner, is_constant);
    std::erase_if(kernel.stores, [&](const Store& store) { return !kernel_.is_inner(store); });
    const Node part = flat_index(graph_, whole_) * pieces_ + piece + first;
    for (std::size_t i = 0; i < sums_.size(); ++i) {
      kernel.stores.push_back({partial(i, part), kernel.inner.empty() ? sums_[i][0] : sums_[i]});
    }
    if (kernel.inner.empty()) kernel.form = Form::map;
    kernel.rewrite(Rewriter(graph_).replace(axis_, (piece + first) * length_ + step));
    return kernel;
  }

  const Kernel& kernel_;
  Graph& graph_;
  Nodes sums_;
  Nodes partials_;
  Nodes whole_;  ///< inner axes outside the cut
  Nodes rest_;   ///< and inside it
  Node axis_;
  i64 length_ = 0;
  i64 pieces_ = 0;
};

/// Appends `kernel`, or the kernels that it splits into, to `kernels`.
inline void append_split(std::vector<Kernel>& kernels, Kernel kernel, Buffers& buffers, const Target& target) {
  tidy_axes(kernel);
  while (volume(kernel.inner) >= 2 * piece_size(kernel, target)) {
    const ReductionSplitter splitter(kernel, target, buffers);
    ensure(splitter.parts() > 1, "a split makes several parts");
    for (Kernel& partial : splitter.partial_kernels()) kernels.push_back(std::move(partial));
    kernel = splitter.combining_kernel();
    tidy_axes(kernel);
  }
  kernels.push_back(std::move(kernel));
}

}  // namespace tinygrad::detail

// How the threads of a group divide a loop nest between them: the choices, and the rules that make them.
#pragma once

#include <algorithm>
#include <bit>

#include "tinygrad/compiler/codegen/gpu/writer.hpp"
#include "tinygrad/ir/products.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// A thread takes a patch of outer points, alone or with other sharers. The defaults are a thread for each point.
struct Grouping {
  int patches = 64;          ///< in a group
  int sharers = 1;           ///< threads that divide the inner axes of one patch; a power of two
  bool along_inner = false;  ///< neighbouring threads, and `width`, run along the last inner axis, not the last outer
  int width = 1;             ///< neighbouring points of a thread; it divides their axis, but for a padded row
  int height = 1;            ///< points of a patch along a second outer axis, which it divides
  int height_axis = 0;       ///< by position
  int unroll = 1;            ///< steps whose loads are under way together

  [[nodiscard]] int threads() const { return patches * sharers; }
  [[nodiscard]] int outer_width() const { return along_inner ? 1 : width; }
  [[nodiscard]] int inner_width() const { return along_inner ? width : 1; }
  [[nodiscard]] i64 all_patches(const Kernel& kernel) const {
    const i64 row = kernel.outer.empty() ? 1 : extent_of(kernel.outer.back());
    return volume(kernel.outer) / row / height * ceil_div(row, outer_width());
  }
  [[nodiscard]] i64 steps(const Kernel& kernel) const {
    return ceil_div(volume(kernel.inner), inner_width() * sharers);
  }
};

inline int power_of_two_from(i64 least, i64 most) {
  const auto floor = static_cast<i64>(std::bit_floor(static_cast<u64>(std::max<i64>(most, 1))));
  return static_cast<int>(std::min(static_cast<i64>(std::bit_ceil(static_cast<u64>(least))), floor));
}

inline int largest_divisor(i64 extent, i64 most) {
  while (most > 1 && extent % most != 0) --most;
  return static_cast<int>(std::max<i64>(most, 1));
}

/// The loads that move with the inner axes.
inline Nodes inner_loads(const Kernel& kernel) {
  Nodes loads = kernel.find(Op::load);
  loads.erase_if([&](Node access) { return (access->axes & axis_set(kernel.inner)) == 0 || pass_of(access) > 0; });
  return loads;
}

/// Whether the device has the threads, and the shared memory in which sharers join their sums.
inline bool fits(const Grouping& grouping, const Kernel& kernel, const Target& target) {
  i64 bytes = 0;
  for (const Node sum : joined(kernel.find(Op::reduce), kernel.find(Op::scan)))
    bytes += round_up(i64{grouping.threads()} * grouping.outer_width() * grouping.height * bytes_of(sum.dtype()),
                      scratch_alignment);
  return grouping.threads() <= target.max_threads && (grouping.sharers == 1 || bytes <= target.shared_bytes);
}

class GroupingRules {
 public:
  GroupingRules(const Kernel& kernel, const Target& target)
      : kernel_(kernel), target_(target), length_(volume(kernel.inner)) {}

  Grouping choose() && {
    if (kernel_.form == Form::scatter) return chosen_;
    if (kernel_.form == Form::scan) {
      share_in_order();
    } else if (runs_along_inner(kernel_)) {
      share_rows();
    } else {
      if (!kernel_.outer.empty()) choose_patch();
      share_columns();
    }
    while (!fits(chosen_, kernel_, target_))
      (chosen_.patches > 8 || chosen_.sharers == 1 ? chosen_.patches : chosen_.sharers) /= 2;
    return chosen_;
  }

 private:
  static constexpr int usual_threads = 256;

  /// Threads enough to hide the latency of memory.
  [[nodiscard]] i64 wanted_threads() const { return i64{target_.compute_units} * 1024; }

  /// A small kernel gains more from having threads than from having vectors.
  [[nodiscard]] int width_along(Node axis) const {
    int width = 8;
    for (const Node access : kernel_.accesses()) {
      if (depends_on(access, axis) && bytes_of(access.dtype()) > 2) width = 4;
    }
    if (work_of(kernel_.nodes()) > 300) width = 2;
    while (width > 1 && (!has_vectors(axis, width) || volume(kernel_.axes()) / width < wanted_threads() / 8))
      width /= 2;
    return width;
  }

  /// Only the last vector of a padded row is ragged.
  [[nodiscard]] bool has_vectors(Node axis, int width) const {
    const auto is_aligned = [&](Node access) { return is_aligned_along(access, axis, width); };
    if (extent_of(axis) % width == 0) return true;
    if (kernel_.form == Form::map) return kernel_.outer.size() > 1 && is_aligned(kernel_.stores[0].target);
    return kernel_.inner == Nodes{axis} && any_of(inner_loads(kernel_), is_aligned);
  }

  /// A second axis lets a stencil's points share loads, a few rows share their weights, and a transposition that is
  /// too thin for shared memory read whole sectors.
  void choose_patch() {
    chosen_.width = width_along(kernel_.outer.back());
    const i64 spare = volume(kernel_.axes()) / chosen_.width / wanted_threads();
    if (const Optional<Stencil> stencil = as_stencil(kernel_)) {
      const i64 most = length_ > 64 ? 7 : volume(kernel_.outer) / chosen_.width / (wanted_threads() / 4);
      chosen_.height_axis = kernel_.outer.size() - 2;
      chosen_.height = largest_divisor(extent_of(stencil->slide), std::min<i64>(most, 7));
      return;
    }
    const Node weights = leading_load(inner_loads(kernel_), kernel_.outer.back()->axes);
    for (int position = 0; weights && position + 1 < kernel_.outer.size(); ++position) {
      const Node axis = kernel_.outer[position];
      if (depends_on(weights, axis) || extent_of(axis) > memory_bound_rows) continue;
      chosen_.height_axis = position;
      chosen_.height = static_cast<int>(extent_of(axis));
    }
    if (kernel_.form != Form::map || work_of(kernel_.nodes()) > 40) return;
    for (const Node access : kernel_.find(Op::load)) {
      const bool is_transposed = access.address()->axes == axis_set(kernel_.outer) &&
                                 stride_along(access.address(), kernel_.outer.back()) != 1;
      for (int position = 0; is_transposed && position + 1 < kernel_.outer.size(); ++position) {
        if (stride_along(access.address(), kernel_.outer[position]) != 1) continue;
        chosen_.height_axis = position;
        chosen_.height = largest_divisor(extent_of(kernel_.outer[position]), power_of_two_from(4 * spare, 8));
      }
    }
  }

  /// Few results get narrow groups, down to a sector of memory, so that every compute unit has one.
  void share_columns() {
    constexpr i64 least_shared = 32;
    constexpr i64 most_steps = 1024;  // Longer float sums lose digits.
    const i64 patches = chosen_.all_patches(kernel_);
    // A step that multiplies many words of codes counts as many.
    const i64 products = length_ * std::max(kernel_.find(Op::dot_bytes).size(), 1);
    if (products >= least_shared) {
      const i64 wanted = std::max(wanted_threads() / patches, length_ / most_steps);
      const i64 most = std::max(length_ / 4, std::min({products / 4, length_, least_shared}));
      chosen_.sharers = power_of_two_from(wanted, std::min<i64>(most, usual_threads));
    }
    const int narrowest = std::max(8 / chosen_.width, 64 / chosen_.sharers);
    chosen_.patches =
        power_of_two_from(patches / (2 * i64{target_.compute_units}), std::max(usual_threads / chosen_.sharers, 16));
    chosen_.patches = std::max({chosen_.patches, narrowest, 1});
    const int most_threads = chosen_.height > 1 ? usual_threads : 2 * usual_threads;
    while (chosen_.threads() > most_threads) chosen_.sharers /= 2;

    const i64 values_per_step = i64{chosen_.width} * chosen_.height * std::max(inner_loads(kernel_).size(), 1);
    const i64 run = kernel_.inner.empty() ? 1 : extent_of(kernel_.inner.back());
    const bool is_window = chosen_.sharers == 1 && run <= 7;
    chosen_.unroll = is_window ? static_cast<int>(run) : power_of_two_from(8, 32 / values_per_step);
  }

  /// A row that is read in several passes stays in registers if it can.
  void share_rows() {
    chosen_.along_inner = true;
    chosen_.width = width_along(kernel_.inner.back());
    const i64 rows = volume(kernel_.outer);
    const i64 pieces = length_ / chosen_.width;
    const i64 values_per_step = i64{chosen_.width} * std::max(inner_loads(kernel_).size(), 1);
    const i64 held_steps = std::clamp<i64>(32 / values_per_step, 1, 8);
    // A warp needs no barrier, so in one pass it takes a somewhat longer row alone.
    i64 by_length = ceil_div(pieces, held_steps);
    if (pass_count(kernel_) == 1) by_length = std::max(std::min<i64>(by_length, 32), by_length / 4);
    const i64 wanted = std::max({by_length, std::min<i64>(pieces, 8), std::min(pieces, wanted_threads() / 2 / rows)});
    const bool needs_many = pass_count(kernel_) > 1 || rows * usual_threads < wanted_threads() / 2;
    const int most = needs_many && work_of(kernel_.nodes()) < 200 ? target_.max_threads : usual_threads;
    chosen_.sharers = power_of_two_from(wanted, most);
    chosen_.patches = std::max(usual_threads / 2 / chosen_.sharers, 1);
    // Passes over a row that does not fit must be loops, or the compiler keeps it in registers all the same, and
    // spills.
    const bool is_read_again = pass_count(kernel_) > 1 && chosen_.steps(kernel_) > held_steps;
    chosen_.unroll = static_cast<int>(is_read_again ? std::max<i64>(held_steps / 2, 1) : held_steps);
  }

  /// The sharers of a scan each take a part of it.
  void share_in_order() {
    const i64 rows = volume(kernel_.outer);
    chosen_.along_inner = runs_along_inner(kernel_);
    chosen_.sharers = power_of_two_from(wanted_threads() / rows, std::min<i64>(length_ / 8, usual_threads));
    chosen_.patches = std::max(usual_threads / 2 / chosen_.sharers, 1);
  }

  const Kernel& kernel_;
  const Target& target_;
  i64 length_;
  Grouping chosen_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

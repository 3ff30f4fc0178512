// Chooses whether a long reduction is cut into pieces, and where. That depends on shapes and options alone.
// For a product on a GPU it asks the tiling what each cut would cost: the scheduler's one use of code generation.
#pragma once

#include <algorithm>

#include "tinygrad/compiler/codegen/gpu/products/blocking_rules.hpp"
#include "tinygrad/compiler/compile_options.hpp"
#include "tinygrad/compiler/schedule/fusion.hpp"
#include "tinygrad/ir/products.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// Each piece takes one value of the inner axes `whole`, `length` values of `axis`, and all of the others.
struct Split {
  Nodes whole;
  Node axis;
  i64 length;

  [[nodiscard]] i64 pieces() const { return ceil_div(extent_of(axis), length); }
  [[nodiscard]] i64 parts() const { return volume(whole) * pieces(); }
};

/// How many inner points each piece should cover, to give threads work and to keep float sums accurate.
inline i64 cpu_piece_size(const Kernel& kernel, const Target& target) {
  constexpr i64 wanted_tasks = 64;
  constexpr i64 least_task = 16384;
  const i64 results = volume(kernel.outer);
  const i64 length = volume(kernel.inner);
  if (const Optional<Matmul> matmul = as_matmul(kernel)) {
    // Tasks need many results each to repay their packing, and more so if both operands are packed.
    const i64 wanted_results = target.l2_bytes / (runs_along(matmul->a, kernel.inner.back()) ? 16 : 1);
    const i64 parts = std::min(wanted_tasks, wanted_results / results);
    // Adding up pieces this deep costs nothing that shows, and lets tasks be both many and wide.
    constexpr i64 free_depth = 4096;
    if (parts < 2) return results <= target.l2_bytes ? std::max(free_depth, length / 16) : length;
    return length * results < i64{1} << 22 ? length : std::max<i64>(length / parts, 384);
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

/// The threads of a group already share a sum, so pieces only have to give every compute unit some groups.
inline i64 gpu_piece_size(const Kernel& kernel, const Target& target) {
  const i64 results = volume(kernel.outer);
  const i64 length = volume(kernel.inner);
  const i64 group_points = std::clamp<i64>(length * results / (8 * i64{target.compute_units}), 8192, 1 << 18);
  if (runs_along_inner(kernel)) return std::max<i64>(group_points, length <= 32768 ? length : 0);
  const bool is_small = length <= 4096 && length * results <= i64{20000} * target.compute_units;
  return is_small ? length : group_points / std::min<i64>(results, 128);
}

/// A length near `wanted` that leaves no remainder, or else one that keeps vectors whole.
inline i64 tidy_length(i64 extent, i64 wanted) {
  for (i64 distance = 0; distance <= wanted / 3; ++distance) {
    if (extent % (wanted + distance) == 0) return wanted + distance;
    if (extent % (wanted - distance) == 0) return wanted - distance;
  }
  return wanted >= 256 ? wanted / 64 * 64 : wanted;
}

/// The cuts of a product's depth that keep the vectors of its last axis whole. Only a long axis may leave a remainder.
inline Vector<Split> splits_of_depth(const Nodes& inner) {
  constexpr i64 most_pieces = 1024;
  Vector<Split> splits;
  for (auto axis = inner.begin(); axis != inner.end(); ++axis) {
    const i64 extent = extent_of(*axis);
    const bool is_last = axis + 1 == inner.end();
    for (i64 pieces = 2; pieces <= std::min(extent, most_pieces); ++pieces) {
      const i64 length = round_up(ceil_div(extent, pieces), is_last ? 16 : 1);
      const bool is_new = splits.empty() || splits.back().axis != *axis || splits.back().length != length;
      const bool may_be_ragged = is_last && extent >= (extent % 16 == 0 ? 4096 : 512);
      if (!is_new || length >= extent || (extent % length != 0 && !may_be_ragged)) continue;
      splits.push_back({{}, *axis, length});
      if (axis != inner.begin()) splits.push_back({{inner.begin(), axis}, *axis, length});
    }
  }
  return splits;
}

/// A product with few results leaves compute units idle. Pieces fill them, at the price of a launch that adds them up.
inline Optional<Split> gpu_product_split(const Kernel& kernel, const Matmul& matmul, const CompileOptions& options) {
  const Target& target = options.target;
  const auto time_of = [&](i64 parts, i64 part_depth) {
    return BlockingRules(matmul, parts, part_depth, target, options.tf32).choose().seconds;
  };
  constexpr double launch_seconds = 2e-6;
  constexpr double unit_bytes_per_second = 20e9;
  constexpr i64 most_depth = 1 << 16;  // Longer float sums lose digits.
  const i64 depth = volume(kernel.inner);
  const auto bytes = static_cast<double>(volume(kernel.outer) * bytes_of(matmul.sum.dtype()));
  Optional<Split> best;
  double least = depth > most_depth ? infinity : time_of(1, depth);
  for (const Split& split : splits_of_depth(kernel.inner)) {
    const i64 piece = depth / volume(split.whole) / extent_of(split.axis) * split.length;
    const double adding = static_cast<double>(split.parts()) * bytes / (unit_bytes_per_second * target.compute_units);
    const double launches = launch_seconds * (extent_of(split.axis) % split.length == 0 ? 1 : 3);
    if (piece < 32 || piece > most_depth || adding + launches >= least) continue;
    const double time = time_of(split.parts(), piece) + adding + launches;
    if (time < least) best = split;
    least = std::min(least, time);
  }
  return best;
}

/// Nothing if the kernel stays whole.
inline Optional<Split> choose_split(const Kernel& kernel, const CompileOptions& options) {
  const Target& target = options.target;
  const bool sums = kernel.form == Form::reduce || kernel.form == Form::contraction;
  if (!sums || pass_count(kernel) > 1 || kernel.find(Op::reduce).empty()) return std::nullopt;
  if (const Optional<Matmul> matmul = as_matmul(kernel); matmul && target.is_gpu())
    return gpu_product_split(kernel, *matmul, options);
  const i64 piece = target.is_gpu() ? gpu_piece_size(kernel, target) : cpu_piece_size(kernel, target);
  if (volume(kernel.inner) < 2 * piece) return std::nullopt;
  const Cut cut = cut_nest(kernel.inner, piece);
  const Node axis = kernel.inner[cut.position];
  return Split{
      {kernel.inner.begin(), kernel.inner.begin() + cut.position}, axis, tidy_length(extent_of(axis), cut.length)};
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

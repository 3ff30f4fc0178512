// How a group takes its part of attention on a GPU: the choices, and the rules that make them.
#pragma once

#include <algorithm>

#include "tinygrad/compiler/codegen/gpu/shared_tile.hpp"
#include "tinygrad/ir/attention_primitive.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// A group keeps the results of `rows` queries in registers, while the keys pass by, `columns` at a time. For the
/// gradients of the keys and the values, the two change places.
struct GpuAttentionTiling {
  int rows;
  int columns;
  int own_rows;  ///< of a thread
  int sharers;   ///< threads that divide a row
  MatrixUnits units = MatrixUnits::none;
  DType staged = DType::f32;  ///< the operands' type in shared memory
  int stages = 1;
  i64 splits = 1;  ///< groups that divide the keys of the same queries

  [[nodiscard]] int threads() const { return rows / own_rows * sharers; }

  [[nodiscard]] int padded(Node channel_axis) const {
    const int unit = units == MatrixUnits::none ? sharers : instruction_depth(staged);
    return static_cast<int>(round_up(extent_of(channel_axis), unit));
  }

  // What a group has in shared memory.
  [[nodiscard]] TileShape resting(Node channel_axis) const { return {staged, rows, padded(channel_axis)}; }
  [[nodiscard]] TileShape passing(Node channel_axis) const { return {staged, columns, padded(channel_axis), stages}; }
  [[nodiscard]] TileShape statistic(bool passes) const {
    return {DType::f32, 1, std::max(passes ? columns : rows, 4), passes ? stages : 1};
  }
  [[nodiscard]] TileShape weights() const { return {DType::f32, rows, columns}; }
  [[nodiscard]] TileShape row_parts() const {
    return {.dtype = DType::f32, .lines = rows, .length = sharers, .padding = 0};
  }
};

/// Whether a group's rows are keys.
inline bool goes_by_keys(const Kernel& kernel) {
  return gives_gradients(kernel) && !target_of(kernel, AttentionResult::query_gradient);
}

/// Whether it needs the gradient of the scores.
inline bool needs_slopes(const Kernel& kernel) {
  return target_of(kernel, AttentionResult::query_gradient) || target_of(kernel, AttentionResult::key_gradient);
}

class GpuAttentionRules {
 public:
  GpuAttentionRules(const Kernel& kernel, const Target& target)
      : kernel_(kernel),
        attention_(kernel),
        target_(target),
        rows_(extent_of(goes_by_keys(kernel) ? attention_.key : attention_.query)),
        columns_(extent_of(goes_by_keys(kernel) ? attention_.query : attention_.key)) {}

  [[nodiscard]] GpuAttentionTiling plain() const {
    return first_that_suits(plain_shapes, MatrixUnits::none, DType::f32).value();
  }

  [[nodiscard]] GpuAttentionTiling choose(bool allows_tf32) const {
    const MatrixUnits units = target_.matrix_units;
    const bool is_narrow = is_narrow_float(attention_.operand_type);
    const bool fills_fragments = rows_ >= 4;
    Optional<GpuAttentionTiling> on_units;
    if (units == MatrixUnits::mma_sync && (is_narrow || (allows_tf32 && fills_fragments)))
      on_units = first_that_suits(mma_shapes, units, attention_.operand_type);
    if (units == MatrixUnits::simdgroup && fills_fragments)
      on_units = first_that_suits(simdgroup_shapes, units, DType::f32);
    GpuAttentionTiling tiling = on_units ? *on_units : plain();

    tiling.stages = 2;
    if (units != MatrixUnits::mma_sync || shared_bytes(tiling) > room()) tiling.stages = 1;
    const i64 wanted_splits = i64{target_.compute_units} * 256 / tiling.threads() / groups(tiling);
    tiling.splits = std::clamp<i64>(wanted_splits, 1, most_splits(tiling));
    return tiling;
  }

 private:
  // Rows, columns, rows of a thread, sharers; the fastest first.
  static constexpr GpuAttentionTiling plain_shapes[] = {
      {64, 64, 8, 16}, {64, 32, 4, 8}, {32, 32, 4, 8}, {32, 16, 4, 8}, {16, 16, 2, 8},
      {8, 16, 1, 8},   {8, 8, 1, 8},   {2, 32, 1, 32}, {1, 32, 1, 32}, {2, 16, 1, 16},
  };
  static constexpr GpuAttentionTiling mma_shapes[] = {
      {128, 64, 4, 4}, {128, 32, 4, 4}, {64, 64, 2, 4}, {64, 32, 2, 4}, {64, 16, 2, 4}, {32, 32, 2, 4}, {16, 32, 2, 4},
  };
  static constexpr GpuAttentionTiling simdgroup_shapes[] = {
      {32, 32, 1, 4}, {32, 16, 1, 4}, {16, 16, 1, 4}, {8, 16, 1, 4}, {8, 8, 1, 4},
  };

  /// The first that fits and is not mostly idle, or else the last that fits.
  [[nodiscard]] Optional<GpuAttentionTiling> first_that_suits(Span<const GpuAttentionTiling> shapes, MatrixUnits units,
                                                              DType staged) const {
    Optional<GpuAttentionTiling> chosen;
    for (GpuAttentionTiling tiling : shapes) {
      tiling.units = units;
      tiling.staged = staged;
      const int most_sums = units == MatrixUnits::mma_sync ? (is_narrow_float(staged) ? 160 : 128) : 96;
      if (sums(tiling) > most_sums || shared_bytes(tiling) > room() || tiling.threads() > target_.max_threads) continue;
      chosen = tiling;
      const bool fills_device =
          tiling.rows > 64 ? groups(tiling) >= 2 * i64{target_.compute_units}
                           : tiling.rows <= 16 || groups(tiling) * most_splits(tiling) >= target_.compute_units;
      if (tiling.rows < 2 * rows_ && tiling.columns <= std::max<i64>(columns_, 32) && fills_device) break;
    }
    return chosen;
  }

  /// Where there is much shared memory, two groups should have room on a compute unit.
  [[nodiscard]] i64 room() const {
    return std::max(target_.shared_bytes / 2, std::min<i64>(target_.shared_bytes, 64 << 10));
  }

  [[nodiscard]] i64 groups(const GpuAttentionTiling& tiling) const {
    return volume(kernel_.outer) * ceil_div(rows_, tiling.rows);
  }

  /// Each should have two blocks, to repay the launch that joins them.
  [[nodiscard]] i64 most_splits(const GpuAttentionTiling& tiling) const {
    return gives_gradients(kernel_) ? 1 : std::min<i64>(ceil_div(columns_, 2 * i64{tiling.columns}), 64);
  }

  /// Scores and results in a thread's registers.
  [[nodiscard]] int sums(const GpuAttentionTiling& tiling) const {
    int width = tiling.columns;
    if (needs_slopes(kernel_)) width += tiling.columns + tiling.padded(attention_.channel);
    if (!gives_gradients(kernel_) || target_of(kernel_, AttentionResult::value_gradient))
      width += tiling.padded(attention_.value_channel);
    return tiling.own_rows * width / tiling.sharers;
  }

  [[nodiscard]] i64 shared_bytes(const GpuAttentionTiling& tiling) const {
    i64 bytes = tiling.resting(attention_.channel).bytes() + tiling.passing(attention_.channel).bytes() +
                tiling.passing(attention_.value_channel).bytes();
    const i64 weights = tiling.units == MatrixUnits::none ? tiling.weights().bytes() : 0;
    if (!gives_gradients(kernel_)) return bytes + weights + (target_.warp == 0 ? 2 * tiling.row_parts().bytes() : 0);
    if (needs_slopes(kernel_)) bytes += tiling.resting(attention_.value_channel).bytes();
    return bytes + kernel_.stores.size() * weights + 3 * tiling.statistic(goes_by_keys(kernel_)).bytes();
  }

  const Kernel& kernel_;
  Attention attention_;
  const Target& target_;
  i64 rows_;
  i64 columns_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

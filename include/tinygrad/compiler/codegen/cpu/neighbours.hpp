// The tilings one step away from a given one, for a search to try. Each is valid, but may be no different.
#pragma once

#include <algorithm>

#include "tinygrad/compiler/codegen/cpu/cpu_tiling.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

inline Vector<CpuTiling> neighbours_of(const Kernel& kernel, const NestTiling& start) {
  Vector<CpuTiling> found;
  const auto next = [&]() -> NestTiling& { return found.push_back({.nest = start}).nest; };
  if (kernel.form == Form::sort || start.width == 1) return found;
  next().vectors = std::min(start.vectors * 2, 8);
  next().vectors = std::max(start.vectors / 2, 1);
  next().task_points = std::min(start.task_points * 4, volume(kernel.outer));
  next().task_points = ceil_div(start.task_points, 4);
  if (kernel.form == Form::map || start.sweep_rows > 0) next().prefetches = !start.prefetches;
  if (start.sweep_rows > 0) {
    next().sweep_rows = std::min(start.sweep_rows * 2, extent_of(kernel.inner.back()));
    next().sweep_rows = ceil_div(start.sweep_rows, 2);
  }
  return found;
}

inline Vector<CpuTiling> neighbours_of(const Kernel& kernel, const StencilTiling& start) {
  Vector<CpuTiling> found;
  const auto next = [&]() -> StencilTiling& { return *found.push_back({.stencil = start}).stencil; };
  next().tile = std::min<i64>(start.tile * 2, 14);
  next().tile = ceil_div(start.tile, 2);
  next().channels = round_up(std::min(start.channels * 2, extent_of(kernel.outer.back())), start.width);
  next().channels = round_up(ceil_div(start.channels, 2), start.width);
  next().task_rows = std::min(start.task_rows * 4, volume(kernel.outer));
  return found;
}

inline Vector<CpuTiling> neighbours_of(const Kernel& kernel, const MatmulTiling& start) {
  Vector<CpuTiling> found;
  const auto next = [&]() -> MatmulTiling& { return *found.push_back({.matmul = start}).matmul; };
  const Matmul matmul = as_matmul(kernel).value();
  next().task_row_tiles = std::min(start.task_row_tiles * 2, ceil_div(volume(matmul.m), start.rows));
  next().task_row_tiles = ceil_div(start.task_row_tiles, 2);
  next().task_column_tiles = std::min(start.task_column_tiles * 2, ceil_div(volume(matmul.n), start.columns()));
  next().task_column_tiles = ceil_div(start.task_column_tiles, 2);
  next().set_depth(kernel, start.depth() * 2);
  next().set_depth(kernel, ceil_div(start.depth(), 2));

  MatmulTiling& wider = next();
  wider.vectors = static_cast<int>(std::min<i64>(start.vectors + 1, ceil_div(volume(matmul.n), start.width)));
  wider.rows = std::max(start.rows * start.vectors / wider.vectors, 1);

  const bool may_share = !kernel.packs_b_apart() && !is_recomputed(matmul.sum);
  if (may_share) next().shares_b = !start.shares_b;
  if (may_share && start.packed_row_tiles > 0) next().shares_a = !start.shares_a;
  if (!start.shares_a && can_read_in_place(matmul, kernel.inner.back()))
    next().packed_row_tiles = start.packed_row_tiles > 0 ? 0 : MatmulTiling::usual_packed_row_tiles;
  return found;
}

inline Vector<CpuTiling> neighbours(const Kernel& kernel, const CpuTiling& tiling) {
  if (tiling.attention || tiling.blocks || tiling.transposition) return {};
  if (tiling.matmul) return neighbours_of(kernel, *tiling.matmul);
  return tiling.stencil ? neighbours_of(kernel, *tiling.stencil) : neighbours_of(kernel, tiling.nest);
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

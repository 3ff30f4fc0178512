// How a matrix product is cut up on a CPU: register tiles inside cache blocks inside tasks. Rules pick the numbers.
#pragma once

#include <algorithm>

#include "tinygrad/base/target.hpp"
#include "tinygrad/ir/kernel.hpp"

namespace tinygrad::detail {

/// The last inner axis is the run. A segment is a run, or a piece of a long one; a block of k is several segments.
struct MatmulTiling {
  int width = 1;    ///< lanes in a vector
  int rows = 1;     ///< of a tile
  int vectors = 1;  ///< across a tile
  i64 segment_length = 1;
  i64 block_segments = 1;
  i64 task_row_tiles = 1;
  i64 task_column_tiles = 1;
  i64 packed_row_tiles = 0;  ///< how much of A is packed at a time; 0 reads it in place
  bool shares_b = false;     ///< a first launch packs all of B, rather than each task its own part

  [[nodiscard]] i64 columns() const { return i64{width} * vectors; }
  [[nodiscard]] i64 depth() const { return segment_length * block_segments; }
};

/// A is read where it lies if each row of a tile is one stream under one mask, or is used too little to repay a copy.
inline bool reads_in_place(const Matmul& matmul, Node run, i64 tile_columns) {
  if (matmul.a->op != Op::load || depends_on(matmul.a[2], run)) return false;
  const std::optional<i64> stride = stride_along(matmul.a[1], run);
  return stride == 1 || (stride && is_true(matmul.a[2]) && volume(matmul.n) <= 2 * tile_columns);
}

/// The largest tile that leaves a register for each vector of B and two for A. Its rows fit one set of the L1 cache.
inline void choose_tile(MatmulTiling& tiling, const Matmul& matmul, const Target& target) {
  tiling.width = target.vector_bytes / bytes_of(matmul.sum.dtype());
  const i64 needed = ceil_div(volume(matmul.n), tiling.width);
  const i64 usual = target.vector_registers >= 32 ? 4 : 2;
  tiling.vectors = static_cast<int>(needed <= usual + 1 ? needed : usual);
  const int fitting = (target.vector_registers - 2 - tiling.vectors) / tiling.vectors;
  tiling.rows = static_cast<int>(even_piece(volume(matmul.m), std::min({fitting, 6, std::max(target.l1_ways - 2, 4)})));
}

inline MatmulTiling choose_matmul_tiling(const Kernel& kernel, const Matmul& matmul, const Target& target) {
  // Nearby values differ by under 10%.
  constexpr i64 packed_depth = 384;
  constexpr i64 packed_rows = 96;
  constexpr i64 task_rows = 384;
  constexpr i64 most_task_rows = 1024;
  constexpr i64 wanted_tasks = 32;
  constexpr i64 least_task_work = 1 << 18;

  MatmulTiling tiling;
  choose_tile(tiling, matmul, target);
  const i64 bytes = bytes_of(matmul.sum.dtype());
  const i64 batches = volume(matmul.g);
  const i64 m = volume(matmul.m);
  const i64 n = volume(matmul.n);
  const i64 k = volume(kernel.inner);
  const i64 run = extent_of(kernel.inner.back());
  const i64 row_tiles = ceil_div(m, tiling.rows);
  const i64 column_tiles = ceil_div(n, tiling.columns());

  // In place, a tile's rows of A stay in L1 while the block of B streams from L2.
  const bool in_place = reads_in_place(matmul, kernel.inner.back(), tiling.columns());
  const bool streams = in_place && stride_along(matmul.a[1], kernel.inner.back()) == 1;
  const i64 depth = streams ? target.l1_bytes * 27 / 32 / (6 * bytes) : packed_depth;
  tiling.segment_length = run <= depth ? run : round_up(even_piece(run, depth), tiling.width);
  tiling.block_segments = run <= depth ? even_piece(k / run, depth / run) : 1;
  const i64 cached_tiles = target.l2_bytes * 6 / 10 / (tiling.depth() * tiling.columns() * bytes);
  tiling.task_column_tiles = even_piece(column_tiles, cached_tiles);

  const i64 tasks_per_batch =
      ceil_div(std::clamp<i64>(batches * m * n * k / least_task_work, 1, wanted_tasks), batches);
  const bool tall = m >= 2 * n || (tiling.task_column_tiles == column_tiles && 2 * m >= n);
  if (tall && (tasks_per_batch > 1 || m > most_task_rows)) {
    const i64 most_tiles = (in_place ? task_rows : packed_rows) / tiling.rows;
    tiling.task_row_tiles = even_piece(row_tiles, std::min(most_tiles, row_tiles / tasks_per_batch));
    tiling.shares_b = tiling.task_row_tiles < row_tiles;
  } else {
    // A packed A is packed again for each block of columns, so those stay wide.
    tiling.task_row_tiles = even_piece(row_tiles, ceil_div(most_task_rows, tiling.rows));
    const i64 narrowest = in_place ? 2 : 6;
    const i64 balanced = std::max(column_tiles / std::min<i64>(tasks_per_batch, 16), narrowest);
    tiling.task_column_tiles = even_piece(column_tiles, std::min(cached_tiles, balanced));
  }
  if (!in_place) tiling.packed_row_tiles = even_piece(tiling.task_row_tiles, packed_rows / tiling.rows);
  return tiling;
}

}  // namespace tinygrad::detail

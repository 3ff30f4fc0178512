// How a group takes a block of a matrix product, as plain data.
#pragma once

#include <algorithm>

#include "tinygrad/compiler/codegen/gpu/grouping.hpp"
#include "tinygrad/compiler/codegen/gpu/shared_tile.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// A group multiplies `rows x depth` of A by `depth x columns` of B at a time. Each of its members, a thread or with
/// matrix units a warp, keeps a tile of the sums. All sides are powers of two.
struct Blocking {
  int rows;
  int columns;
  int tile_rows;
  int tile_columns;
  int depth = 16;
  int stages = 2;        ///< blocks in shared memory; above 2 only where they can be copied there directly
  int least_groups = 1;  ///< that share a compute unit, which limits their registers
  MatrixUnits units = MatrixUnits::none;
  DType staged = DType::f32;  ///< the operands' type in shared memory

  [[nodiscard]] int members() const { return rows / tile_rows * (columns / tile_columns); }
  [[nodiscard]] int threads() const { return members() * (units == MatrixUnits::none ? 1 : warp_threads); }
  [[nodiscard]] int sums_per_thread() const { return rows * columns / threads(); }

  /// The depth of one instruction.
  [[nodiscard]] int step() const { return units == MatrixUnits::none ? 1 : instruction_depth(staged); }

  /// Elements from one line of a block in shared memory to the next. The padding spreads a column over the banks.
  [[nodiscard]] int pitch(int side, bool lies_along_depth) const {
    if (units == MatrixUnits::none) return side + 4;
    return lies_along_depth ? depth + widest_access(staged) : side + 8;
  }

  [[nodiscard]] int stage_elements(int side, bool lies_along_depth) const {
    return pitch(side, lies_along_depth) * (lies_along_depth && units != MatrixUnits::none ? side : depth);
  }

  [[nodiscard]] i64 shared_bytes() const {
    const auto most = [&](int side) { return std::max(stage_elements(side, true), stage_elements(side, false)); };
    return i64{stages} * (most(rows) + most(columns)) * bytes_of(staged) + 128;
  }
};

inline bool fits(const Blocking& blocking, const Target& target) {
  const bool has_units = blocking.units != MatrixUnits::none;
  return std::min(blocking.tile_rows, blocking.tile_columns) >= (has_units ? 16 : 1) &&
         blocking.rows >= blocking.tile_rows && blocking.columns >= blocking.tile_columns &&
         blocking.depth >= std::max(blocking.step(), 4) && blocking.stages >= 2 && blocking.threads() >= 32 &&
         blocking.threads() <= std::min(target.max_threads, 512) && blocking.sums_per_thread() <= 128 &&
         blocking.least_groups >= 1 && blocking.least_groups * blocking.threads() <= 1024 &&
         blocking.shared_bytes() <= target.shared_bytes;
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

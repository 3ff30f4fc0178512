// One kernel to loop IR for a CPU.
#pragma once

#include <string>

#include "tinygrad/codegen/cpu/matmul.hpp"
#include "tinygrad/codegen/cpu/sort.hpp"

namespace tinygrad::detail {

struct TiledKernel {
  LoopProgram program;  ///< may have one argument more than the kernel: a workspace
  std::string choices;  ///< for people
};

/// `plain` gives scalar loops, which the tests compare the tuned ones with.
inline TiledKernel tile_for_cpu(const Kernel& kernel, const Nodes& arguments, const Target& target, bool plain) {
  TiledKernel tiled{{arguments, {}, {}}, "merge sort"};
  const std::optional<Matmul> matmul = plain ? std::nullopt : as_matmul(kernel);
  if (kernel.form == Form::sort) {
    emit_sort(kernel, tiled.program);
  } else if (matmul) {
    const MatmulTiling tiling = choose_matmul_tiling(kernel, *matmul, target);
    MatmulTiler(kernel, *matmul, tiling, tiled.program).emit();
    tiled.choices = text_of("tile ", tiling.rows, "x", tiling.columns(), ", depth ", tiling.block_segments, "x",
                            tiling.segment_length, ", task ", tiling.task_row_tiles, "x", tiling.task_column_tiles,
                            " tiles, A ", tiling.packed_row_tiles > 0 ? "packed" : "in place", ", B packed ",
                            tiling.shares_b ? "once" : "by each task");
  } else {
    const NestTiling tiling = plain ? NestTiling{} : choose_nest_tiling(kernel, target);
    NestTiler(kernel, tiling).emit(tiled.program);
    tiled.choices = text_of(tiling.vectors, "x", tiling.width, " lanes along the last ",
                            tiling.along_inner ? "inner" : "outer", " axis, task ", tiling.task_points, " points");
  }
  return tiled;
}

}  // namespace tinygrad::detail

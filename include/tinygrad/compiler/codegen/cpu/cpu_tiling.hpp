// One kernel to loop IR for a CPU. A tiling is plain data: rules pick one, and a search may try its neighbours.
#pragma once

#include <algorithm>
#include <string>

#include "tinygrad/compiler/codegen/cpu/attention_backward.hpp"
#include "tinygrad/compiler/codegen/cpu/attention_forward.hpp"
#include "tinygrad/compiler/codegen/cpu/compact_rows.hpp"
#include "tinygrad/compiler/codegen/cpu/cpu_block_product.hpp"
#include "tinygrad/compiler/codegen/cpu/cpu_matmul.hpp"
#include "tinygrad/compiler/codegen/cpu/sort.hpp"
#include "tinygrad/compiler/codegen/cpu/stencil.hpp"
#include "tinygrad/compiler/codegen/cpu/transposition.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// The default is scalar loops, which the tests compare the tuned ones with.
struct CpuTiling {
  NestTiling nest = {};  ///< unless one of the others is there
  Optional<MatmulTiling> matmul = {};
  Optional<StencilTiling> stencil = {};
  Optional<AttentionTiling> attention = {};
  Optional<BlockTiling> blocks = {};
  Optional<TranspositionTiling> transposition = {};
};

inline CpuTiling choose_tiling(const Kernel& kernel, const Target& target) {
  if (kernel.form == Form::attention) return {.attention = choose_attention_tiling(kernel, target)};
  if (kernel.form == Form::block_product) return {.blocks = choose_block_tiling(kernel, target)};
  if (const Optional<Matmul> matmul = as_matmul(kernel))
    return {.matmul = choose_matmul_tiling(kernel, *matmul, target)};
  if (const Optional<Stencil> stencil = as_stencil(kernel))
    return {.stencil = choose_stencil_tiling(kernel, *stencil, target)};
  if (const Optional<TranspositionTiling> tiling = choose_transposition_tiling(kernel, target))
    return {.transposition = tiling};
  return {.nest = kernel.form == Form::sort ? NestTiling{.width = lanes_for(kernel, target)}
                                            : choose_nest_tiling(kernel, target)};
}

inline void emit_attention(const Kernel& kernel, const AttentionTiling& tiling, LoopProgram& program) {
  if (gives_gradients(kernel)) return AttentionBackward(kernel, tiling, program).emit();
  if (tiling.by_rows) return AttentionByRows(kernel, tiling, program).emit();
  AttentionForward(kernel, tiling, program).emit();
}

inline LoopProgram tile_for_cpu(const Kernel& kernel, const Nodes& arguments, const CpuTiling& tiling) {
  LoopProgram program{arguments, {}, {}};
  if (kernel.form == Form::sort) {
    emit_sort(kernel, tiling.nest.width, program);
  } else if (kernel.form == Form::attention) {
    emit_attention(kernel, tiling.attention.value_or({}), program);
  } else if (kernel.form == Form::block_product) {
    BlockProductTiler(kernel, tiling.blocks.value_or({}), program).emit();
  } else if (tiling.matmul) {
    const Kernel compact = with_compact_rows(kernel);
    MatmulTiler(compact, as_matmul(compact).value(), *tiling.matmul, program).emit();
  } else if (tiling.stencil) {
    StencilTiler(kernel, as_stencil(kernel).value(), *tiling.stencil, program).emit();
  } else if (tiling.transposition) {
    TranspositionTiler(kernel, *tiling.transposition, program).emit();
  } else {
    NestTiler(kernel, tiling.nest, program).emit();
  }
  return program;
}

/// For people. Tilings of one kernel that read the same are the same.
inline std::string describe(const CpuTiling& any) {
  if (const Optional<MatmulTiling>& tiling = any.matmul) {
    std::string a_source = "in place";
    if (tiling->packed_row_tiles > 0) a_source = text_of("packed by ", tiling->packed_row_tiles, " tiles");
    if (tiling->shares_a) a_source = "packed once";
    return text_of("tile ", tiling->rows, "x", tiling->columns(), ", depth ", tiling->block_segments, "x",
                   tiling->segment_length, ", task ", tiling->task_row_tiles, "x", tiling->task_column_tiles,
                   " tiles, A ", a_source, ", B packed ", tiling->shares_b ? "once" : "by each task");
  }
  if (const Optional<StencilTiling>& tiling = any.stencil) {
    return text_of("stencil tile ", tiling->tile, ", ", tiling->channels, " channels, task ", tiling->task_rows,
                   " rows", tiling->in_registers ? ", in registers" : "");
  }
  if (const Optional<AttentionTiling>& tiling = any.attention) {
    if (tiling->by_rows) return "a query at a time";
    return text_of("tile ", tiling->rows, "x", tiling->tile_queries(), ", blocks of ", tiling->query_block(),
                   " queries and ", tiling->key_block, " keys", tiling->in_pairs ? ", in pairs" : "");
  }
  if (const Optional<BlockTiling>& tiling = any.blocks) {
    return text_of("tile ", tiling->rows, "x", tiling->side(), " in ", tiling->streams, " streams, task ",
                   tiling->task_row_tiles, "x", tiling->task_column_tiles, " tiles");
  }
  if (const Optional<TranspositionTiling>& tiling = any.transposition)
    return text_of("transposed in blocks of ", tiling->rows, "x", tiling->columns);
  const NestTiling& tiling = any.nest;
  return text_of(tiling.vectors, "x", tiling.width, " lanes along the last ", tiling.along_inner ? "inner" : "outer",
                 " axis, task ", tiling.task_points, " points",
                 tiling.sweep_rows > 0 ? text_of(", sweeps of ", tiling.sweep_rows, " rows") : "",
                 tiling.prefetches ? ", prefetching" : "");
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

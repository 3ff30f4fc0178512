// One kernel to loop IR for a GPU, in any language. A tiling is plain data: rules pick one, and a search may try its
// neighbours.
#pragma once

#include <string>

#include "tinygrad/compiler/codegen/gpu/attention/gpu_attention_backward.hpp"
#include "tinygrad/compiler/codegen/gpu/attention/gpu_attention_forward.hpp"
#include "tinygrad/compiler/codegen/gpu/gpu_nest.hpp"
#include "tinygrad/compiler/codegen/gpu/gpu_scan.hpp"
#include "tinygrad/compiler/codegen/gpu/gpu_scatter.hpp"
#include "tinygrad/compiler/codegen/gpu/gpu_sort.hpp"
#include "tinygrad/compiler/codegen/gpu/gpu_transposition.hpp"
#include "tinygrad/compiler/codegen/gpu/products/blocking_rules.hpp"
#include "tinygrad/compiler/codegen/gpu/products/gpu_block_product.hpp"
#include "tinygrad/compiler/codegen/gpu/products/gpu_matmul.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// The default is a thread for each outer point, which the tests compare the tuned ones with.
struct GpuTiling {
  Grouping grouping = {};  ///< unless one of the others applies
  Optional<Blocking> blocking = {};
  Optional<GpuAttentionTiling> attention = {};
  Optional<Turning> turning = {};
  bool sorts_updates = false;
};

inline GpuTiling choose_gpu_tiling(const Kernel& kernel, const Target& target, bool allows_tf32) {
  if (kernel.form == Form::sort) return {};
  if (kernel.form == Form::attention) return {.attention = GpuAttentionRules(kernel, target).choose(allows_tf32)};
  if (kernel.form == Form::block_product) return {.blocking = blocking_of_codes(kernel, target)};
  if (gains_from_sorting(kernel, target)) return {.sorts_updates = true};
  if (const Optional<Matmul> matmul = as_matmul(kernel))
    return {.blocking = BlockingRules(*matmul, 1, volume(kernel.inner), target, allows_tf32).choose().blocking};
  if (const Optional<Turning> turning = choose_turning(kernel, target)) return {.turning = turning};
  return {.grouping = GroupingRules(kernel, target).choose()};
}

inline void emit_attention(const GpuJob& job, const GpuAttentionTiling& tiling) {
  if (gives_gradients(job.kernel)) return GpuAttentionBackward(job, tiling).emit();
  GpuAttentionForward(job, tiling).emit();
}

inline LoopProgram tile_for_gpu(const Kernel& kernel, const Nodes& arguments, const GpuTiling& tiling,
                                const Target& target, const std::string& name) {
  LoopProgram program{arguments, {}, {}};
  const GpuJob job{kernel, target, name, program};
  if (kernel.form == Form::attention) {
    emit_attention(job, tiling.attention ? *tiling.attention : GpuAttentionRules(kernel, target).plain());
  } else if (kernel.form == Form::block_product) {
    CodeTiler(job, BlockProduct(kernel), tiling.blocking.value()).emit();
  } else if (tiling.blocking) {
    BlockTiler(job, as_matmul(kernel).value(), *tiling.blocking).emit();
  } else if (tiling.turning) {
    emit_transposition(job, *tiling.turning);
  } else if (tiling.sorts_updates) {
    SortedScatter(job).emit();
  } else if (kernel.form == Form::sort) {
    SortTiler(job).emit();
  } else if (kernel.form == Form::scan) {
    emit_scan(job, tiling.grouping);
  } else if (kernel.form == Form::scatter) {
    emit_scatter(job, tiling.grouping);
  } else {
    GroupTiler(job, tiling.grouping).emit();
  }
  return program;
}

/// For people. Tilings of one kernel that read the same are the same.
inline std::string describe(const GpuTiling& any) {
  if (const Optional<Blocking>& tiling = any.blocking) {
    return text_of("block ", tiling->rows, "x", tiling->columns, "x", tiling->depth, ", tile ", tiling->tile_rows, "x",
                   tiling->tile_columns, tiling->units == MatrixUnits::none ? " a thread, " : " a warp, ",
                   tiling->stages, " stages of ", tiling->staged, ", ", tiling->least_groups, " to a unit");
  }
  if (const Optional<GpuAttentionTiling>& tiling = any.attention) {
    return text_of(tiling->rows, " rows by ", tiling->columns, " columns, ", tiling->threads(), " threads, ",
                   tiling->stages, " stages of ", tiling->staged, ", ", tiling->splits, " splits");
  }
  if (any.turning) return text_of("squares of ", any.turning->side);
  if (any.sorts_updates) return "sorted updates";
  const Grouping& tiling = any.grouping;
  return text_of(tiling.patches, " patches x ", tiling.sharers, " sharers, ", tiling.height, "x", tiling.width,
                 " points along the last ", tiling.along_inner ? "inner" : "outer", " axis, ", tiling.unroll,
                 " steps at a time");
}

inline Vector<GpuTiling> neighbours_of(const Kernel& kernel, const Target& target, const Grouping& start) {
  Vector<GpuTiling> found;
  const bool in_any_order = kernel.form != Form::scan;
  const Nodes& vector_axes = start.along_inner ? kernel.inner : kernel.outer;
  for (const bool doubles : {true, false}) {
    for (int Grouping::*choice : {&Grouping::patches, &Grouping::sharers, &Grouping::width, &Grouping::unroll}) {
      Grouping next = start;
      next.*choice = doubles ? start.*choice * 2 : start.*choice / 2;
      if (choice == &Grouping::sharers) next.patches = std::max(start.threads() / std::max(next.sharers, 1), 1);
      const bool has_width = next.width == 1 || next.width == start.width ||
                             (in_any_order && next.width > 0 && next.width <= 8 && !vector_axes.empty() &&
                              extent_of(vector_axes.back()) % next.width == 0);
      const bool has_work = next.*choice > 0 && next.sharers <= volume(kernel.inner) &&
                            (next.unroll < 2 * next.steps(kernel) || choice != &Grouping::unroll);
      if (has_width && has_work && next.threads() >= 32 && next.unroll <= 32 && fits(next, kernel, target))
        found.push_back({.grouping = next});
    }
  }
  return found;
}

inline Vector<GpuTiling> neighbours_of(const Target& target, const Blocking& start) {
  using Choices = Vector<int Blocking::*>;
  Vector<GpuTiling> found;
  for (const bool doubles : {true, false}) {
    for (const Choices& choices :
         {Choices{&Blocking::rows}, Choices{&Blocking::columns}, Choices{&Blocking::depth},
          Choices{&Blocking::least_groups}, Choices{&Blocking::tile_rows}, Choices{&Blocking::tile_columns},
          Choices{&Blocking::rows, &Blocking::tile_rows}, Choices{&Blocking::columns, &Blocking::tile_columns}}) {
      Blocking next = start;
      for (int Blocking::*choice : choices) next.*choice = doubles ? start.*choice * 2 : start.*choice / 2;
      if (next.depth <= 64 && fits(next, target)) found.push_back({.blocking = next});
    }
    Blocking next = start;
    next.stages += doubles ? 1 : -1;
    if (start.units == MatrixUnits::mma_sync && fits(next, target)) found.push_back({.blocking = next});
  }
  return found;
}

/// The valid tilings one step away.
inline Vector<GpuTiling> neighbours(const Kernel& kernel, const Target& target, const GpuTiling& tiling) {
  const bool has_choices = kernel.form == Form::map || kernel.form == Form::reduce ||
                           kernel.form == Form::contraction || kernel.form == Form::scan;
  if (!has_choices || tiling.turning) return {};
  return tiling.blocking ? neighbours_of(target, *tiling.blocking) : neighbours_of(kernel, target, tiling.grouping);
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

// The tiling of a kernel for whichever kind of device.
#pragma once

#include <algorithm>
#include <string>

#include "tinygrad/compiler/codegen/cpu/neighbours.hpp"
#include "tinygrad/compiler/codegen/gpu/gpu_tiling.hpp"
#include "tinygrad/compiler/compile_options.hpp"
#include "tinygrad/ir/routine.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// The target says which of the two applies. The defaults are plain loops.
struct Tiling {
  CpuTiling cpu = {};
  GpuTiling gpu = {};
};

inline Tiling tiling_by_rules(const Kernel& kernel, const CompileOptions& options) {
  if (options.plain_loops) return {};
  if (kernel.form == Form::routine) {
    const int lanes = std::max(options.target.vector_bytes / bytes_of(kernel.stores[0].value.dtype()), 1);
    return {.cpu = {.nest = {.width = lanes}}};
  }
  if (options.target.is_gpu()) return {.gpu = choose_gpu_tiling(kernel, options.target, options.tf32)};
  return {.cpu = choose_tiling(kernel, options.target)};
}

inline std::string describe_tiling(const Target& target, const Tiling& tiling) {
  return target.is_gpu() ? describe(tiling.gpu) : describe(tiling.cpu);
}

inline Vector<Tiling> tilings_near(const Kernel& kernel, const Target& target, const Tiling& tiling) {
  Vector<Tiling> near;
  if (kernel.form == Form::routine) return near;
  if (target.is_gpu()) {
    for (const GpuTiling& each : neighbours(kernel, target, tiling.gpu)) near.push_back({.gpu = each});
  } else {
    for (const CpuTiling& each : neighbours(kernel, tiling.cpu)) near.push_back({.cpu = each});
  }
  return near;
}

/// A GPU's entries take the kernel's `name`, which its vendor's tools show.
inline LoopProgram tiled(const Kernel& kernel, const Nodes& arguments, const Target& target, const Tiling& tiling,
                         const std::string& name) {
  if (kernel.form == Form::routine) return writer_of(kernel)(kernel, arguments, target, name, tiling.cpu.nest.width);
  if (target.is_gpu()) return tile_for_gpu(kernel, arguments, tiling.gpu, target, name);
  return tile_for_cpu(kernel, arguments, tiling.cpu);
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

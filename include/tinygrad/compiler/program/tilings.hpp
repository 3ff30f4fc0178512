// The tiling of a kernel for whichever kind of device.
#pragma once

#include <string>
#include <variant>

#include "tinygrad/compiler/codegen/cpu/neighbours.hpp"
#include "tinygrad/compiler/codegen/gpu/gpu_tiling.hpp"
#include "tinygrad/compiler/compile_options.hpp"

namespace tinygrad::detail {

using Tiling = std::variant<CpuTiling, GpuTiling>;

inline Tiling tiling_by_rules(const Kernel& kernel, const CompileOptions& options) {
  const Target& target = options.target;
  if (target.is_gpu()) return options.plain_loops ? GpuTiling() : choose_gpu_tiling(kernel, target, options.tf32);
  return options.plain_loops ? CpuTiling() : choose_tiling(kernel, target);
}

inline std::string describe_tiling(const Tiling& tiling) {
  return std::visit([](const auto& own) { return describe(own); }, tiling);
}

inline Vector<Tiling> tilings_near(const Kernel& kernel, const Target& target, const Tiling& tiling) {
  const auto widened = [](const auto& found) {
    Vector<Tiling> tilings;
    for (const auto& each : found) tilings.push_back(each);
    return tilings;
  };
  if (const auto* own = std::get_if<GpuTiling>(&tiling)) return widened(neighbours(kernel, target, *own));
  return widened(neighbours(kernel, std::get<CpuTiling>(tiling)));
}

/// A GPU's entries take the kernel's `name`, which its vendor's tools show.
inline LoopProgram tiled(const Kernel& kernel, const Nodes& arguments, const Target& target, const Tiling& tiling,
                         const std::string& name) {
  if (const auto* own = std::get_if<GpuTiling>(&tiling)) return tile_for_gpu(kernel, arguments, *own, target, name);
  return tile_for_cpu(kernel, arguments, std::get<CpuTiling>(tiling));
}

}  // namespace tinygrad::detail

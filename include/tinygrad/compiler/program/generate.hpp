// A kernel and a tiling to source text, and to all that launching it needs but the entries.
#pragma once

#include <algorithm>
#include <string>

#include "tinygrad/compiler/program/isolated_kernel.hpp"
#include "tinygrad/compiler/program/program.hpp"
#include "tinygrad/compiler/program/tilings.hpp"
#include "tinygrad/compiler/render/render.hpp"

namespace tinygrad::detail {

/// Such as "contraction_15488x64_over_3x96".
inline std::string kernel_name(const Kernel& kernel) {
  const auto extents = [](const Nodes& axes) {
    std::string text;
    for (const Node axis : axes) text += text_of(text.empty() ? "" : "x", extent_of(axis));
    return text.empty() ? "1" : text;
  };
  const std::string name = text_of(form_names[static_cast<int>(kernel.form)], "_", extents(kernel.outer));
  return kernel.inner.empty() ? name : name + "_over_" + extents(kernel.inner);
}

inline void estimate_cost(const Kernel& kernel, CompiledKernel& compiled) {
  const auto points_of = [&](Node node) {
    return volume((node->axes & axis_set(kernel.inner)) != 0 && pass_of(node) == 0 ? kernel.axes() : kernel.outer);
  };
  for (const Node node : kernel.nodes()) {
    if (node->op == Op::buffer)
      compiled.bytes += std::min(buffer_elements(node), volume(kernel.axes())) * bytes_of(node.dtype());
    if (node->op == Op::reduce || node->op == Op::scan) compiled.flops += volume(kernel.axes());
    const bool is_arithmetic = info(node->op).family == Family::elementwise && node->op != Op::cast;
    if (is_arithmetic && is_float(node.dtype())) compiled.flops += points_of(node);
  }
}

/// Fills in all of `compiled` but its entries.
inline LoopProgram loops_of(const IsolatedKernel& isolated, const Target& target, const Tiling& tiling,
                            CompiledKernel& compiled) {
  compiled.name = kernel_name(isolated.kernel);
  LoopProgram program = tiled(isolated.kernel, isolated.arguments, target, tiling, compiled.name);
  for (const Function& function : program.functions) {
    if (function.tasks == 0) continue;
    compiled.tasks.push_back(function.tasks);
    compiled.threads = function.threads;
  }
  const Nodes written = isolated.kernel.written();
  for (const Node buffer : program.arguments)
    compiled.arguments.push_back(
        {buffer.dtype(), buffer_bytes(buffer), contains(written, buffer) || !contains(isolated.arguments, buffer)});
  compiled.scratch_bytes = scratch_offsets(program).back();
  if (program.arguments.size() > isolated.arguments.size())
    compiled.workspace_bytes = buffer_bytes(program.arguments.back());
  estimate_cost(isolated.kernel, compiled);
  return program;
}

inline Source generate(const IsolatedKernel& isolated, const Target& target, const Tiling& tiling,
                       CompiledKernel& compiled) {
  const LoopProgram program = loops_of(isolated, target, tiling, compiled);
  Source source{render(program, target.language), {}};
  for (const Function& function : program.functions) {
    if (function.tasks > 0) source.entries.push_back(function.name);
  }
  return source;
}

}  // namespace tinygrad::detail

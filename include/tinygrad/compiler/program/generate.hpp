// A kernel and a tiling to source text, and to all that launching it needs.
#pragma once

#include <algorithm>
#include <string>

#include "tinygrad/compiler/program/generated_kernel.hpp"
#include "tinygrad/compiler/program/isolated_kernel.hpp"
#include "tinygrad/compiler/program/tilings.hpp"
#include "tinygrad/compiler/render/render.hpp"
#include "tinygrad/ir/collective_attributes.hpp"

TINYGRAD_BEGIN_COLD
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

/// Of the products alone, and as if no block were masked.
inline i64 attention_flops(const Kernel& kernel) {
  const Attention attention(kernel);
  const i64 channels = extent_of(attention.channel);
  const i64 value_channels = extent_of(attention.value_channel);
  i64 depth = channels + value_channels;
  for (const Store& store : gives_gradients(kernel) ? kernel.stores : Vector<Store>())
    depth += attention_result_of(store.value) == AttentionResult::value_gradient ? value_channels : channels;
  return 2 * volume(kernel.outer) * extent_of(attention.query) * extent_of(attention.key) * depth;
}

inline void estimate_cost(const Kernel& kernel, GeneratedKernel& generated) {
  // Work on one operand of a product counts once for each of its elements, and not for each use.
  const auto points_of = [&](Node node) {
    Nodes axes = pass_of(node) == 0 ? kernel.axes() : kernel.outer;
    axes.erase_if([&](Node axis) { return !depends_on(node, axis); });
    return volume(axes);
  };
  const Nodes accesses = kernel.accesses();
  for (const Node node : kernel.nodes()) {
    if (node->op == Op::buffer) {
      Nodes places;
      for (const Node access : accesses) {
        if (access.buffer() == node && !places.contains(access.address())) places.push_back(access.address());
      }
      generated.bytes +=
          std::min(buffer_elements(node), places.size() * volume(kernel.axes())) * bytes_of(node.dtype());
    }
    if (node->op == Op::reduce || node->op == Op::scan) generated.flops += volume(kernel.axes());
    const bool only_moves = node->op == Op::cast || info(node->op).work == 0;
    if (is_dot(node->op)) {
      generated.flops += (2 * parts_of(node[0]) - 1) * volume(kernel.axes());
    } else if (info(node->op).family == Family::elementwise && !only_moves && is_float(node.dtype())) {
      generated.flops += points_of(node);
    }
  }
  if (kernel.form == Form::attention) generated.flops = attention_flops(kernel);
  if (kernel.form == Form::block_product) generated.flops = 2 * volume(kernel.axes());
}

/// All but the source.
inline GeneratedKernel describe_kernel(const IsolatedKernel& isolated, const LoopProgram& loops) {
  using Role = GeneratedKernel::Role;
  GeneratedKernel generated;
  generated.name = kernel_name(isolated.kernel);
  for (const Function& function : loops.functions) {
    if (function.tasks == 0) continue;
    generated.entries.push_back({function.name, function.tasks});
    generated.threads = function.threads;
  }
  const Nodes written = isolated.kernel.written();
  for (const Node buffer : loops.arguments) {
    Role role = buffer_id(buffer) < isolated.buffers.size() ? Role::tensor : Role::numbers;
    if (buffer == loops.workspace) role = Role::workspace;
    const bool is_written = role == Role::workspace || written.contains(buffer);
    generated.arguments.push_back({role, buffer.dtype(), buffer_bytes(buffer), is_written});
  }
  generated.workspace_format = loops.workspace_format;
  generated.scratch_bytes = scratch_offsets(loops).back();
  estimate_cost(isolated.kernel, generated);
  return generated;
}

inline GeneratedKernel describe_collective(const IsolatedKernel& isolated) {
  const Node buffer = isolated.arguments[0];
  GeneratedKernel generated;
  generated.collective =
      decode_collective(isolated.kernel.stores[0].value->attributes, buffer.dtype(), buffer_elements(buffer));
  generated.name = text_of(generated.collective->name(), "_", buffer_elements(buffer));
  generated.bytes = buffer_bytes(buffer);
  generated.arguments = {{GeneratedKernel::Role::tensor, buffer.dtype(), generated.bytes, true}};
  return generated;
}

inline LoopProgram loops_of(const IsolatedKernel& isolated, const Target& target, const Tiling& tiling) {
  return tiled(isolated.kernel, isolated.arguments, target, tiling, kernel_name(isolated.kernel));
}

inline GeneratedKernel generate(const IsolatedKernel& isolated, const Target& target, const Tiling& tiling) {
  if (isolated.kernel.form == Form::collective) return describe_collective(isolated);
  const LoopProgram loops = loops_of(isolated, target, tiling);
  GeneratedKernel generated = describe_kernel(isolated, loops);
  generated.source = render(loops, target.language);
  return generated;
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

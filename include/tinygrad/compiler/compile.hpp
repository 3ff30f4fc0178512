// The compiler: a computation goes in, and a Program with the source of its kernels comes out. It reads no setting,
// device or cache, so equal arguments give equal programs.
#pragma once

#include "tinygrad/compiler/program/program_builder.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// With kernels from the caller, who may take them from a cache, search for their tilings, or write them as an export.
inline Program compile(const Computation& computation, const CompileOptions& options, Span<const InputLayout> inputs,
                       KernelGenerator generate_kernels) {
  return ProgramBuilder(computation, options, inputs).build(generate_kernels);
}

/// With each kernel tiled by the rules.
inline Program compile(const Computation& computation, const CompileOptions& options, Span<const InputLayout> inputs) {
  return compile(computation, options, inputs, [&](const IsolatedKernels& kernels) {
    GeneratedKernels generated;
    for (const IsolatedKernel& isolated : kernels) {
      const Tiling tiling = tiling_by_rules(isolated.kernel, options);
      generated.push_back(Ref<const GeneratedKernel>::make(generate(isolated, options.target, tiling)));
    }
    return generated;
  });
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

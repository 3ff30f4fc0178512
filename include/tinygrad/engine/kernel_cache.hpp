// The compiler's source of kernels in a running program: each distinct kernel is generated and built once.
#pragma once

#include <chrono>
#include <cstdio>
#include <mutex>
#include <utility>

#include "tinygrad/compiler/compile.hpp"
#include "tinygrad/engine/search.hpp"
#include "tinygrad/runtime/building/compile_each.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// By the rules or, with a beam, by timing on `device`.
inline Tiling tiling_for(const OpenDevice& device, const IsolatedKernel& isolated, const CompileOptions& options) {
  const Tiling by_rules = tiling_by_rules(isolated.kernel, options);
  if (options.plain_loops || options.beam == 0) return by_rules;
  return BeamSearch(device, isolated, options.target, by_rules).best(options.beam);
}

inline GeneratedKernel generate_for(const OpenDevice& device, const IsolatedKernel& isolated,
                                    const CompileOptions& options) {
  if (isolated.kernel.form == Form::collective) return generate(isolated, options.target, {});
  if (!device.has_double && any_of(isolated.kernel.nodes(), [](Node node) { return node.dtype() == DType::f64; }))
    fail(device.name, "has no float64; cast to float, or use another device");
  const Tiling tiling = tiling_for(device, isolated, options);
  GeneratedKernel kernel = generate(isolated, options.target, tiling);
  if (current_settings().debug >= 3) {
    Ints tasks;
    for (const GeneratedKernel::EntryPoint& entry : kernel.entries) tasks.push_back(entry.tasks);
    std::fputs(text_of(kernel.name, ": ", describe_tiling(options.target, tiling), ", tasks ", tasks, "\n").c_str(),
               stderr);
  }
  if (current_settings().debug >= 4) std::fprintf(stderr, "%s\n", kernel.source.c_str());
  return kernel;
}

/// The kernels that the process keeps for `wanted`. The new ones are built together.
inline Vector<const LoadedKernel*> cached_kernels(const OpenDevice& device, const IsolatedKernels& wanted,
                                                  const CompileOptions& options) {
  Vector<const LoadedKernel*> found;
  Vector<int> missing;
  std::unique_lock lock(device.caches.mutex);
  for (const IsolatedKernel& isolated : wanted) {
    if (found.push_back(device.caches.kernels.find({options, isolated.key})) == nullptr)
      missing.push_back(found.size() - 1);
  }
  lock.unlock();

  Vector<GeneratedKernel> generated;
  {
    ProgressLine progress(options.beam > 0 ? "tuning kernels" : "writing kernels", missing.size());
    for (const int position : missing) {
      generated.push_back(generate_for(device, wanted[position], options));
      progress.advance();
    }
  }
  Vector<LoadedKernel> loaded = load_kernels(*device.runtime, std::move(generated));

  lock.lock();
  for (int i = 0; i < missing.size(); ++i) {
    if (!loaded[i].generated->collective) ++engine().compiles;
    const auto [kept, is_new] = device.caches.kernels.insert({options, wanted[missing[i]].key});
    if (is_new) kept = std::move(loaded[i]);  // Else another thread has built it meanwhile.
    found[missing[i]] = &kept;
  }
  return found;
}

inline Ref<const Executable> make_executable(const OpenDevice& device, const Computation& computation,
                                             const CompileOptions& options, Span<const InputLayout> inputs) {
  const auto start = std::chrono::steady_clock::now();
  Executable made;
  made.program = compile(computation, options, inputs, [&](const IsolatedKernels& wanted) {
    for (const IsolatedKernel& isolated : wanted) {
      if (engine_thread().inspect_kernel) engine_thread().inspect_kernel(isolated, options);
    }
    made.kernels = cached_kernels(device, wanted, options);
    GeneratedKernels generated;
    for (const LoadedKernel* kernel : made.kernels) generated.push_back(kernel->generated);
    return generated;
  });
  report_time({}, *device.runtime, seconds_since(start));
  return Ref<const Executable>::make(std::move(made));
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

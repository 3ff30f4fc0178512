// Programs and kernels once a device has built them.
#pragma once

#include <vector>

#include "tinygrad/compiler/program/program.hpp"
#include "tinygrad/runtime/device.hpp"

namespace tinygrad::detail {

struct LoadedKernel {
  Ref<const GeneratedKernel> generated;
  Vector<Entry> entries;

  void append_launches(Vector<Launch>& launches, CallKind kind, Span<const Address> arguments) const {
    for (int i = 0; i < entries.size(); ++i) {
      if (!launches_entry(kind, i)) continue;
      launches.push_back({entries[i],
                          {arguments.data(), static_cast<std::size_t>(arguments.size())},
                          generated->entries[i].tasks,
                          static_cast<std::size_t>(generated->scratch_bytes),
                          generated->threads});
    }
  }
};

struct Executable {
  Program program;
  Vector<const LoadedKernel*> kernels;  ///< for each of the program's; they live as long as the process
};

/// Builds `kernels` together. Their source is not kept.
inline Vector<LoadedKernel> load_kernels(Device& device, Vector<GeneratedKernel> kernels) {
  Vector<Source> sources;
  for (GeneratedKernel& kernel : kernels) {
    if (kernel.collective) continue;
    Vector<std::string> names;
    for (const GeneratedKernel::EntryPoint& entry : kernel.entries) names.push_back(entry.name);
    sources.push_back({std::move(kernel.source), standard_vector(names)});
  }
  const std::vector<Binary> binaries = sources.empty() ? std::vector<Binary>() : device.compile(sources);
  if (count_of(binaries) != sources.size())
    fail(device.name(), "the backend gave ", binaries.size(), " binaries for ", sources.size(), " sources");
  const Binary* next = binaries.data();
  Vector<LoadedKernel> loaded;
  for (GeneratedKernel& kernel : kernels) {
    Vector<Entry> entries = kernel.collective ? Vector<Entry>() : Vector<Entry>(Span<const Entry>(next++->entries));
    loaded.push_back({Ref<const GeneratedKernel>::make(std::move(kernel)), std::move(entries)});
  }
  return loaded;
}

}  // namespace tinygrad::detail

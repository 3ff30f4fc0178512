// From scheduled kernels to launchable ones.
#pragma once

#include <cstdio>
#include <string>
#include <unordered_map>
#include <vector>

#include "tinygrad/engine/search.hpp"
#include "tinygrad/ir/collective_attributes.hpp"

namespace tinygrad::detail {

/// By the rules or, with TINYGRAD_BEAM, by timing on `device`.
inline Tiling tiling_for(const OpenDevice& device, const IsolatedKernel& isolated) {
  const Settings& settings = current_settings();
  const Tiling by_rules = tiling_by_rules(isolated.kernel, target_for(device), settings);
  return !settings.noopt && settings.beam > 0 ? BeamSearch(device, isolated, by_rules).best(settings.beam) : by_rules;
}

inline CompiledKernel collective_call(const IsolatedKernel& isolated) {
  const Node buffer = isolated.arguments[0];
  CompiledKernel call;
  call.collective =
      decode_collective(isolated.kernel.stores[0].value->attributes, buffer.dtype(), buffer_elements(buffer));
  call.name = text_of(call.collective->name(), "_", buffer_elements(buffer));
  call.bytes = buffer_bytes(buffer);
  call.arguments = {{buffer.dtype(), call.bytes, true}};
  return call;
}

/// Gathers the kernels of one program, so that the new ones compile together.
class KernelBatch {
 public:
  explicit KernelBatch(const OpenDevice& device) : device_(device) {}

  /// The kernel's entries are set by `build`.
  const CompiledKernel& add(const IsolatedKernel& isolated) {
    std::vector<i64> key = isolated.key();
    for (const i64 word : tuning_key(device_)) key.push_back(word);
    {
      const std::lock_guard lock(engine().cache_mutex);
      if (const auto known = engine().kernels.find(key); known != engine().kernels.end()) return known->second;
    }
    const auto [place, is_new] = fresh_.try_emplace(std::move(key));
    if (is_new && isolated.kernel.form == Form::collective) {
      place->second = collective_call(isolated);
    } else if (is_new) {
      add_source(isolated, place->second);
    }
    return place->second;
  }

  /// Points each of `calls` at the kernel that the process keeps.
  void build(std::vector<Program::Call>& calls) {
    if (fresh_.empty()) return;
    const std::vector<Binary> binaries = sources_.empty() ? std::vector<Binary>() : device_.runtime->compile(sources_);
    for (std::size_t i = 0; i < binaries.size(); ++i) owners_[i]->entries = binaries[i].entries;
    engine().compiles += count_of(binaries);

    const std::lock_guard lock(engine().cache_mutex);
    std::unordered_map<const CompiledKernel*, const CompiledKernel*> kept;
    for (const auto& [key, kernel] : fresh_) kept[&kernel] = &engine().kernels.try_emplace(key, kernel).first->second;
    for (Program::Call& call : calls) {
      if (kept.contains(call.kernel)) call.kernel = kept[call.kernel];
    }
  }

 private:
  void add_source(const IsolatedKernel& isolated, CompiledKernel& compiled) {
    for (const Node node : device_.has_double ? Nodes() : isolated.kernel.nodes()) {
      if (node.dtype() == DType::f64) fail(device_.name, "has no float64; cast to float, or use another device");
    }
    const Tiling tiling = tiling_for(device_, isolated);
    sources_.push_back(generate(isolated, target_for(device_), tiling, compiled));
    owners_.push_back(&compiled);
    if (settings_.debug >= 3)
      std::fputs(text_of(compiled.name, ": ", describe_tiling(tiling), ", tasks ", Ints(compiled.tasks), "\n").c_str(),
                 stderr);
    if (settings_.debug >= 4) std::fprintf(stderr, "%s\n", sources_.back().text.c_str());
  }

  const OpenDevice& device_;
  const Settings& settings_ = current_settings();
  ByWords<CompiledKernel> fresh_;
  std::vector<Source> sources_;
  std::vector<CompiledKernel*> owners_;  ///< of each source
};

}  // namespace tinygrad::detail

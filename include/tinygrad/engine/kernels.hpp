// From scheduled kernels to launchable ones. Kernels are known by content, so each distinct one is built once.
#pragma once

#include <cstdio>
#include <string>
#include <unordered_map>
#include <vector>

#include "tinygrad/codegen/cpu/tiling.hpp"
#include "tinygrad/engine/state.hpp"
#include "tinygrad/render/render.hpp"

namespace tinygrad::detail {

/// A kernel copied into a graph of its own, with axes, buffers and numbers counted from 0 in order of use.
class IsolatedKernel {
 public:
  explicit IsolatedKernel(const Kernel& original) : kernel(original) {
    Rewriter copy(graph_);
    int next_axis = 0;
    for (Nodes* axes : {&kernel.outer, &kernel.inner}) {
      for (Node& axis : *axes) {
        const Node renamed = make_axis(graph_, next_axis++, extent_of(axis));
        copy.replace(std::exchange(axis, renamed), renamed);
      }
    }
    for (const Node buffer : original.find(Op::buffer)) {
      buffers.push_back(buffer_id(buffer));
      copy.replace(buffer, add_argument(buffer.dtype(), buffer_elements(buffer)));
    }
    const Nodes scalars = original.find(Op::number);
    const Node words = scalars.empty() ? Node() : add_argument(DType::u64, count_of(scalars));
    for (const Node number : scalars) {
      const Node word = load(words, index_constant(graph_, count_of(numbers)));
      const DType dtype = number.dtype();
      copy.replace(
          number, is_float(dtype) ? bitcast(cast(word, integer_of(bytes_of(dtype), false)), dtype) : cast(word, dtype));
      numbers.push_back(number->attributes[0]);
    }
    kernel.rewrite(copy);
  }

  [[nodiscard]] std::vector<i64> key() const {
    std::vector<i64> words{static_cast<i64>(kernel.form), count_of(kernel.outer), count_of(kernel.inner),
                           count_of(kernel.stores)};
    for (const Store& store : kernel.stores) words.insert(words.end(), {store.target->id, store.value->id});
    for (int id = 0; id < graph_.size(); ++id) {
      const Node node = graph_[id];
      words.insert(words.end(), {static_cast<i64>(node->op), static_cast<i64>(node.dtype()), count_of(node->operands),
                                 count_of(node->attributes)});
      for (const Node operand : node->operands) words.push_back(operand->id);
      words.insert(words.end(), node->attributes.begin(), node->attributes.end());
    }
    return words;
  }

  Kernel kernel;
  Nodes arguments;           ///< the buffers, then the numbers if there are any
  std::vector<i64> buffers;  ///< their ids in the schedule
  std::vector<i64> numbers;  ///< their positions in the computation

 private:
  Node add_argument(DType dtype, i64 elements) {
    return arguments.emplace_back(make_buffer(graph_, count_of(arguments), dtype, elements));
  }

  Graph graph_;
};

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
    if (info(node->op).family == Family::elementwise && is_float(node.dtype())) compiled.flops += points_of(node);
  }
}

/// Gathers the kernels of one program, so that the new ones compile together.
class KernelBatch {
 public:
  explicit KernelBatch(const Settings& settings) : settings_(settings) {}

  /// The kernel's entries are set by `build`.
  const CompiledKernel& add(const IsolatedKernel& isolated) {
    std::vector<i64> key = isolated.key();
    key.push_back(settings_.noopt ? 1 : 0);
    {
      const std::lock_guard lock(engine().cache_mutex);
      if (const auto known = engine().kernels.find(key); known != engine().kernels.end()) return known->second;
    }
    const auto [place, is_new] = fresh_.try_emplace(std::move(key));
    if (is_new) generate(isolated, place->second);
    return place->second;
  }

  /// Points each of `calls` at the kernel that the process keeps.
  void build(std::vector<Program::Call>& calls) {
    if (sources_.empty()) return;
    const std::vector<Binary> binaries = engine().device->compile(sources_);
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
  void generate(const IsolatedKernel& isolated, CompiledKernel& compiled) {
    const auto [program, choices] =
        tile_for_cpu(isolated.kernel, isolated.arguments, engine().device->target(), settings_.noopt);
    Source& source = sources_.emplace_back(Source{render(program), {}});
    owners_.push_back(&compiled);
    for (const Function& function : program.functions) {
      if (function.tasks == 0) continue;
      source.entries.push_back(function.name);
      compiled.tasks.push_back(function.tasks);
    }
    compiled.name = kernel_name(isolated.kernel);
    compiled.scratch_bytes = scratch_offsets(program).back();
    if (program.arguments.size() > isolated.arguments.size())
      compiled.workspace_bytes = buffer_bytes(program.arguments.back());
    estimate_cost(isolated.kernel, compiled);
    if (settings_.debug >= 3) std::fprintf(stderr, "%s: %s\n", compiled.name.c_str(), choices.c_str());
    if (settings_.debug >= 4) std::fprintf(stderr, "%s\n", source.text.c_str());
  }

  const Settings& settings_;
  ByWords<CompiledKernel> fresh_;
  std::vector<Source> sources_;
  std::vector<CompiledKernel*> owners_;  ///< of each source
};

}  // namespace tinygrad::detail

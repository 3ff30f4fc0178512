// Replays a list of launches as a CUDA graph, in which independent kernels may overlap.
#pragma once

#include <algorithm>
#include <bitset>
#include <cstddef>
#include <mutex>
#include <span>
#include <utility>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/base/error.hpp"
#include "tinygrad/base/ints.hpp"
#include "tinygrad/runtime/cuda/cuda_context.hpp"
#include "tinygrad/runtime/cuda/cuda_launch.hpp"
#include "tinygrad/runtime/device.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// The same order with fewer edges: none twice, which the driver refuses, and no short one that others imply.
inline Vector<Vector<int>> without_implied_edges(const Dependencies& dependencies) {
  constexpr std::size_t horizon = 1024;
  Vector<std::bitset<horizon>> ancestors(count_of(dependencies));  // bit d: the launch d places earlier
  Vector<Vector<int>> fewer(ancestors.size());
  for (int node = 0; node < ancestors.size(); ++node) {
    Vector<int>& kept = fewer[node];
    Vector<int> edges{Span<const int>(item(dependencies, node))};
    sort(edges, [](int a, int b) { return a > b; });
    for (const int earlier : edges) {
      ensure(earlier >= 0 && earlier < node, "a launch waits only for earlier ones");
      if (!kept.empty() && kept.back() == earlier) continue;
      if (const auto distance = static_cast<std::size_t>(node - earlier); distance < horizon) {
        if (ancestors[node][distance]) continue;
        ancestors[node] |= ancestors[earlier] << distance;
        ancestors[node][distance] = true;
      }
      kept.push_back(earlier);
    }
  }
  return fewer;
}

/// Addresses are part of an executable graph, and changing them costs a call for each node. A loop's buffers mostly
/// come round again after a few steps, so a few executable graphs are kept.
class CudaGraph final : public Sequence {
 public:
  static constexpr std::size_t max_instances = 4;

  CudaGraph(const CudaContext& context, const Dependencies& dependencies)
      : context_(context), driver_(context.driver), dependencies_(without_implied_edges(dependencies)) {}

  void launch(std::span<const Launch> launches) override {
    ensure(count_of(launches) == dependencies_.size(), "a sequence keeps its length");
    if (launches.empty()) return;
    const std::lock_guard lock(mutex_);
    const CudaContext::Scope scope(context_);
    wanted_.clear();
    for (const Launch& launch : launches) {
      for (const Address& argument : launch.arguments) wanted_.push_back(cuda_pointer(argument));
    }
    if (!graph_) build(launches);
    Instance& instance = choose_instance();
    if (instance.pointers != wanted_) update(instance, launches);
    instance.last_use = ++clock_;
    driver_.launch_instance(instance.executable.get(), context_.stream());
  }

 private:
  struct Instance {
    CudaContext::Object executable;
    Vector<CudaPointer> pointers;  ///< the arguments of all launches, end to end
    u64 last_use = 0;
  };

  TINYGRAD_OUTLINE void build(Span<const Launch> launches) {
    CudaContext::Object graph = context_.create(driver_.create_graph, driver_.destroy_graph, 0U);
    nodes_.resize(launches.size());
    Vector<void*> before;
    for (int index = 0; index < launches.size(); ++index) {
      before.clear();
      for (const int earlier : dependencies_[index]) before.push_back(nodes_[earlier]);
      void* const* const edges = before.empty() ? nullptr : before.data();
      const auto edge_count = static_cast<std::size_t>(before.size());
      if (launches[index].tasks > 0) {
        const CudaLaunch kernel(context_, launches[index]);
        driver_.add_kernel_node(&nodes_[index], graph.get(), edges, edge_count, &kernel.node());
      } else {
        driver_.add_empty_node(&nodes_[index], graph.get(), edges, edge_count);
      }
    }
    graph_pointers_ = wanted_;
    graph_ = std::move(graph);
  }

  /// One with the wanted addresses, else a new one, else the least recently used.
  Instance& choose_instance() {
    Instance* oldest = &instances_[0];
    for (Instance& instance : instances_) {
      if (instance.executable && instance.pointers == wanted_) return instance;
      if (instance.last_use < oldest->last_use) oldest = &instance;
    }
    if (!oldest->executable) {
      oldest->pointers = graph_pointers_;
      oldest->executable = context_.create(driver_.instantiate, driver_.destroy_instance, graph_.get(), 0ULL);
    }
    return *oldest;
  }

  /// Launches of the instance that are already in the stream keep their addresses.
  void update(Instance& instance, Span<const Launch> launches) {
    ensure(instance.pointers.size() == wanted_.size(), "a sequence keeps its number of arguments");
    const CudaPointer* wanted = wanted_.data();
    CudaPointer* held = instance.pointers.data();
    for (int index = 0; index < launches.size(); ++index) {
      const std::size_t count = launches[index].arguments.size();
      if (launches[index].tasks > 0 && !std::equal(wanted, wanted + count, held)) {
        const CudaLaunch kernel(context_, launches[index]);
        driver_.update_kernel_node(instance.executable.get(), nodes_[index], &kernel.node());
      }
      held = std::copy_n(wanted, count, held);
      wanted += count;
    }
  }

  const CudaContext& context_;
  const CudaDriver& driver_;
  const Vector<Vector<int>> dependencies_;

  std::mutex mutex_;
  CudaContext::Object graph_;  ///< kept, as updates name its nodes
  Vector<void*> nodes_;
  Vector<CudaPointer> graph_pointers_;
  Vector<CudaPointer> wanted_;
  Instance instances_[max_instances];
  u64 clock_ = 0;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

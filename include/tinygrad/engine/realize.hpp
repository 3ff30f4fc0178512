// Gives lazy values their buffers.
#pragma once

#include <mutex>
#include <utility>

#include "tinygrad/engine/program_cache.hpp"
#include "tinygrad/engine/running/run.hpp"
#include "tinygrad/graph/outputs.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// One schedule's worth of work, from reading the graph to handing out the buffers.
class Realization {
 public:
  /// With `may_stop_early`, and values on the way to `roots` that are stored first, this realizes only those.
  Realization(const OpenDevice& device, const Values& roots, bool may_stop_early) : device_(device) {
    upload_numbers(roots);
    std::unique_lock lock(engine().graph_mutex);
    Translator graph = translated(roots, lock);
    if (may_stop_early) {
      for (const Link link : graph.lazy) {
        if (link->is_stored_first) stored_first_.push_back(link.reference());
      }
      if (!stored_first_.empty()) graph = translated(stored_first_, lock);
    }
    add_outputs(graph, stored_first_.empty() ? roots : stored_first_);
    for (const Link input : graph.inputs) {
      if (!lies_on(*input->buffer, device)) strays_.push_back({inputs_.size(), input.reference()});
      inputs_.push_back(input->buffer);
    }
    for (const Ref<Value>& output : outputs_) output->in_flight = true;
    computation_ = std::move(graph.computation);
    numbers_ = std::move(graph.numbers);
  }

  Realization(const Realization&) = delete;
  Realization& operator=(const Realization&) = delete;

  ~Realization() {
    Vector<Values> released;  // They die after the lock is let go, as a user's deleter may run.
    {
      const std::lock_guard lock(engine().graph_mutex);
      for (int i = 0; i < outputs_.size(); ++i) {
        outputs_[i]->in_flight = false;
        if (results_.empty()) continue;
        outputs_[i]->buffer = std::move(results_[i]);
        released.push_back(std::exchange(outputs_[i]->operands, {}));
      }
    }
    engine().landed.notify_all();
  }

  /// Returns whether the roots are done.
  bool compute() {
    if (outputs_.empty()) return stored_first_.empty();
    for (const auto& [position, value] : strays_) bring(*value, inputs_[position], device_);
    results_ = run(device_, *cached_executable(device_, computation_, inputs_), inputs_, numbers_);
    return stored_first_.empty();
  }

 private:
  /// Waits out other threads that are realizing any of the same values, as they may overwrite inputs.
  static Translator translated(const Values& roots, std::unique_lock<std::mutex>& lock) {
    while (true) {
      Translator graph;
      graph.append(roots);
      if (!any_of(graph.lazy, [](Link link) { return link->in_flight; })) return graph;
      engine().landed.wait(lock);
    }
  }

  /// A bare number needs no kernel.
  void upload_numbers(const Values& roots) const {
    for (const Ref<Value>& root : roots) {
      if (root->op != Op::number || root->recording != 0) continue;
      const std::lock_guard lock(engine().graph_mutex);
      if (root->buffer || root->in_flight) continue;
      u64 element = 0;
      number_in(*root).write(&element);
      root->buffer = uploaded(device_, &element, bytes_of(root->dtype));
    }
  }

  /// An output may take over the buffer of the value that it replaces, if nothing else can read that afterwards.
  void add_outputs(Translator& graph, const Values& roots) {
    const OutputChooser chooser(graph, roots);
    HashMap<u64, int> spare_inputs;  // by serial
    for (int position = 0; position < graph.inputs.size(); ++position) {
      const Link input = graph.inputs[position];
      if (chooser.dies(input) && input->buffer.owners() == 1 && input->buffer->is_writable())
        spare_inputs[input->serial] = position;
    }
    for (const Link output : chooser.outputs()) {
      const int* const spare = spare_inputs.find(output->replaces);
      graph.computation.outputs.push_back(
          {graph.step_of(output.reference()), spare != nullptr ? *spare : Output::nothing});
      outputs_.push_back(output.reference());
    }
    for (const Link value : graph.lazy) value->was_computed = true;
  }

  /// An input that is stored on another device.
  struct Stray {
    int position;
    Ref<Value> value;
  };

  const OpenDevice& device_;
  Values stored_first_;
  Values outputs_;
  Computation computation_;
  Bindings inputs_;
  Vector<Stray> strays_;
  Vector<u64> numbers_;
  Bindings results_;
};

/// One schedule for each device. Values that have none go along with the first that has, or else to `fallback`.
inline void realize_together(const Values& roots, const Placement* fallback) {
  const int first = position_where(roots, [](const Ref<Value>& root) { return root->device != nullptr; });
  const Placement* home = first >= 0 ? roots[first]->device : fallback;
  Values here;
  Values elsewhere;
  for (const Ref<Value>& root : roots) {
    Values& share = root->device == nullptr || root->device == home ? here : elsewhere;
    share.push_back(root);
  }
  const OpenDevice& device = opened(home != nullptr ? *home : *default_device());
  reporting_lack_of_memory("realize", [&] {
    if (!Realization(device, here, true).compute()) Realization(device, here, false).compute();
  });
  if (!elsewhere.empty()) realize_together(elsewhere, fallback);
}

/// Has `value` go along with this thread's next realize, unless it is superseded or dies first.
inline void set_pending(const Ref<Value>& value) {
  value->pending = true;
  append_pruning(engine_thread().pending, value, [](const WeakRef<Value>& weak) {
    const Ref<Value> earlier = weak.lock();
    return earlier && earlier->pending;
  });
}

/// Realizes `roots` and what is pending. A pending value that fails is left for its own readers to report.
inline void realize_values(const Values& roots, const Placement* fallback = nullptr) {
  Values wanted = roots;
  for (const WeakRef<Value>& weak : std::exchange(engine_thread().pending, {})) {
    Ref<Value> value = weak.lock();
    if (value && value->pending.exchange(false)) wanted.push_back(std::move(value));
  }
  try {
    realize_together(wanted, fallback);
  } catch (const Error&) {
    if (wanted.size() == roots.size()) throw;
    realize_together(roots, fallback);
  }
}

/// The buffer of each of `values`, realizing them if need be.
inline Bindings buffers_of(Span<const Link> values, const Placement* fallback = nullptr) {
  const auto found = [&] {
    Bindings buffers;
    buffers.reserve(values.size());
    const std::lock_guard lock(engine().graph_mutex);
    for (const Link value : values) {
      if (value->buffer) buffers.push_back(value->buffer);
    }
    return buffers;
  };
  if (engine_thread().pending.empty()) {
    if (Bindings buffers = found(); buffers.size() == values.size()) return buffers;
  }
  Values roots;
  for (const Link value : values) roots.push_back(value.reference());
  realize_values(roots, fallback);
  return found();
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

// Gives lazy values their buffers.
#pragma once

#include <algorithm>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <vector>

#include "tinygrad/engine/plan.hpp"
#include "tinygrad/engine/run.hpp"
#include "tinygrad/graph/translate.hpp"

namespace tinygrad::detail {

/// One schedule's worth of work, from reading the graph to handing out the buffers.
class Realization {
 public:
  /// With `parameters_first`, and lazy parameters on the way to `roots`, this realizes only those.
  Realization(const OpenDevice& device, const Values& roots, bool parameters_first) : device_(device) {
    upload_numbers(roots);
    std::unique_lock lock(engine().graph_mutex);
    Translator graph = translated(roots, lock);
    if (parameters_first) {
      for (const Link link : graph.lazy) {
        if ((*link)->is_parameter) parameters_.push_back(*link);
      }
      if (!parameters_.empty()) graph = translated(parameters_, lock);
    }
    choose_outputs(graph, parameters_.empty() ? roots : parameters_);
    for (const Link input : graph.inputs) {
      if (!lies_on(*(*input)->buffer, device)) strays_.emplace_back(inputs_.size(), *input);
      inputs_.push_back((*input)->buffer);
    }
    for (const Ref<Value>& output : outputs_) output->in_flight = true;
    computation_ = std::move(graph.computation);
    numbers_ = std::move(graph.numbers);
  }

  Realization(const Realization&) = delete;
  Realization& operator=(const Realization&) = delete;

  ~Realization() {
    std::vector<Values> released;  // They die after the lock is let go, as a user's deleter may run.
    {
      const std::lock_guard lock(engine().graph_mutex);
      for (std::size_t i = 0; i < outputs_.size(); ++i) {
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
    if (outputs_.empty()) return parameters_.empty();
    for (const auto& [position, value] : strays_) bring(*value, inputs_[position], device_);
    results_ = run(device_, *cached_plan(device_, computation_, inputs_), inputs_, numbers_);
    return parameters_.empty();
  }

 private:
  /// Waits out other threads that are realizing any of the same values, as they may overwrite inputs.
  static Translator translated(const Values& roots, std::unique_lock<std::mutex>& lock) {
    while (true) {
      Translator graph;
      graph.append(roots);
      if (std::none_of(graph.lazy.begin(), graph.lazy.end(), [](Link link) { return (*link)->in_flight; }))
        return graph;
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

  /// Besides the roots, a value that outlives this realize and is being computed a second time is stored, so that a
  /// loop which keeps building on it does not grow. So is a contraction behind a loss that is read before `backward()`,
  /// which would otherwise repeat it. An input that nothing can read afterwards may be overwritten.
  void choose_outputs(Translator& graph, const Values& roots) {
    constexpr long is_root = -1;
    std::unordered_map<const Value*, long> released;  // how many references this realize lets go
    i64 largest = i64{1} << 20;
    for (const Ref<Value>& root : roots) released[root.get()] = is_root;
    for (const Link input : graph.inputs) largest = std::max(largest, (*input)->shape.product());

    const auto is_loss = [](const Ref<Value>& root) { return root->shape.empty() && is_float(root->dtype); };
    const bool reads_loss = std::any_of(roots.begin(), roots.end(), is_loss);

    std::vector<Link> outputs;
    for (auto link = graph.lazy.rbegin(); link != graph.lazy.rend(); ++link) {
      Value& value = ***link;
      const bool dies = released[&value] == (*link)->owners();
      const bool is_free = info(value.op).family == Family::view || info(value.op).family == Family::source;
      const bool again =
          std::exchange(value.was_computed, true) && !dies && !is_free && value.shape.product() <= largest;
      if (released[&value] == is_root || again || (reads_loss && !dies && value.op == Op::contract)) {
        outputs.push_back(*link);
      } else if (!dies) {
        continue;
      }
      for (const Ref<Value>& operand : value.operands) {
        if (long& count = released[operand.get()]; count != is_root) ++count;
      }
    }

    std::unordered_map<u64, int> spare_inputs;  // by serial
    for (int position = 0; position < count_of(graph.inputs); ++position) {
      const Ref<Value>& input = *item(graph.inputs, position);
      const bool dies = released[input.get()] == input.owners();
      if (dies && input->buffer.use_count() == 1 && input->buffer->is_writable())
        spare_inputs[input->serial] = position;
    }
    for (auto link = outputs.rbegin(); link != outputs.rend(); ++link) {
      const auto spare = spare_inputs.find((**link)->replaces);
      graph.computation.outputs.push_back(
          {graph.step_of(**link), spare == spare_inputs.end() ? Output::nothing : spare->second});
      outputs_.push_back(**link);
    }
  }

  const OpenDevice& device_;
  Values parameters_;
  Values outputs_;
  Computation computation_;
  Bindings inputs_;
  std::vector<std::pair<std::size_t, Ref<Value>>> strays_;  ///< the inputs that are stored elsewhere, by position
  std::vector<u64> numbers_;
  Bindings results_;
};

/// One schedule for each device. Values that have none go along with the first that has, or else to `fallback`.
inline void realize_together(const Values& roots, const Placement* fallback) {
  const auto first = std::find_if(roots.begin(), roots.end(), [](const Ref<Value>& root) { return root->device; });
  const Placement* home = first != roots.end() ? (*first)->device : fallback;
  Values here;
  Values elsewhere;
  for (const Ref<Value>& root : roots)
    (root->device == nullptr || root->device == home ? here : elsewhere).push_back(root);
  const OpenDevice& device = opened(home != nullptr ? *home : *default_device());
  reporting_lack_of_memory("realize", [&] {
    if (!Realization(device, here, true).compute()) Realization(device, here, false).compute();
  });
  if (!elsewhere.empty()) realize_together(elsewhere, fallback);
}

/// Has `value` go along with this thread's next realize, unless it is superseded or dies first.
inline void set_pending(const Ref<Value>& value) {
  WeakValues& pending = engine_thread().pending;
  if (pending.size() == pending.capacity()) {
    std::erase_if(pending, [](const Ref<Value>::Weak& weak) {
      const Ref<Value> earlier = Ref<Value>::lock(weak);
      return !earlier || !earlier->pending;
    });
    pending.reserve(2 * pending.size());
  }
  value->pending = true;
  pending.push_back(value.weak());
}

/// Realizes `roots` and what is pending. A pending value that fails is left for its own readers to report.
inline void realize_values(const Values& roots, const Placement* fallback = nullptr) {
  Values wanted = roots;
  for (const Ref<Value>::Weak& weak : std::exchange(engine_thread().pending, {})) {
    Ref<Value> value = Ref<Value>::lock(weak);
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
inline Bindings buffers_of(const Values& values, const Placement* fallback = nullptr) {
  const auto found = [&] {
    Bindings buffers;
    buffers.reserve(values.size());
    const std::lock_guard lock(engine().graph_mutex);
    for (const Ref<Value>& value : values) {
      if (value->buffer) buffers.push_back(value->buffer);
    }
    return buffers;
  };
  if (engine_thread().pending.empty()) {
    if (Bindings buffers = found(); buffers.size() == values.size()) return buffers;
  }
  realize_values(values, fallback);
  return found();
}

}  // namespace tinygrad::detail

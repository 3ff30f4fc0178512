// Runs a model by replay. A stage is a stretch of nodes that is recorded as one step. It ends before a node that needs
// the elements of a computed tensor, and that node runs by itself. Most models are a single stage.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "tinygrad/onnx/interpreter.hpp"

namespace tinygrad::detail::onnx {

/// Of weights. Their packed copy is most often the only one in memory, as the file's pages can be dropped.
inline constexpr i64 most_packed_bytes = i64{1} << 30;

struct Input {
  int value;
  Var tensor;
};

class StagePlans {
 public:
  /// It keeps the `most_plans` latest plans of each stage.
  StagePlans(const LinkedModel& model, int most_plans)
      : most_plans_(static_cast<std::size_t>(most_plans)), last_reader_(model.names.size(), absent) {
    int position = 0;
    for (const Node& node : model.graph.nodes) {
      for (const Vector<int>* values : {&node.inputs, &node.captures}) {
        for (const int value : *values) {
          if (value != absent) last_reader_[value] = position;
        }
      }
      ++position;
    }
    for (const int output : model.graph.outputs) last_reader_[output] = position;
  }

  Vector<Var> run(const Start& start, const Vector<Input>& inputs) {
    const Override no_history(thread_context().no_grad, true);
    const Override not_training(thread_context().training, false);
    const std::vector<Node>& nodes = start.model.graph.nodes;
    Interpreter between(start, false);
    for (const Input& input : inputs) between.bind(input.value, detach(input.tensor));
    for (int next = 0; next < std::ssize(nodes);) {
      next = run_stage(start, between, next);
      if (next < std::ssize(nodes)) between.run(item(nodes, next++));
    }
    Vector<Var> results;
    for (const int output : start.model.graph.outputs) results.push_back(between.result(output));
    return results;
  }

 private:
  struct Folded {
    int value;
    Ref<const Known> elements;
  };

  /// The values that pass from the nodes before some place to those after it.
  struct Crossing {
    Vector<int> tensors;
    Vector<Folded> constants;
  };

  struct Plan {
    Vector<i64> key;
    Ref<RecordingCache> recordings = make_recording_cache(most_packed_bytes);
    // Set by its first recording.
    int end = absent;
    Crossing results = {};
    Vector<std::string> checks = {};  ///< Their conditions follow the results.
  };

  /// Leaves out what `earlier` has.
  Crossing crossing(Interpreter& run, int position, const Interpreter* earlier = nullptr) const {
    Crossing found;
    for (int value = 0; value < last_reader_.size(); ++value) {
      if (last_reader_[value] < position || !run.is_bound(value) || (earlier != nullptr && earlier->is_bound(value)))
        continue;
      if (const Ref<const Known> elements = run.constant(value)) {
        found.constants.push_back({value, elements});
      } else {
        found.tensors.push_back(value);
      }
    }
    return found;
  }

  static Vector<i64> key_of(Interpreter& run, const Crossing& given) {
    Vector<i64> key{given.tensors.size()};
    const auto add = [&](int value, DType dtype, const Ints& shape) {
      key.append({value, static_cast<i64>(dtype), shape.size()});
      for (const i64 extent : shape) key.push_back(extent);
    };
    for (const int value : given.tensors) add(value, run.value(value).dtype(), shape_with_bounds(run.value(value)));
    for (const auto& [value, known] : given.constants) {
      add(value, known->dtype, known->shape);
      for (const Element& element : known->elements) key.push_back(element.number.bits);
    }
    return key;
  }

  std::shared_ptr<Plan> plan_for(int first, const Vector<i64>& key) {
    const std::lock_guard lock(mutex_);
    std::vector<std::shared_ptr<Plan>>& plans = plans_[first];
    auto found = std::ranges::find_if(plans, [&](const std::shared_ptr<Plan>& plan) { return plan->key == key; });
    if (found == plans.end()) {
      if (plans.size() == most_plans_) plans.pop_back();
      found = plans.insert(plans.end(), std::make_shared<Plan>(Plan{key}));
    }
    std::rotate(plans.begin(), found, found + 1);
    return plans[0];
  }

  /// Returns where the stage ends.
  int run_stage(const Start& start, Interpreter& between, int first) {
    const Crossing given = crossing(between, first);
    const std::shared_ptr<Plan> plan = plan_for(first, key_of(between, given));
    Cells arguments;
    for (const int value : given.tensors) arguments.push_back(make_cell(between.value(value)));
    const Cells results = call_recorded(*plan->recordings, arguments, [&](const Cells& stand_ins) {
      Interpreter stage(start, true);
      for (int i = 0; i < stand_ins.size(); ++i) stage.bind(given.tensors[i], read(stand_ins[i]));
      for (const auto& [value, elements] : given.constants) stage.bind(value, elements);
      if (first == 0) stage.share_lengths();
      return record(start.model.graph.nodes, first, stage, between, *plan);
    });
    const Vector<int>& made = plan->results.tensors;
    for (int i = 0; i < plan->checks.size(); ++i)
      Interpreter::enforce({read(results[made.size() + i]), plan->checks[i]});
    for (int i = 0; i < made.size(); ++i) between.bind(made[i], read(results[i]));
    for (const auto& [value, elements] : plan->results.constants) between.bind(value, elements);
    return plan->end;
  }

  Cells record(const std::vector<Node>& nodes, int first, Interpreter& stage, const Interpreter& between,
               Plan& plan) const {
    const bool is_bounded = thread_context().lengths->slots > 0;
    int end = first;
    int checks = 0;
    try {
      for (; end < std::ssize(nodes); ++end, checks = stage.checks.size()) stage.run(item(nodes, end));
    } catch (const NeedsValue&) {
      if (is_bounded)
        fail(item(nodes, end).description(),
             "takes a shape or a branch from the elements of a tensor, which needs fixed shapes");
      stage.checks.resize(checks);
    }
    const Crossing made = crossing(stage, end, &between);
    Cells results;
    for (const int value : made.tensors) results.push_back(make_cell(stage.result(value)));
    for (const Interpreter::Check& check : stage.checks) results.push_back(make_cell(check.holds));
    if (plan.end == absent) {
      plan.end = end;
      plan.results = made;
      for (const Interpreter::Check& check : stage.checks) plan.checks.push_back(check.message);
    }
    return results;
  }

  std::size_t most_plans_;
  Vector<int> last_reader_;  ///< of each value: the position of a node in the main graph
  std::mutex mutex_;
  std::map<int, std::vector<std::shared_ptr<Plan>>> plans_;  ///< by the stage's first node; the latest used comes first
};

}  // namespace tinygrad::detail::onnx

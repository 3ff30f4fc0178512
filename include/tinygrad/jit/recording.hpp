// One run of a `jit` callable, boiled down to a computation, where its inputs come from and where its outputs go.
#pragma once

#include <algorithm>
#include <mutex>
#include <string>

#include "tinygrad/engine/running/run.hpp"
#include "tinygrad/jit/length_plan.hpp"

namespace tinygrad::detail {

struct Recording {
  static constexpr int none = -1;

  struct Input {
    int port;
    Ref<Value> value;  ///< if it comes from no port: data made inside, or an expression's operand
    int rank;
  };

  struct TensorType {
    DType dtype;
    Ints shape;
    Lengths lengths;
    const Placement* device = nullptr;  ///< of an output
    Vector<i64> length_positions = {};  ///< of an output, among the numbers
  };

  /// What a replay does to the cell behind a port.
  struct Effect {
    int port = 0;
    int output = none;    ///< its new value
    bool renews = false;  ///< a gradient, which `zero_grad` gave a new cell
    bool flips_requires_grad = false;
    bool is_read = false;  ///< the computation takes the old value as an input
  };

  struct Check {
    int output;
    std::string message;
  };

  bool training = thread_context().training;
  bool no_grad = thread_context().no_grad;
  bool checked = current_settings().check;
  Ranks job = ranks();
  const Placement* default_placement = default_device();
  const Placement* device = nullptr;  ///< on which it runs
  Vector<TensorType> arguments;
  Vector<Port> ports;
  Vector<Input> inputs;
  LengthPlan lengths;
  Computation computation;
  RecordedNumbers numbers;
  Vector<TensorType> outputs;
  int returned = 0;  ///< the first outputs are the callable's results
  Vector<Effect> effects;
  Vector<Check> checks;
  u64 draws = 0;
  int last_region = 0;
  i64 most_packed_bytes = 0;

  struct Compiled {
    Ref<const Executable> executable;
    RunCache cache;
  };

  std::mutex mutex;
  HashMap<CacheKey, Compiled> programs;  ///< by the orders of the inputs

  /// The arguments, and then the results.
  [[nodiscard]] const TensorType& parameter(int position) const {
    return position < arguments.size() ? arguments[position] : outputs[position - arguments.size()];
  }

  /// For a program that is not bound to tensors.
  [[nodiscard]] Vector<InputLayout> row_major_inputs() const {
    Vector<InputLayout> layouts;
    for (const Input& input : inputs) layouts.push_back({row_major(input.rank)});
    return layouts;
  }
};

/// Reads a Recording off a Tracer whose callable has returned.
class RecordingWriter {
 public:
  RecordingWriter(Recording& recording, Tracer& tracer) : recording_(recording), tracer_(tracer) {}

  void write(const Cells& results) {
    for (const Ref<Cell>& result : results) add_output(read(result).value);
    recording_.returned = results.size();
    for (int port = 0; port < tracer_.stand_ins.size(); ++port) add_effect(port);
    for (const Tracer::Check& check : tracer_.checks)
      recording_.checks.push_back({add_output(check.passed), check.message});
    for (const Tracer::StandIn& stand_in : tracer_.stand_ins) recording_.ports.push_back(stand_in.port);
    recording_.draws = tracer_.draws;
    choose_device();
    translate();
  }

 private:
  int add_output(const Ref<Value>& value) {
    outputs_.push_back(value);
    recording_.outputs.push_back({value->dtype, value->shape, value->lengths, value->device});
    return outputs_.size() - 1;
  }

  void add_effect(int port) {
    const Tracer::StandIn& stand_in = tracer_.stand_ins[port];
    const bool is_gradient = stand_in.port.kind == Port::Kind::gradient;
    const Ref<Cell>& cell =
        is_gradient ? tracer_.stand_ins[stand_in.port.position].cell->leaf->gradient : stand_in.cell;
    Recording::Effect effect{port, Recording::none, cell != stand_in.cell,
                             cell->requires_grad != stand_in.port.requires_grad};
    if (!cell->untouched && cell->content.value != stand_in.placeholder)
      effect.output = add_output(cell->content.value);
    if (effect.output != Recording::none || effect.renews || effect.flips_requires_grad)
      recording_.effects.push_back(effect);
  }

  void choose_device() {
    Values computed = outputs_;
    computed.append(tracer_.collectives);
    for (const Values& roots : tracer_.realizes) computed.append(roots);
    for (const Ref<Value>& value : computed)
      recording_.device = common_placement("jit", recording_.device, value->device);
    if (recording_.device == nullptr) recording_.device = recording_.default_placement;
  }

  void translate() {
    const std::lock_guard lock(engine().graph_mutex);
    LengthPlanner lengths(tracer_);
    const Vector<int> equal_slots = lengths.equal_slots();
    recording_.lengths = std::move(lengths.plan);
    Translator graph(thread_context().recording, tracer_.random_key.get(), equal_slots);
    for (const Ref<Value>& input : lengths.inputs) graph.step_of(input);
    for (const Values& roots : tracer_.realizes) graph.append(roots, recording_.last_region++);
    Values last_roots = outputs_;
    last_roots.append(tracer_.collectives);
    graph.append(last_roots, recording_.last_region);
    Vector<Output>& outputs = graph.computation.outputs;
    for (int i = 0; i < outputs_.size(); ++i) {
      outputs.push_back({graph.step_of(outputs_[i])});
      recording_.outputs[i].length_positions = graph.positions_of(outputs_[i]->lengths);
    }
    const auto keep = [&](const Values& roots) {
      for (const Ref<Value>& root : roots) outputs.push_back({.step = graph.step_of(root), .discarded = true});
    };
    for (const Values& roots : tracer_.realizes) keep(roots);
    keep(tracer_.collectives);

    HashMap<const Value*, int> ports;
    for (int port = 0; port < tracer_.stand_ins.size(); ++port) ports[tracer_.stand_ins[port].placeholder.get()] = port;
    Vector<int> input_of_port(ports.size(), Output::nothing);
    for (const Link input : graph.inputs) {
      if (const int* const port = ports.find(input.get())) {
        input_of_port[*port] = recording_.inputs.size();
        recording_.inputs.push_back({*port, {}, input->shape.size()});
      } else {
        recording_.inputs.push_back({Recording::none, input.reference(), input->shape.size()});
      }
    }
    for (Recording::Effect& effect : recording_.effects) {
      effect.is_read = input_of_port[effect.port] != Output::nothing;
      if (effect.output != Recording::none && !effect.renews)
        outputs[effect.output].replaces = input_of_port[effect.port];
    }
    recording_.computation = std::move(graph.computation);
    recording_.numbers = {graph.numbers, graph.unknown_numbers};
  }

  Recording& recording_;
  Tracer& tracer_;
  Values outputs_;
};

inline Ref<Recording> record(const Cells& arguments, const TracedCall& callable) {
  auto recording = Ref<Recording>::make();
  const Override serial(thread_context().recording, next_serial());
  Tracer tracer;
  const Override active(thread_context().tracer, &tracer);
  const Override logging(thread_context().lengths, &tracer.lengths);
  Cells stand_ins;
  for (const Ref<Cell>& argument : arguments) {
    const Var& given = stand_ins.push_back(tracer.add_argument(stand_ins.size(), argument))->content;
    recording->arguments.push_back({given.dtype(), given.shape(), given.lengths()});
  }
  RecordingWriter(*recording, tracer).write(callable(stand_ins));
  return recording;
}

}  // namespace tinygrad::detail

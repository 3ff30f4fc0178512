// One run of a `jit` callable, boiled down to a computation, where its inputs come from and where its outputs go.
#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "tinygrad/engine/recorder.hpp"
#include "tinygrad/engine/run.hpp"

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
    const Placement* device = nullptr;  ///< of an output
  };

  /// What a replay does to the cell behind a port.
  struct Effect {
    int port = 0;
    int output = none;    ///< its new value
    bool renews = false;  ///< a gradient, which `zero_grad` gave a new cell
    bool flips_requires_grad = false;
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
  std::vector<TensorType> arguments;
  std::vector<Port> ports;
  std::vector<Input> inputs;
  Computation computation;
  std::vector<TensorType> outputs;
  int returned = 0;  ///< the first outputs are the callable's results
  std::vector<Effect> effects;
  std::vector<Check> checks;
  u64 draws = 0;
  int last_segment = 0;

  struct Planned {
    std::shared_ptr<const Program> program;
    RunCache cache;
  };

  std::mutex mutex;
  ByWords<Planned> programs;  ///< by the orders of the inputs
};

/// Reads a Recording off a Recorder whose callable has returned.
class RecordingWriter {
 public:
  RecordingWriter(Recording& recording, Recorder& recorder) : recording_(recording), recorder_(recorder) {}

  void write(const Cells& results) {
    for (const Ref<Cell>& result : results) add_output(read(result).value);
    recording_.returned = count_of(results);
    for (int port = 0; port < count_of(recorder_.stand_ins); ++port) add_effect(port);
    for (const Recorder::Check& check : recorder_.checks)
      recording_.checks.push_back({add_output(check.passed), check.message});
    for (const Recorder::StandIn& stand_in : recorder_.stand_ins) recording_.ports.push_back(stand_in.port);
    recording_.draws = recorder_.draws;
    choose_device();
    translate();
  }

 private:
  int add_output(const Ref<Value>& value) {
    outputs_.push_back(value);
    recording_.outputs.push_back({value->dtype, value->shape, value->device});
    return count_of(outputs_) - 1;
  }

  void add_effect(int port) {
    const Recorder::StandIn& stand_in = item(recorder_.stand_ins, port);
    const bool is_gradient = stand_in.port.kind == Port::Kind::gradient;
    const Ref<Cell>& cell =
        is_gradient ? item(recorder_.stand_ins, stand_in.port.position).cell->leaf->gradient : stand_in.cell;
    Recording::Effect effect{port, Recording::none, cell != stand_in.cell,
                             cell->requires_grad != stand_in.port.requires_grad};
    if (!cell->untouched && cell->content.value != stand_in.placeholder)
      effect.output = add_output(cell->content.value);
    if (effect.output != Recording::none || effect.renews || effect.flips_requires_grad)
      recording_.effects.push_back(effect);
  }

  void choose_device() {
    Values computed = outputs_;
    computed.insert(computed.end(), recorder_.collectives.begin(), recorder_.collectives.end());
    for (const Values& roots : recorder_.realizes) computed.insert(computed.end(), roots.begin(), roots.end());
    for (const Ref<Value>& value : computed)
      recording_.device = common_placement("jit", recording_.device, value->device);
    if (recording_.device == nullptr) recording_.device = recording_.default_placement;
  }

  void translate() {
    const std::lock_guard lock(engine().graph_mutex);
    Translator graph(thread_context().recording, recorder_.random_key.get());
    for (const Values& roots : recorder_.realizes) graph.append(roots, recording_.last_segment++);
    Values last_roots = outputs_;
    last_roots.insert(last_roots.end(), recorder_.collectives.begin(), recorder_.collectives.end());
    graph.append(last_roots, recording_.last_segment);
    std::vector<Output>& outputs = graph.computation.outputs;
    for (const Ref<Value>& output : outputs_) outputs.push_back({graph.step_of(output)});
    const auto keep = [&](const Values& roots) {
      for (const Ref<Value>& root : roots) outputs.push_back({.step = graph.step_of(root), .discarded = true});
    };
    std::for_each(recorder_.realizes.begin(), recorder_.realizes.end(), keep);
    keep(recorder_.collectives);

    std::unordered_map<const Value*, int> ports;
    for (const Recorder::StandIn& stand_in : recorder_.stand_ins)
      ports.emplace(stand_in.placeholder.get(), count_of(ports));
    std::vector<int> input_of_port(ports.size(), Output::nothing);
    for (const Link input : graph.inputs) {
      const auto port = ports.find(input->get());
      if (port != ports.end()) item(input_of_port, port->second) = count_of(recording_.inputs);
      const int rank = (*input)->shape.size();
      recording_.inputs.push_back(port != ports.end() ? Recording::Input{port->second, {}, rank}
                                                      : Recording::Input{Recording::none, *input, rank});
    }
    for (const Recording::Effect& effect : recording_.effects) {
      if (effect.output != Recording::none && !effect.renews)
        item(outputs, effect.output).replaces = item(input_of_port, effect.port);
    }
    recording_.computation = std::move(graph.computation);
  }

  Recording& recording_;
  Recorder& recorder_;
  Values outputs_;
};

inline std::shared_ptr<Recording> record(const Cells& arguments, const TracedCall& callable) {
  auto recording = std::make_shared<Recording>();
  const Override serial(thread_context().recording, next_serial());
  Recorder recorder;
  const Override active(thread_context().recorder, &recorder);
  Cells stand_ins;
  for (const Ref<Cell>& argument : arguments) {
    recording->arguments.push_back({argument->content.dtype(), argument->content.shape()});
    stand_ins.push_back(recorder.add_argument(count_of(stand_ins), argument));
  }
  RecordingWriter(*recording, recorder).write(callable(stand_ins));
  return recording;
}

}  // namespace tinygrad::detail

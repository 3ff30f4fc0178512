// Calls of a `jit` function: find the recording that fits, or make it, and run it on this call's tensors.
#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "tinygrad/compiler/program/dependencies.hpp"
#include "tinygrad/engine/generator.hpp"
#include "tinygrad/jit/recording.hpp"

namespace tinygrad::detail {

class Replay {
 public:
  Replay(Recording& recording, const Cells& arguments)
      : recording_(recording), device_(opened(*recording.device)), arguments_(arguments) {}

  /// Whether the callable would do now what it did then.
  [[nodiscard]] bool fits() const {
    const ThreadContext& thread = thread_context();
    if (recording_.training != thread.training || recording_.no_grad != thread.no_grad) return false;
    if (recording_.default_placement != default_device() || recording_.job != ranks()) return false;
    if (recording_.checked != current_settings().check || recording_.arguments.size() != arguments_.size())
      return false;
    for (std::size_t i = 0; i < arguments_.size(); ++i) {
      const Var& given = arguments_[i]->content;
      if (given.dtype() != recording_.arguments[i].dtype || given.shape() != recording_.arguments[i].shape)
        return false;
    }
    return std::all_of(recording_.ports.begin(), recording_.ports.end(), [&](const Port& port) {
      const Cell* cell = find(port);
      if (port.kind == Port::Kind::gradient)
        return !port.asked_if_untouched || port.untouched == (cell == nullptr || cell->untouched);
      // A tensor that had no device, such as an optimizer's moment, takes this one at its first update.
      const Placement* place = cell->content.value->device;
      if (place != port.device && (port.device != nullptr || place != &device_)) return false;
      return port.requires_grad == cell->requires_grad && port.tracked == static_cast<bool>(cell->content.history);
    });
  }

  Cells run() {
    if (!recording_.effects.empty()) refuse_aliases();
    const Values values = input_values();
    Bindings inputs = buffers_of(values, &device_);
    for (std::size_t i = 0; i < inputs.size(); ++i) bring(*values[i], inputs[i], device_);
    auto& [program, cache] = planned_for(values, inputs);
    for (const i64 position : program->overwritten_inputs) {
      // A value that only its cell holds has two owners here, counting `values`, and so has its buffer.
      std::shared_ptr<Buffer>& buffer = item(inputs, position);
      const bool is_shared = item(values, position).owners() > 2 || buffer.use_count() > 2;
      // A failed check must leave the tensors as they were.
      if (is_shared || !buffer->is_writable() || !recording_.checks.empty()) buffer = copy_of(*buffer, device_);
    }
    if (recording_.checks.empty()) drop_unread_gradients();
    const u64 random_key = recording_.draws > 0 ? advance_random_state(recording_.draws) : 0;
    outputs_ = detail::run(device_, *program, std::move(inputs), {&random_key, 1}, &cache);

    for (const Recording::Check& check : recording_.checks) {
      bool holds = false;
      to_host(output(check.output), &holds);
      if (!holds) throw Error(check.message);
    }
    for (const Recording::Effect& effect : recording_.effects) apply(effect);
    Cells results;
    for (int i = 0; i < recording_.returned; ++i) results.push_back(make_cell(output(i)));
    return results;
  }

 private:
  [[nodiscard]] const Ref<Cell>& tensor_at(const Port& port) const {
    return port.kind == Port::Kind::argument ? item(arguments_, port.position) : port.cell;
  }
  [[nodiscard]] const Ref<Cell>& owner_of(const Port& gradient) const {
    return tensor_at(item(recording_.ports, gradient.position));
  }

  /// Null for the gradient of a tensor that has never required one.
  [[nodiscard]] Cell* find(const Port& port) const {
    if (port.kind != Port::Kind::gradient) return tensor_at(port).get();
    return owner_of(port)->leaf ? owner_of(port)->leaf->gradient.get() : nullptr;
  }

  /// A gradient that the step discards without reading gives its memory to the new one.
  void drop_unread_gradients() const {
    for (const Recording::Effect& effect : recording_.effects) {
      const Port& port = item(recording_.ports, effect.port);
      if (!effect.renews || find(port) == nullptr || find(port)->content.value.owners() > 1) continue;
      zero_gradient(owner_of(port));
    }
  }

  /// The recording took its ports for different tensors, which matters if one is used after the other is assigned.
  void refuse_aliases() const {
    std::unordered_map<const Cell*, Port> seen;
    for (const Port& port : recording_.ports) {
      if (port.last_use == 0 || find(port) == nullptr) continue;
      const auto [place, is_new] = seen.try_emplace(find(port), port);
      Port& twin = place->second;
      if (!is_new && (twin.first_write < port.last_use || port.first_write < twin.last_use)) {
        fail("jit",
             "one tensor reaches the callable in two ways, and is used through one after being assigned through "
             "the other; pass a clone()");
      }
      twin.first_write = std::min(twin.first_write, port.first_write);
      twin.last_use = std::max(twin.last_use, port.last_use);
    }
  }

  [[nodiscard]] Values input_values() const {
    Values values;
    values.reserve(recording_.inputs.size());
    for (const Recording::Input& input : recording_.inputs) {
      if (input.port == Recording::none) {
        values.push_back(input.value);
        continue;
      }
      const Port& port = item(recording_.ports, input.port);
      values.push_back(find(port) != nullptr ? find(port)->content.value
                                             : untouched_gradient(owner_of(port)->content)->content.value);
    }
    return values;
  }

  [[nodiscard]] Recording::Planned& planned_for(const Values& values, const Bindings& inputs) const {
    const std::lock_guard lock(recording_.mutex);
    Recording::Planned& planned = recording_.programs[layout_key(device_, inputs)];
    if (planned.program) return planned;
    planned.program = plan(device_, recording_.computation, inputs, steady_inputs(values, inputs));
    Calls rest = Calls(planned.program->calls).subspan(planned.program->preparations);
    while (device_.runtime->target().is_gpu() && !rest.empty()) {
      const Calls stretch = take_stretch(rest);
      planned.cache.sequences.push_back(stretch.size() > 1 ? device_.runtime->make_sequence(dependencies_of(stretch))
                                                           : nullptr);
    }
    return planned;
  }

  /// The captured weights of a step that does not train. A large model is not worth holding twice, and has none.
  [[nodiscard]] std::vector<bool> steady_inputs(const Values& values, const Bindings& inputs) const {
    constexpr i64 most_bytes = i64{128} << 20;
    std::vector<bool> assigned(recording_.ports.size());
    for (const Recording::Effect& effect : recording_.effects) {
      const Port& port = item(recording_.ports, effect.port);
      if (port.kind == Port::Kind::gradient || port.requires_grad) return {};
      item(assigned, effect.port) = true;
    }
    std::vector<bool> steady(values.size());
    i64 bytes = 0;
    for (std::size_t i = 0; i < values.size(); ++i) {
      const int position = recording_.inputs[i].port;
      if (position == Recording::none || item(assigned, position) || inputs[i]->may_change) continue;
      const Port& port = item(recording_.ports, position);
      steady[i] = port.kind == Port::Kind::captured && (port.requires_grad || values[i]->is_parameter);
      bytes += steady[i] ? inputs[i]->bytes() : 0;
    }
    return bytes > 0 && bytes <= most_bytes ? steady : std::vector<bool>();
  }

  [[nodiscard]] Var output(int position) const {
    const auto& [dtype, shape, device] = item(recording_.outputs, position);
    return realized(dtype, shape, item(outputs_, position), device);
  }

  void apply(const Recording::Effect& effect) const {
    const Port& port = item(recording_.ports, effect.port);
    if (port.kind == Port::Kind::gradient) {
      if (effect.output != Recording::none) make_leaf(*owner_of(port));
      if (effect.renews) zero_gradient(owner_of(port));
    } else if (effect.flips_requires_grad) {
      set_requires_grad(tensor_at(port), !port.requires_grad);
    }
    if (effect.output == Recording::none) return;
    Cell& cell = *find(port);
    set_value(cell, output(effect.output).value);
    if (!cell.requires_grad) cell.content.history = {};
  }

  Recording& recording_;
  const OpenDevice& device_;
  const Cells& arguments_;
  Bindings outputs_;
};

class Recordings {
 public:
  /// Threads that need the same recording wait for the first to make it.
  Recording& fitting(const Cells& arguments, const TracedCall& callable) {
    const std::lock_guard lock(mutex_);
    for (const std::shared_ptr<Recording>& recording : all_) {
      if (Replay(*recording, arguments).fits()) return *recording;
    }
    return *all_.emplace_back(record(arguments, callable));
  }

 private:
  std::mutex mutex_;
  std::vector<std::shared_ptr<Recording>> all_;
};

TINYGRAD_API std::shared_ptr<Recordings> make_recordings() { return std::make_shared<Recordings>(); }

TINYGRAD_API Cells call_recorded(Recordings& recordings, const Cells& arguments, const TracedCall& callable) {
  for (const Ref<Cell>& argument : arguments) require_handle(argument);
  if (thread_context().recording == 0) {
    Replay replay(recordings.fitting(arguments, callable), arguments);
    return reporting_lack_of_memory("jit", [&] { return replay.run(); });
  }
  Cells results = callable(arguments);
  for (Ref<Cell>& result : results) result = make_cell(read(result));
  return results;
}

}  // namespace tinygrad::detail

// Calls of a `jit` function: find the recording that fits, or make it, and run it on this call's tensors.
#pragma once

#include <algorithm>
#include <mutex>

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
    for (int i = 0; i < arguments_.size(); ++i) {
      const Var& given = arguments_[i]->content;
      const Recording::TensorType& type = recording_.arguments[i];
      if (given.dtype() != type.dtype || shape_with_bounds(given) != shape_with_bounds(type.shape, type.lengths))
        return false;
    }
    return all_of(recording_.ports, [&](const Port& port) {
      const Cell* cell = find(port);
      if (port.kind == Port::Kind::gradient)
        return !port.asked_if_untouched || port.untouched == (cell == nullptr || cell->untouched);
      if (cell->content.dtype() != port.dtype || cell->content.shape() != port.shape) return false;
      // A tensor that had no device, such as an optimizer's moment, takes this one at its first update.
      const Placement* place = cell->content.value->device;
      if (place != port.device && (port.device != nullptr || place != &device_)) return false;
      return port.requires_grad == cell->requires_grad && port.tracked == static_cast<bool>(cell->content.history);
    });
  }

  Cells run() {
    if (!recording_.effects.empty()) refuse_aliases();
    const Vector<Link> values = input_values();
    Bindings inputs = buffers_of(values, &device_);
    if (recording_.lengths.slots > 0) find_lengths(values, inputs);
    for (int i = 0; i < inputs.size(); ++i) bring(*values[i].get(), inputs[i], device_);
    auto& [executable, cache] = compiled_for(values, inputs);
    for (const int position : executable->program.overwritten_inputs) {
      // A failed check must leave the tensors as they were.
      if (!recording_.checks.empty() || !may_overwrite(values[position], inputs[position]))
        inputs[position] = copy_of(*inputs[position], device_);
    }
    if (recording_.checks.empty()) drop_unread_gradients();
    const u64 random_key = recording_.draws > 0 ? advance_random_state(recording_.draws) : 0;
    outputs_ = detail::run(device_, *executable, std::move(inputs), recording_.numbers.filled_in(random_key, lengths_),
                           &cache);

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
    return port.kind == Port::Kind::argument ? arguments_[port.position] : port.cell;
  }
  [[nodiscard]] const Ref<Cell>& owner_of(const Port& gradient) const {
    return tensor_at(recording_.ports[gradient.position]);
  }

  /// Null for the gradient of a tensor that has never required one.
  [[nodiscard]] Cell* find(const Port& port) const {
    if (port.kind != Port::Kind::gradient) return tensor_at(port).get();
    return owner_of(port)->leaf ? owner_of(port)->leaf->gradient.get() : nullptr;
  }

  [[nodiscard]] Length resolved(const Length& recorded) const {
    if (recorded.slot == Length::known) return recorded;
    return {recorded.bound, lengths_[recorded.slot].value, lengths_[recorded.slot].serial};
  }

  void enforce(const Vector<LengthCondition>& conditions) const {
    for (const LengthCondition& each : conditions) each.enforce(resolved(each.left).value, resolved(each.right).value);
  }

  /// Lengths that follow from what the host holds are computed there, so that it need not wait for a GPU.
  void find_lengths(const Vector<Link>& values, Bindings& inputs) {
    const LengthPlan& plan = recording_.lengths;
    lengths_.resize(plan.slots);
    for (const auto [slot, port, axis] : plan.given) lengths_[slot] = value_at(recording_.ports[port])->lengths[axis];
    enforce(plan.conditions);
    for (const LengthPlan::Round& round : plan.rounds) {
      const OpenDevice& host = engine().devices.host();
      const auto is_on_host = [&](const Ref<Buffer>& input) { return lies_on(*input, host); };
      const OpenDevice& device = all_of(Span<Ref<Buffer>>(inputs).first(round.inputs), is_on_host) ? host : device_;
      for (int i = 0; i < round.inputs; ++i) bring(*values[i].get(), inputs[i], device);
      const Bindings own(inputs.begin(), inputs.begin() + round.inputs);
      const u64 random_key = recording_.draws > 0 ? advance_random_state(0) : 0;
      const Bindings found = detail::run(device, *cached_executable(device, round.computation, own), own,
                                         round.numbers.filled_in(random_key, lengths_));
      for (int i = 0; i < found.size(); ++i) {
        u64 element = 0;
        found[i]->device().download(&element, found[i]->address(), static_cast<std::size_t>(found[i]->bytes()));
        lengths_[round.lengths[i].slot] =
            known_length(element_at(&element, round.types[i], 0).bits, round.lengths[i].bound);
      }
      enforce(round.conditions);
    }
  }

  /// A gradient that the step discards without reading gives its memory to the new one.
  void drop_unread_gradients() const {
    for (const Recording::Effect& effect : recording_.effects) {
      const Port& port = recording_.ports[effect.port];
      if (!effect.renews || effect.is_read || find(port) == nullptr || find(port)->content.value.owners() > 1) continue;
      zero_gradient(owner_of(port));
    }
  }

  /// The recording took its ports for different tensors, which matters if one is used after the other is assigned.
  void refuse_aliases() const {
    HashMap<const Cell*, Port> seen;
    for (const Port& port : recording_.ports) {
      if (port.last_use == 0 || find(port) == nullptr) continue;
      const auto [twin, is_new] = seen.insert(find(port));
      if (is_new) twin = port;
      if (!is_new && (twin.first_write < port.last_use || port.first_write < twin.last_use)) {
        fail("jit",
             "one tensor reaches the callable in two ways, and is used through one after being assigned through "
             "the other; pass a clone()");
      }
      twin.first_write = std::min(twin.first_write, port.first_write);
      twin.last_use = std::max(twin.last_use, port.last_use);
    }
  }

  /// Links to the references that the cells themselves hold, so that a value that nothing else shares has one owner.
  Vector<Link> input_values() {
    Vector<Link> values;
    values.reserve(recording_.inputs.size());
    for (const Recording::Input& input : recording_.inputs)
      values.push_back(Link(input.port == Recording::none ? input.value : value_at(recording_.ports[input.port])));
    return values;
  }

  const Ref<Value>& value_at(const Port& port) {
    if (const Cell* const cell = find(port))
      return port.kind == Port::Kind::argument ? stored_if_number(cell->content.value) : cell->content.value;
    return stand_ins_.push_back(untouched_gradient(owner_of(port)->content))->content.value;
  }

  /// An argument that is only a number needs no kernel to store it, and stays where the host can read it.
  const Ref<Value>& stored_if_number(const Ref<Value>& value) {
    std::unique_lock lock(engine().graph_mutex);
    if (value->buffer || value->op != Op::number || !value->shape.empty()) return value;
    u64 element = 0;
    set_element(&element, value->dtype, 0, {value->dtype, value->attributes[0]});
    lock.unlock();
    return stand_ins_.push_back(make_cell(from_host(value->dtype, {}, &element, nullptr)))->content.value;
  }

  /// Whether nobody else can read what `binding` holds: its cell is the value's one owner, and the value and this one
  /// binding are the buffer's two. A copy of the tensor, a view from the host or a second port would each add one.
  static bool may_overwrite(Link value, const Ref<Buffer>& binding) {
    return value.reference().owners() == 1 && binding.owners() <= 2 && binding->is_writable();
  }

  [[nodiscard]] Recording::Compiled& compiled_for(const Vector<Link>& values, const Bindings& inputs) const {
    const std::lock_guard lock(recording_.mutex);
    const CacheKey key = layout_key(device_, inputs);
    Recording::Compiled& compiled = recording_.programs[key];
    if (compiled.executable) return compiled;
    Vector<InputLayout> layouts = layouts_of(inputs);
    for (const int position : invariant_inputs(values, inputs)) layouts[position].is_invariant = true;
    const Ref<const Executable> made = make_executable(device_, recording_.computation, key.options, layouts);
    compiled.cache.sequences.clear();
    if (key.options.target.is_gpu()) compiled.cache.make_sequences(*device_.runtime, made->program);
    compiled.executable = made;
    return compiled;
  }

  /// The captured weights of a step that does not train, unless they are too many.
  [[nodiscard]] Vector<int> invariant_inputs(const Vector<Link>& values, const Bindings& inputs) const {
    Vector<bool> assigned(recording_.ports.size());
    for (const Recording::Effect& effect : recording_.effects) {
      const Port& port = recording_.ports[effect.port];
      if (port.kind == Port::Kind::gradient || port.requires_grad) return {};
      assigned[effect.port] = true;
    }
    Vector<int> weights;
    i64 bytes = 0;
    for (int i = 0; i < values.size(); ++i) {
      const int position = recording_.inputs[i].port;
      if (position == Recording::none || assigned[position] || inputs[i]->may_change) continue;
      const Port& port = recording_.ports[position];
      if (port.kind != Port::Kind::captured || !(port.requires_grad || values[i]->is_weight)) continue;
      weights.push_back(i);
      bytes += inputs[i]->bytes();
    }
    return bytes > 0 && bytes <= recording_.most_packed_bytes ? weights : Vector<int>();
  }

  [[nodiscard]] Var output(int position) const {
    const Recording::TensorType& type = recording_.outputs[position];
    Lengths lengths = type.lengths;
    for (Length& length : lengths) length = resolved(length);
    return realized(type.dtype, type.shape, outputs_[position], type.device, std::move(lengths));
  }

  void apply(const Recording::Effect& effect) const {
    const Port& port = recording_.ports[effect.port];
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
  Cells stand_ins_;  ///< for numbers, and for the gradients of tensors that have never had one
  Lengths lengths_;  ///< by slot
  Bindings outputs_;
};

class RecordingCache {
 public:
  explicit RecordingCache(i64 most_packed_bytes) : most_packed_bytes_(most_packed_bytes) {}

  /// Threads that need the same recording wait for the first to make it.
  Recording& fitting(const Cells& arguments, const TracedCall& callable) {
    const std::lock_guard lock(mutex_);
    for (const Ref<Recording>& recording : all_) {
      if (Replay(*recording, arguments).fits()) return *recording;
    }
    Recording& made = *all_.push_back(record(arguments, callable));
    made.most_packed_bytes = most_packed_bytes_;
    return made;
  }

 private:
  i64 most_packed_bytes_;
  std::mutex mutex_;
  Vector<Ref<Recording>> all_;
};

TINYGRAD_API Ref<RecordingCache> make_recording_cache(i64 most_packed_bytes) {
  return Ref<RecordingCache>::make(most_packed_bytes);
}

TINYGRAD_API Cells call_recorded(RecordingCache& recordings, const Cells& arguments, const TracedCall& callable) {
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

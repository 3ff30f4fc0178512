// Records a callable as a step that repeats: which tensors outlast a call, and what each is called.
#pragma once

#include <string>

#include "tinygrad/engine/generator.hpp"
#include "tinygrad/export/c_names.hpp"
#include "tinygrad/jit/labels.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// A tensor that the step needs besides its arguments.
struct KeptTensor {
  Ref<Value> value;               ///< that it starts from
  std::string label = {};         ///< for its identifier
  Vector<std::string> keys = {};  ///< its names in files, of which the first is written
  int input = Recording::none;
  int output = Recording::none;  ///< its next value
  bool is_cleared = false;       ///< its next value is zeros
  bool is_random_state = false;
  bool is_literal = false;  ///< written out in the callable, and so in the source too

  [[nodiscard]] bool changes() const { return output != Recording::none || is_cleared || is_random_state; }
  [[nodiscard]] i64 bytes() const { return value->shape.product() * bytes_of(value->dtype); }
};

struct ExportedStep {
  Ref<Recording> recording;
  Vector<KeptTensor> kept;                    ///< the widest elements first, as files have them
  HashMap<int, int> arguments;                ///< their positions, by input
  HashMap<int, std::string> gradient_labels;  ///< by output: those that no later call reads
  Vector<std::string> unused;
};

class StepRecorder {
 public:
  explicit StepRecorder(const Vector<NamedCell>& names) : names_(names), labels_("export_c", names) {
    for (const NamedCell& each : names) taken_keys_.insert(each.name);
  }

  ExportedStep record(const Cells& examples, const TracedCall& callable) && {
    Cells arguments;
    for (const Ref<Cell>& example : examples) arguments.push_back(new_tensor_like(example));
    step_.recording = labels_.record(arguments, [&](const Cells& stand_ins) {
      Cells results = callable(stand_ins);
      settle_gradients(*thread_context().tracer);
      return results;
    });
    follow_ports();
    refuse_aliases();
    refuse_bounded_state();
    for (int port = 0; port < uses_.size(); ++port) take_port(port);
    take_other_inputs();
    if (recording().draws > 0) take_random_state();
    for (const auto& [name, cell] : names_) {
      if (!used_.contains(cell.get()) && !step_.unused.contains(name)) step_.unused.push_back(name);
    }
    sort(step_.kept,
         [](const KeptTensor& a, const KeptTensor& b) { return bytes_of(a.value->dtype) > bytes_of(b.value->dtype); });
    return std::move(step_);
  }

 private:
  static constexpr int none = Recording::none;

  /// What a call does with a port.
  struct PortUse {
    int input = none;
    Recording::Effect effect = {};

    [[nodiscard]] bool is_changed() const { return effect.output != none || effect.renews; }
  };

  [[nodiscard]] Recording& recording() const { return *step_.recording; }

  /// Each call gets its arguments afresh, with no gradient and no history.
  static Ref<Cell> new_tensor_like(const Ref<Cell>& example) {
    const Var given = read(example);
    const Var blank(make_value(Op::input, given.dtype(), given.shape()));
    blank.value->device = given.value->device;
    blank.value->lengths = given.lengths();
    Ref<Cell> cell = make_cell(blank);
    if (requires_grad(example)) set_requires_grad(cell, true);
    return cell;
  }

  /// A gradient that is zero at the start of every call becomes a constant, and takes no room in the state.
  static void settle_gradients(const Tracer& tracer) {
    for (const auto& [port, cell, placeholder] : tracer.stand_ins) {
      if (port.kind != Port::Kind::gradient || !port.untouched) continue;
      const Tracer::StandIn& owner = tracer.stand_ins[port.position];
      const Cell& last = *owner.cell->leaf->gradient;
      if (owner.port.kind != Port::Kind::argument && !last.untouched && last.content.value != placeholder) continue;
      placeholder->op = Op::constant;
      placeholder->attributes = {0};
    }
  }

  void follow_ports() {
    uses_.resize(recording().ports.size());
    for (int input = 0; input < recording().inputs.size(); ++input) {
      if (const int port = recording().inputs[input].port; port != none) uses_[port].input = input;
    }
    for (const Recording::Effect& effect : recording().effects) uses_[effect.port].effect = effect;
  }

  /// Null for an argument, and for a gradient that does not exist yet.
  [[nodiscard]] const Cell* cell_at(int position) const {
    const Port& port = recording().ports[position];
    if (port.kind != Port::Kind::gradient) return port.cell.get();
    const Cell* owner = cell_at(port.position);
    return owner != nullptr && owner->leaf ? owner->leaf->gradient.get() : nullptr;
  }

  void refuse_aliases() {
    HashMap<const Cell*, int> seen;
    for (int port = 0; port < uses_.size(); ++port) {
      const PortUse& use = uses_[port];
      if (cell_at(port) == nullptr || (use.input == none && !use.is_changed())) continue;
      const auto [twin, is_new] = seen.insert(cell_at(port));
      if (is_new) twin = port;
      if (is_new || (!use.is_changed() && !uses_[twin].is_changed())) continue;
      fail("export_c", "the step changes a gradient, and also captures a handle to it; call grad() inside the step");
    }
  }

  void refuse_bounded_state() {
    for (const LengthPlan::Given& given : recording().lengths.given) {
      if (cell_at(given.port) != nullptr) refuse_bounded(labels_.of_port(recording(), given.port));
    }
    for (const Recording::Input& input : recording().inputs) {
      if (input.value && !input.value->lengths.empty()) refuse_bounded("data of the step");
    }
  }

  [[noreturn]] static void refuse_bounded(const std::string& what) {
    fail("export_c", what,
         " has a bounded axis, which only arguments and results can; keep it padded(), and use first()");
  }

  void take_port(int position) {
    const Port& port = recording().ports[position];
    const PortUse& use = uses_[position];
    if (port.kind == Port::Kind::gradient) return take_gradient(position);
    if (port.kind == Port::Kind::argument) {
      if (use.is_changed())
        fail("export_c", "the step assigns to its argument ", port.position, ", which is const in C; return the value");
      if (use.input != none) step_.arguments[use.input] = port.position;
      return;
    }
    if (use.effect.flips_requires_grad)
      refuse_change(text_of("whether ", labels_.of(port.cell.get()), " requires a gradient"));
    if (use.input == none && !use.is_changed()) return;
    keep({.value = port.cell->content.value,
          .label = labels_.of(port.cell.get()),
          .input = use.input,
          .output = use.effect.output},
         port.cell.get());
  }

  void take_gradient(int position) {
    const Port& port = recording().ports[position];
    const PortUse& use = uses_[position];
    if (use.input == none && !use.is_changed()) return;
    const Cell* owner = cell_at(port.position);
    const std::string name = labels_.of_port(recording(), port.position);
    const int output = use.effect.output;
    if (owner != nullptr && port.asked_if_untouched && use.is_changed() && port.untouched != (output == none))
      refuse_change(text_of("whether ", name, " has a gradient"));
    if (use.input != none) {
      const Cell* cell = cell_at(position);
      keep({.value = (cell != nullptr ? cell->content : untouched_gradient(owner->content)->content).value,
            .label = "grad." + name,
            .input = use.input,
            .output = output,
            .is_cleared = use.effect.renews && output == none},
           cell);
    } else if (output != none) {
      recording().computation.outputs[output].discarded = true;
      step_.gradient_labels[output] = "grad." + name;
    }
  }

  [[noreturn]] static void refuse_change(const std::string& what) {
    fail("export_c", "the step changes ", what,
         ", so its second call would differ from its first; run it once before exporting");
  }

  /// Data that the callable makes, and the operands of expressions that it captured.
  void take_other_inputs() {
    constexpr i64 largest_literal = i64{64} << 10;
    HashMap<const Value*, const Cell*> holders;
    for (const auto& [name, cell] : names_) {
      const auto [holder, is_new] = holders.insert(cell->content.value.get());
      if (is_new) holder = cell.get();
    }
    for (int input = 0; input < recording().inputs.size(); ++input) {
      const Ref<Value>& value = recording().inputs[input].value;
      if (!value) continue;
      KeptTensor tensor{.value = value, .label = "constant", .input = input};
      tensor.is_literal = value->recording != 0 && tensor.bytes() <= largest_literal;
      const Cell* const holder = holders[value.get()];
      const bool is_named = holder != nullptr && !used_.contains(holder);
      if (is_named) tensor.label = labels_.of(holder);
      keep(std::move(tensor), is_named ? holder : nullptr);
    }
  }

  void take_random_state() {
    const u64 key = advance_random_state(0);
    keep({.value = from_host(DType::u64, {}, &key, nullptr).value, .label = "random_state", .is_random_state = true},
         engine_thread().random_cell.get());
  }

  /// Files use the user's own names, so that what an export saves loads back into the same modules.
  void keep(KeptTensor tensor, const Cell* cell) {
    if (used_.insert(cell)) tensor.keys = labels_.given_to(cell);
    if (tensor.keys.empty() && !tensor.is_literal)
      tensor.keys = {Identifiers::first_free(tensor.label, ".", taken_keys_)};
    step_.kept.push_back(std::move(tensor));
  }

  const Vector<NamedCell>& names_;
  TensorLabels labels_;
  HashSet<std::string> taken_keys_;
  HashSet<const Cell*> used_;
  Vector<PortUse> uses_;  ///< by port
  ExportedStep step_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

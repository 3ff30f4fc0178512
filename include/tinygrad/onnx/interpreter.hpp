// Turns a model's nodes into lazy values, one after another.
#pragma once

#include <string>
#include <utility>

#include "tinygrad/onnx/patterns.hpp"

namespace tinygrad::detail::onnx {

/// By the number of the value. Null for those that the host does not know.
using Constants = Vector<Ref<const Known>>;

/// What a run starts from, beside its inputs.
struct Start {
  const LinkedModel& model;
  const Constants& constants;
  FunctionRef<Var(int value)> weight;  ///< empty for a value that is no initializer
};

/// A failed `Run::check`. The data is at fault, and another plan would not help.
struct BadData : Error {
  using Error::Error;
};

class Interpreter final : public Run {
 public:
  struct Check {
    Var holds;
    std::string message;
  };

  /// With `defers`, nothing is computed: checks are left in `checks`, and a node that needs a value throws.
  Interpreter(const Start& start, bool defers)
      : start_(start),
        defers_(defers),
        values_(start.constants.size()),
        constants_(start.constants),
        is_bound_(start.constants.size()) {
    may_compute = !defers && thread_context().recording == 0;
  }

  void bind(int value, const Var& x) {
    values_[value] = x;
    constants_[value] = {};
    is_bound_[value] = true;
  }

  void bind(int value, const Ref<const Known>& elements) {
    bind(value, Var());
    constants_[value] = elements;
  }

  /// Whether it is an input or a result, rather than an initializer or still to come.
  [[nodiscard]] bool is_bound(int value) const { return is_bound_[value]; }

  /// Null unless its elements are the same in each run of this plan.
  Ref<const Known> constant(int value) {
    if (constants_[value] || !values_[value]) return constants_[value];
    const Ref<const Known> known = folder.known(values_[value]);
    return known && !known->varies() ? known : Ref<const Known>();
  }

  Var value(int number) override {
    if (number == absent) return {};
    if (!values_[number])
      values_[number] = constants_[number] ? folder.constant(constants_[number]) : start_.weight(number);
    return values_[number];
  }

  [[nodiscard]] const Node* maker_of(int value) const override {
    return value == absent ? nullptr : start_.model.makers[value];
  }

  /// Bounded axes of one name become one length, so that the host can work with it.
  void share_lengths() {
    std::map<std::string_view, Length> lengths;
    for (int i = 0; i < start_.model.graph.inputs.size(); ++i) {
      const ValueProto& declared = item(start_.model.declared().inputs, i);
      Var& x = values_[start_.model.graph.inputs[i]];
      for (int axis = 0; x && axis < declared.shape.size(); ++axis) {
        if (!x.length(axis).varies() || declared.shape[axis].name.empty()) continue;
        const Length shared = lengths.emplace(declared.shape[axis].name, x.length(axis)).first->second;
        if (shared.serial == x.length(axis).serial || shared.bound != x.length(axis).bound) continue;
        require_lengths(shared, LengthCondition::Relation::equal, x.length(axis));
        x = ops::with_length(x, axis, shared);
      }
    }
  }

  /// A node of the main graph. Errors name the file.
  void run(const Node& node) {
    try {
      step(node);
    } catch (const BadData&) {
      throw;
    } catch (const Error& error) {
      fail(start_.model.path, error.what());
    }
  }

  /// The value of an output of the main graph.
  Var result(int number) {
    Var x = value(number);
    if (joined_axes.contains(x.value.get()))
      fail(start_.model.path, "the output ", io::in_quotes(start_.model.names[number]),
           " joins a bounded axis and another");
    return x;
  }

  /// The whole of the main graph, whose inputs are bound.
  Vector<Var> run_all() {
    share_lengths();
    for (const Node& node : start_.model.graph.nodes) {
      try {
        run(node);
      } catch (const NeedsValue&) {
        fail(start_.model.path, node.description(),
             " takes a shape or a branch from the elements of a tensor, so the model cannot be one recorded step");
      }
    }
    Vector<Var> results;
    for (const int output : start_.model.graph.outputs) results.push_back(result(output));
    return results;
  }

  Vector<Var> evaluate(const Graph& graph, const Vector<Var>& inputs) override {
    require(inputs.size() == graph.inputs.size(), "has a graph of ", graph.inputs.size(), " inputs, where it needs ",
            inputs.size());
    count_node();
    for (int i = 0; i < inputs.size(); ++i) bind(graph.inputs[i], inputs[i]);
    for (const Node& node : graph.nodes) step(node);
    Vector<Var> results;
    for (const int output : graph.outputs) results.push_back(value(output));
    return results;
  }

  void check(const Var& conditions, const std::string& message) override {
    const std::string whole = text_of(start_.model.path, ": ", current_->description(), ": ", message);
    if (conditions.numel() == 0) return;
    if (const Ref<const Known> known = folder.known(conditions)) {
      return require(all_of(known->elements, [](const Element& each) { return each.number.bits != 0; }), message);
    }
    if (!defers_ && !may_compute) return check_all(conditions, whole.c_str());
    const Check check{ops::all(conditions, row_major(conditions.rank()), false), whole};
    if (!defers_) return enforce(check);
    checks.push_back(check);
  }

  static void enforce(const Check& check) {
    bool holds = false;
    to_host(check.holds, &holds);
    if (!holds) throw BadData(check.message);
  }

  Vector<Check> checks;

 private:
  void count_node() { require(++nodes_ <= max_nodes, "unrolls to more than ", max_nodes, " nodes"); }

  void step(const Node& node) {
    const Override running(current_, &node);
    try {
      count_node();
      const Override named(thread_context().operation, node.definition->name.data());
      Vector<Var> inputs;
      for (const int input : node.inputs) inputs.push_back(value(input));
      NodeCall call(*this, node, std::move(inputs));
      check_bounded_axes(call);
      const JoinedAxes batch = node.definition->bounded == Bounded::joined ? JoinedAxes() : joined_batch_of(call);
      const Var first = node.definition->lower(call);
      call.outputs[0] = Patterns::better_than(first, call);
      if (batch.count > 1) call.outputs[0] = with_joined_axes(call, call.outputs[0], batch);
      for (int i = 0; i < node.outputs.size(); ++i) {
        if (!call.wants(i)) continue;
        require(static_cast<bool>(call.outputs[i]), "cannot give its output ", i);
        bind(node.outputs[i], settled(call.outputs[i]));
      }
    } catch (const BadData&) {
      throw;
    } catch (const Error& error) {
      fail(node.description(), error.what());
    }
  }

  static void check_bounded_axes(const NodeCall& call) {
    const Bounded allowed = call.node.definition->bounded;
    for (int i = 0; i < call.inputs.size(); ++i) {
      const Var& x = call.inputs[i];
      if (!x || !x.is_bounded()) continue;
      require(allowed != Bounded::joined || i == 0 || joined_axes_of(call, x).count == 1, takes_joined_axes);
      for (int axis = allowed == Bounded::batch ? 1 : 0; allowed < Bounded::any && axis < x.rank(); ++axis)
        require(!x.length(axis).varies(), "needs a fixed extent on axis ", axis, " of its input ", i);
    }
  }

  /// A result as later nodes get it: a tensor rather than a C++ number, and a constant if the host can work it out.
  Var settled(Var x) {
    checked_shape(x.shape());
    x.weak = false;
    const bool is_computed = !x.value->operands.empty() && !x.history;
    const Ref<const Known> known = is_computed ? folder.known(x) : Ref<const Known>();
    return known && !known->varies() ? folder.constant(known) : x;
  }

  Start start_;
  bool defers_;
  Vector<Var> values_;
  Constants constants_;
  Vector<bool> is_bound_;
  const Node* current_ = nullptr;
  i64 nodes_ = 0;
};

}  // namespace tinygrad::detail::onnx

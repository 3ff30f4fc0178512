// How a replay finds the lengths of its bounded axes, and checks them, before it runs its step.
#pragma once

#include <algorithm>

#include "tinygrad/engine/tracer.hpp"
#include "tinygrad/graph/translate.hpp"

namespace tinygrad::detail {

/// The numbers that a recorded computation is run with. The first is the random key.
struct RecordedNumbers {
  Vector<u64> known;
  Vector<Translator::UnknownNumber> unknown;

  [[nodiscard]] Vector<u64> filled_in(u64 random_key, const Lengths& slots) const {
    Vector<u64> numbers = known;
    numbers[0] = random_key;
    for (const auto [position, slot] : unknown) numbers[position] = static_cast<u64>(slots[slot].value);
    return numbers;
  }
};

struct LengthPlan {
  /// A length that a tensor from outside brings along.
  struct Given {
    int slot;
    int port;
    int axis;
  };

  /// Computes lengths that tensors hold. One that is computed from a tensor of such a length needs a later round.
  struct Round {
    Computation computation;  ///< with an output for each of `lengths`
    int inputs = 0;           ///< It takes this many of the recording's inputs.
    RecordedNumbers numbers;
    Lengths lengths;
    Vector<DType> types;
    Vector<LengthCondition> conditions;  ///< that can be checked after it
  };

  int slots = 0;
  Vector<Given> given;
  Vector<LengthCondition> conditions;  ///< among those
  Vector<Round> rounds;
};

/// Reads a LengthPlan off a Tracer whose callable has returned. The caller holds the graph lock.
class LengthPlanner {
 public:
  explicit LengthPlanner(const Tracer& tracer)
      : tracer_(tracer), log_(tracer.lengths), round_of_(log_.slots, before_all) {
    plan.slots = log_.slots;
    for (int port = 0; port < tracer.stand_ins.size(); ++port) {
      const Lengths& lengths = tracer.stand_ins[port].placeholder->lengths;
      for (int axis = 0; axis < lengths.size(); ++axis) {
        if (lengths[axis].varies()) plan.given.push_back({lengths[axis].slot, port, axis});
      }
    }
    Vector<Values> sources;
    for (const auto& [length, source] : log_.computed) {
      const int round = round_of_[length.slot] = last_round_behind(source) + 1;
      if (round == sources.size()) {
        sources.push_back({});
        plan.rounds.push_back({});
      }
      sources[round].push_back(source);
      plan.rounds[round].lengths.push_back(length);
      plan.rounds[round].types.push_back(source->dtype);
    }
    for (int round = 0; round < sources.size(); ++round) translate(plan.rounds[round], sources[round]);
    for (const LengthCondition& condition : log_.conditions) {
      const int round = std::max(round_of(condition.left), round_of(condition.right));
      (round == before_all ? plan.conditions : plan.rounds[round].conditions).push_back(condition);
    }
  }

  /// For each slot, the first of those that are checked to equal it. Kernels fuse only if they share their lengths.
  [[nodiscard]] Vector<int> equal_slots() const {
    Vector<int> first;
    for (int slot = 0; slot < log_.slots; ++slot) first.push_back(slot);
    for (const auto& [left, relation, right, operation] : log_.conditions) {
      if (relation != LengthCondition::Relation::equal || std::min(left.slot, right.slot) == Length::known) continue;
      const int a = first[left.slot];
      const int b = first[right.slot];
      replace(first, std::max(a, b), std::min(a, b));
    }
    return first;
  }

  LengthPlan plan;
  Values inputs;  ///< of the rounds, by position

 private:
  static constexpr int before_all = -1;

  [[nodiscard]] int round_of(const Length& length) const {
    return length.slot == Length::known ? before_all : round_of_[length.slot];
  }

  [[nodiscard]] int last_round_behind(const Ref<Value>& source) const {
    const Values roots{source};
    LazyWalk walk(thread_context().recording);
    walk.visit_all(roots);
    int last = before_all;
    for (const Link value : walk.lazy) {
      if (value->op == Op::collective) fail("jit", "a length cannot depend on other ranks; pass it as an argument");
      if (value->op == Op::length) last = std::max(last, round_of(length_in(*value.get())));
      for (const Length& length : value->lengths) last = std::max(last, round_of(length));
    }
    return last;
  }

  void translate(LengthPlan::Round& round, const Values& sources) {
    const Values earlier = inputs;
    Translator graph(thread_context().recording, tracer_.random_key.get());
    for (const Ref<Value>& input : earlier) graph.step_of(input);
    graph.append(sources);
    for (const Ref<Value>& source : sources) graph.computation.outputs.push_back({graph.step_of(source)});
    for (int i = earlier.size(); i < graph.inputs.size(); ++i) inputs.push_back(graph.inputs[i].reference());
    round.computation = std::move(graph.computation);
    round.inputs = inputs.size();
    round.numbers = {graph.numbers, graph.unknown_numbers};
  }

  const Tracer& tracer_;
  const LengthLog& log_;
  Vector<int> round_of_;  ///< by slot
};

}  // namespace tinygrad::detail

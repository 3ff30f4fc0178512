// Walks lazy values, and writes them out as a Computation. The caller holds the graph lock throughout.
#pragma once

#include <algorithm>

#include "tinygrad/graph/lengths.hpp"
#include "tinygrad/ir/computation.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

using Values = Vector<Ref<Value>>;

/// Points at one of the references to a value. Walks take none of their own, so they leave the counts of owners true.
class Link {
 public:
  explicit Link(const Ref<Value>& reference) : reference_(&reference) {}

  [[nodiscard]] const Ref<Value>& reference() const { return *reference_; }
  [[nodiscard]] Value* get() const { return reference_->get(); }
  Value* operator->() const { return get(); }

 private:
  const Ref<Value>* reference_;
};

inline Number number_in(const Value& value) { return {value.dtype, value.attributes[0]}; }

/// Finds the values that have yet to be computed.
class LazyWalk {
 public:
  /// With a `recording`, every value from outside it counts as an input.
  explicit LazyWalk(u64 recording = 0) : recording_(recording) {}

  /// Appends what `roots` need and earlier calls have not, in the order that the program wrote it.
  void visit_all(const Values& roots) {
    const int start = lazy.size();
    for (const Ref<Value>& root : roots) visit(root);
    for (int i = start; i < lazy.size(); ++i) {
      for (const Ref<Value>& operand : lazy[i]->operands) visit(operand);
    }
    sort_from(start, [](const Value& value) { return value.serial; });
  }

  Vector<Link> lazy;  ///< operands first

 protected:
  /// Each time is looked up once, as the values of a large graph lie far apart in memory.
  void sort_from(int start, FunctionRef<u64(const Value&)> time_of) {
    const Vector<Link> unsorted(Span<const Link>(lazy).from(start));
    Vector<u64> times;
    times.reserve(unsorted.size());
    for (const Link value : unsorted) times.push_back(time_of(*value.get()));
    for (const int position : sorted_positions(times.size(), [&](int a, int b) { return times[a] < times[b]; }))
      lazy[start++] = unsorted[position];
  }

  u64 recording_;
  HashMap<const Value*, int> steps_;  ///< has each value that was met, and its step once that is written

 private:
  [[nodiscard]] bool is_input(const Value& value) const {
    return value.buffer || (recording_ != 0 && (value.recording != recording_ || value.op == Op::input));
  }

  void visit(const Ref<Value>& value) {
    if (is_input(*value) || !steps_.insert(value.get()).is_new) return;
    if (value->recording != recording_) fail("jit", has_escaped);
    lazy.push_back(Link(value));
  }
};

class Translator : public LazyWalk {
 public:
  /// In a `recording` numbers are literals, all but `random_key`, which is number 0, and lengths. `equal_slots` may
  /// give for each slot of a length the one that stands for all that equal it.
  explicit Translator(u64 recording = 0, const Value* random_key = nullptr, Span<const int> equal_slots = {})
      : LazyWalk(recording), random_key_(random_key), equal_slots_(equal_slots) {
    if (recording != 0) numbers.push_back(0);
  }

  /// Writes out what `roots` need and earlier calls have not.
  void append(const Values& roots, int region = 0) {
    const int start = lazy.size();
    visit_all(roots);
    if (recording_ != 0) hasten_urgent_values(start);
    for (int i = start; i < lazy.size(); ++i) write(*lazy[i].get(), region);
  }

  int step_of(const Ref<Value>& value) {
    const auto [step, is_new] = steps_.insert(value.get());
    if (is_new) {
      step = computation.append(Op::input, value->dtype, 0, value->shape, {}, {inputs.size()},
                                positions_of(value->lengths));
      inputs.push_back(Link(value));
    }
    return step;
  }

  /// Among the numbers.
  Vector<i64> positions_of(const Lengths& lengths) {
    Vector<i64> positions;
    for (const Length& length : lengths) positions.push_back(position_of(length));
    return positions;
  }

  Computation computation;
  Vector<Link> inputs;  ///< by position
  Vector<u64> numbers;  ///< by position, as the bytes of an element
  /// In a recording, the numbers that each replay takes from the slots of its lengths.
  struct UnknownNumber {
    int position;
    int slot;
  };
  Vector<UnknownNumber> unknown_numbers;

 private:
  /// Moves each up to just after its last operand, from `start` on. Urgent collectives keep their order.
  void hasten_urgent_values(int start) {
    HashMap<const Value*, u64> moved;
    const auto time_of = [&](const Value* value) { return moved.contains(value) ? moved.at(value) : value->serial; };
    u64 last_collective = 0;
    for (const Link value : Span<const Link>(lazy).from(start)) {
      if (!value->is_urgent) continue;
      u64 time = value->op == Op::collective ? last_collective : 0;
      for (const Ref<Value>& operand : value->operands)
        time = std::max(time, operand->op == Op::input ? 0 : time_of(operand.get()));
      if (value->op == Op::collective) last_collective = time;
      moved[value.get()] = time;
    }
    if (!moved.empty()) sort_from(start, [&](const Value& value) { return time_of(&value); });
  }

  i64 position_of(const Length& length) {
    if (!length.varies()) return no_length;
    const bool is_known = length.slot == Length::known;
    if (!is_known && (recording_ == 0 || length.serial < recording_)) fail("jit", has_escaped);
    const int slot = is_known || equal_slots_.empty() ? length.slot : equal_slots_[length.slot];
    const auto [position, is_new] = length_positions_.insert(is_known ? static_cast<i64>(length.serial) : -slot);
    if (!is_new) return position;
    position = numbers.size();
    numbers.push_back(static_cast<u64>(length.value));
    if (!is_known) unknown_numbers.push_back({position, slot});
    return position;
  }

  /// The position of a value that is passed at run time, or -1.
  i64 number_for(const Value& value) {
    if (value.op == Op::length) return position_of(length_in(value));
    if (value.op != Op::number) return -1;
    if (recording_ != 0) return &value == random_key_ ? 0 : -1;
    number_in(value).write(&numbers.push_back(0));
    return numbers.size() - 1;
  }

  void write(const Value& value, int region) {
    if (const i64 position = number_for(value); position >= 0) {
      steps_[&value] = computation.append(Op::number, value.dtype, region, value.shape, {}, {position});
      return;
    }
    operands_.clear();
    for (const Ref<Value>& operand : value.operands) operands_.push_back(step_of(operand));
    const Op op = value.op == Op::number ? Op::constant : value.op;
    steps_[&value] = computation.append(op, value.dtype, region, value.shape, operands_, value.attributes,
                                        positions_of(value.lengths));
    computation.origins.back() = value.origin;
  }

  const Value* random_key_;
  Span<const int> equal_slots_;
  HashMap<i64, int> length_positions_;  ///< by serial, or by negated slot
  Vector<i64> operands_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

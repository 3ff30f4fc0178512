// Writes lazy values out as a Computation. The caller holds the graph lock throughout.
#pragma once

#include <algorithm>
#include <functional>
#include <span>
#include <unordered_map>
#include <vector>

#include "tinygrad/graph/value.hpp"
#include "tinygrad/ir/computation.hpp"

namespace tinygrad::detail {

using Values = std::vector<Ref<Value>>;

/// One of the references to a value. Walks take none of their own, so they leave the counts of owners true.
using Link = const Ref<Value>*;

inline Number number_in(const Value& value) { return {value.dtype, value.attributes[0]}; }

class Translator {
 public:
  /// With a `recording`, every value from outside it is an input and numbers are literals, all but `random_key`.
  explicit Translator(u64 recording = 0, const Value* random_key = nullptr)
      : recording_(recording), random_key_(random_key) {}

  /// Appends what `roots` need and earlier calls have not, in the order that the program wrote it.
  void append(const Values& roots, int segment = 0) {
    const std::size_t start = lazy.size();
    for (const Ref<Value>& root : roots) visit(root);
    for (std::size_t i = start; i < lazy.size(); ++i) {
      for (const Ref<Value>& operand : (*lazy[i])->operands) visit(operand);
    }
    const auto first = lazy.begin() + static_cast<std::ptrdiff_t>(start);
    std::sort(first, lazy.end(), [](Link a, Link b) { return (*a)->serial < (*b)->serial; });
    if (recording_ != 0) hasten({first, lazy.end()});
    for (auto link = first; link != lazy.end(); ++link) write(***link, segment);
  }

  int step_of(const Ref<Value>& value) {
    const auto [place, is_new] = steps_.try_emplace(value.get());
    if (is_new) {
      const i64 position = count_of(inputs);
      inputs.push_back(&value);
      place->second = computation.append(Op::input, value->dtype, 0, value->shape, {}, {&position, 1});
    }
    return place->second;
  }

  Computation computation;
  std::vector<Link> lazy;    ///< operands first
  std::vector<Link> inputs;  ///< by position
  std::vector<u64> numbers;  ///< by position, as the bytes of an element

 private:
  [[nodiscard]] bool is_input(const Value& value) const {
    return value.buffer || (recording_ != 0 && (value.recording != recording_ || value.op == Op::input));
  }

  /// Moves each urgent value up to just after its last operand. Urgent collectives keep their order.
  static void hasten(std::span<Link> links) {
    std::unordered_map<const Value*, u64> moved;
    const auto time_of = [&](const Ref<Value>& value) {
      return moved.contains(value.get()) ? moved[value.get()] : value->serial;
    };
    u64 last_collective = 0;
    for (const Link link : links) {
      if (!(*link)->is_urgent) continue;
      u64 time = (*link)->op == Op::collective ? last_collective : 0;
      for (const Ref<Value>& operand : (*link)->operands)
        time = std::max(time, operand->op == Op::input ? 0 : time_of(operand));
      if ((*link)->op == Op::collective) last_collective = time;
      moved[link->get()] = time;
    }
    if (!moved.empty())
      std::stable_sort(links.begin(), links.end(), [&](Link a, Link b) { return time_of(*a) < time_of(*b); });
  }

  void visit(const Ref<Value>& value) {
    if (is_input(*value) || !steps_.try_emplace(value.get()).second) return;
    if (value->recording != recording_) {
      fail("jit",
           "a value that was recorded has escaped; return it, or assign it to a tensor made outside the callable");
    }
    lazy.push_back(&value);
  }

  void write(const Value& value, int segment) {
    operands_.clear();
    for (const Ref<Value>& operand : value.operands) operands_.push_back(step_of(operand));
    if (value.op != Op::number || (recording_ != 0 && &value != random_key_)) {
      const Op op = value.op == Op::number ? Op::constant : value.op;
      steps_[&value] = computation.append(op, value.dtype, segment, value.shape, operands_, value.attributes);
      return;
    }
    const i64 position = count_of(numbers);
    number_in(value).write(&numbers.emplace_back());
    steps_[&value] = computation.append(Op::number, value.dtype, segment, value.shape, {}, {&position, 1});
  }

  u64 recording_;
  const Value* random_key_;
  std::unordered_map<const Value*, int> steps_;
  std::vector<i64> operands_;
};

}  // namespace tinygrad::detail

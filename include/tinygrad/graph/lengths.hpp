// The lengths of bounded axes: what must hold between them, and which ones a primitive passes on to its result.
#pragma once

#include <utility>

#include "tinygrad/graph/ops/promotion.hpp"
#include "tinygrad/graph/value.hpp"
#include "tinygrad/ir/geometry.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

struct LengthCondition {
  enum class Relation : std::uint8_t { equal, at_most };

  Length left;
  Relation relation;
  Length right;
  const char* operation;

  /// Throws unless it holds for these values of the two sides.
  void enforce(i64 a, i64 b) const {
    if (relation == Relation::equal ? a == b : a <= b) return;
    if (relation == Relation::equal) fail(operation, "bounded axes that meet need one length, got ", a, " and ", b);
    if (!left.varies()) fail(operation, "needs a length of at least ", a, ", got ", b);
    fail(operation, "needs a length of at most ", b, ", got ", a);
  }
};

/// What `jit` notes about the lengths that it cannot know while recording. Each replay works them out and checks them
/// before it changes anything.
struct LengthLog {
  /// A length that a scalar tensor holds.
  struct Computed {
    Length length;
    Ref<Value> source;
  };

  Length add_unknown(i64 bound) { return {.bound = bound, .serial = next_serial(), .slot = slots++}; }

  int slots = 0;
  Vector<Computed> computed;
  Vector<LengthCondition> conditions;
};

inline Length known_length(i64 value, i64 bound) { return {bound, value, next_serial()}; }

/// At once, or else in each replay.
inline void require_lengths(const Length& left, LengthCondition::Relation relation, const Length& right) {
  if (left.varies() && left.serial == right.serial) return;
  const char* const lowered = thread_context().operation;
  const LengthCondition condition{left, relation, right, *lowered != '\0' ? lowered : "tensor"};
  if (left.slot == Length::known && right.slot == Length::known) return condition.enforce(left.value, right.value);

  LengthLog* const log = thread_context().lengths;
  if (log == nullptr || std::max(left.serial, right.serial) < thread_context().recording) fail("jit", has_escaped);
  const auto is_the_same = [&](const LengthCondition& earlier) {
    return earlier.left == left && earlier.relation == relation && earlier.right == right;
  };
  if (!any_of(log->conditions, is_the_same)) log->conditions.push_back(condition);
}

inline void require_at_most(const Length& length, const Length& most) {
  require_lengths(length, LengthCondition::Relation::at_most, most);
}
inline void require_at_least(const Length& length, i64 least) { require_at_most(Length::fixed(least), length); }

/// A fixed axis that meets a bounded one takes its length, and two bounded ones must agree.
inline void meet(Length& own, const Length& other) {
  if (!other.varies()) return;
  if (own.varies()) return require_lengths(own, LengthCondition::Relation::equal, other);
  own = other;
}

/// Works out the lengths of a primitive's result.
class LengthRule {
 public:
  static Lengths of(Op op, const Ints& shape, const Vector<Var>& x, const Attributes& attributes) {
    if (!any_of(x, [](const Var& operand) { return operand.is_bounded(); })) return {};
    LengthRule rule(shape);
    rule.follow(op, x, attributes);
    return without_fixed(std::move(rule.lengths_));
  }

  /// Nothing if none of `lengths` varies.
  static Lengths without_fixed(Lengths lengths) {
    if (!any_of(lengths, [](const Length& length) { return length.varies(); })) lengths.clear();
    return lengths;
  }

 private:
  explicit LengthRule(const Ints& shape) : shape_(shape) {
    for (const i64 extent : shape) lengths_.push_back(Length::fixed(extent));
  }

  void follow(Op op, const Vector<Var>& x, const Attributes& attributes) {
    switch (op) {
      case Op::reshape: return follow_reshape(x[0]);
      case Op::window:
      case Op::fold: return follow_windows(op, x[0], decode_windows(attributes));
      case Op::contract: return follow_contraction(x, decode_contraction(attributes));
      case Op::gather: return follow_axes(x[1]);
      case Op::scatter: return follow_axes(x[0]);
      case Op::permute:
        for (int axis = 0; axis < shape_.size(); ++axis) meet(lengths_[axis], x[0].length(attributes[axis]));
        return;
      default:
        for (const Var& operand : x) follow_axes(operand);
    }
  }

  /// An axis that has been reduced has no length.
  void follow_axes(const Var& x) {
    for (int axis = 0; axis < x.lengths().size(); ++axis) {
      if (shape_[axis] == x.shape()[axis]) meet(lengths_[axis], x.length(axis));
    }
  }

  void follow_reshape(const Var& x) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (!x.length(axis).varies()) continue;
      const int place = axis_after_reshape(x.shape(), axis, shape_);
      ensure(place >= 0, "a reshape keeps bounded axes whole");
      lengths_[place] = x.length(axis);
    }
  }

  /// An axis stays bounded if it is left as it is, or is shifted toward its end. Any other window on it is fixed, and
  /// reads 0 beyond the length.
  void follow_windows(Op op, const Var& x, const Vector<Window>& windows) {
    for (int axis = 0; axis < windows.size(); ++axis) {
      const Window& window = windows[axis];
      const bool looks_back = op == Op::window ? window.start <= 0 : window.start == 0;
      if (looks_back && window.step == 1 && window.taps == 0 && shape_[axis] == x.shape()[axis]) {
        meet(lengths_[axis], x.length(axis));
      } else {
        ensure(op == Op::window || !x.length(axis).varies(), "a fold leaves bounded axes as they are");
      }
    }
  }

  void follow_contraction(const Vector<Var>& x, const Contraction& contraction) {
    Lengths loops(contraction.loops.size());
    for (int operand = 0; operand < 2; ++operand) {
      for (int axis = 0; axis < x[operand].rank(); ++axis) {
        if (!x[operand].length(axis).varies()) continue;
        const Subscript& subscript = contraction.subscripts[operand][axis];
        ensure(subscript.minor == Subscript::none, "one loop runs along a bounded axis");
        meet(loops[subscript.major], x[operand].length(axis));
      }
    }
    for (int axis = 0; axis < shape_.size(); ++axis) {
      const i64 loop = contraction.subscripts[Contraction::result][axis].major;
      if (loop != Subscript::none) meet(lengths_[axis], loops[loop]);
    }
  }

  const Ints& shape_;
  Lengths lengths_;
};

/// A value with `lengths`, whatever those of its operands are.
TINYGRAD_OUTLINE inline Var primitive(Op op, DType dtype, const Ints& shape, Vector<Var> inputs, Attributes attributes,
                                      Lengths lengths) {
  auto value = make_value(op, dtype, shape, inputs, attributes);
  value->lengths = std::move(lengths);
  return with_history(std::move(value), op, std::move(inputs), std::move(attributes));
}

TINYGRAD_OUTLINE inline Var primitive(Op op, DType dtype, const Ints& shape, Vector<Var> inputs,
                                      Attributes attributes = {}) {
  Lengths lengths = LengthRule::of(op, shape, inputs, attributes);
  return primitive(op, dtype, shape, std::move(inputs), std::move(attributes), std::move(lengths));
}

/// A length as a scalar `int`.
inline Var scalar_of(const Length& length) {
  if (!length.varies()) return Var(make_value(Op::constant, DType::i32, {}, {}, {length.value}));
  const Attributes attributes{length.bound, length.value, static_cast<i64>(length.serial), length.slot};
  return Var(make_value(Op::length, DType::i32, {}, {}, attributes));
}

inline Length length_in(const Value& scalar) {
  const Attributes& given = scalar.attributes;
  return {given[0], given[1], static_cast<u64>(given[2]), static_cast<int>(given[3])};
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

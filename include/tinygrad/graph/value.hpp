// The lazy graph that user code builds: values that never change, their gradient history, and the cells that hold them.
#pragma once

#include <atomic>
#include <utility>

#include "tinygrad/base/bounds.hpp"
#include "tinygrad/base/context.hpp"
#include "tinygrad/base/ints.hpp"
#include "tinygrad/base/origin.hpp"
#include "tinygrad/base/placement.hpp"
#include "tinygrad/ir/op.hpp"

namespace tinygrad::detail {

class Buffer;
struct Cell;
struct History;
class Shard;

/// Holds its operands until it is realized, and its buffer from then on. Values have identity and are not interned.
struct Value {
  Op op = Op::input;
  DType dtype = DType::f32;
  Ints shape;       ///< in memory, which a bounded axis need not fill
  Lengths lengths;  ///< The elements beyond them are padding, and hold anything.
  Attributes attributes;
  u64 serial = next_serial();                  ///< above the serials of its operands
  u64 recording = thread_context().recording;  ///< the `jit` recording that made it, or 0
  Origin origin{thread_context().operation, thread_context().differentiates};

  const Placement* device = nullptr;
  bool is_borrowed = false;  ///< it wraps the user's memory

  // Guarded by the engine's graph lock.
  Vector<Ref<Value>> operands;
  Ref<Buffer> buffer;
  bool in_flight = false;     ///< some thread is realizing it
  bool was_computed = false;  ///< as a step on the way to other values

  // Hints, which change no result.
  std::atomic<u64> replaces{0};              ///< the serial of the value that its cell held before
  std::atomic<bool> pending{false};          ///< assigned, and waiting for the thread's next realize
  std::atomic<bool> is_stored_first{false};  ///< before its first reader, rather than fused into it
  std::atomic<bool> is_weight{false};        ///< it rarely changes, so a replay may keep a packed copy
  std::atomic<bool> is_urgent{false};        ///< computed as soon as its operands are, not where it was written

  void mark_as_weight() { is_stored_first = is_weight = true; }
};

/// A value and how gradients flow back from it: what the untyped operations take and return.
struct Var {
  Ref<Value> value;
  Ref<History> history;
  bool weak = false;  ///< a C++ number, which never widens a tensor of its own category

  Var() = default;
  explicit Var(Ref<Value> result, Ref<History> origin = {}) : value(std::move(result)), history(std::move(origin)) {}

  /// One of the library's own constants.
  template <class T>
  requires std::is_arithmetic_v<T> Var(T literal) : Var(weak_scalar(Op::constant, literal)) {}

  static Var weak_scalar(Op op, Number number);

  explicit operator bool() const { return static_cast<bool>(value); }
  [[nodiscard]] DType dtype() const { return value->dtype; }
  [[nodiscard]] const Ints& shape() const { return value->shape; }
  [[nodiscard]] int rank() const { return shape().size(); }
  [[nodiscard]] i64 numel() const { return shape().product(); }

  [[nodiscard]] const Lengths& lengths() const { return value->lengths; }
  [[nodiscard]] bool is_bounded() const { return !lengths().empty(); }
  [[nodiscard]] Length length(i64 axis) const { return is_bounded() ? lengths()[axis] : Length::fixed(shape()[axis]); }
};

/// `shape` as a type has it, with `upto<N>` on the bounded axes.
TINYGRAD_OUTLINE inline Ints shape_with_bounds(Ints shape, const Lengths& lengths) {
  for (int axis = 0; axis < lengths.size(); ++axis) {
    if (lengths[axis].varies()) shape[axis] = bound_mark + lengths[axis].bound;
  }
  return shape;
}
inline Ints shape_with_bounds(const Var& x) { return shape_with_bounds(x.shape(), x.lengths()); }

/// The extents without padding.
TINYGRAD_OUTLINE inline Ints real_shape(const Var& x) {
  Ints shape = x.shape();
  for (int axis = 0; axis < x.lengths().size(); ++axis) {
    if (x.length(axis).slot != Length::known)
      fail("jit", "a length cannot be read on the host while recording, as a replay may have another; use extent()");
    shape[axis] = x.length(axis).value;
  }
  return shape;
}

/// What a gradient rule is given. It returns the gradient of `x[operand]`, or nothing if that is zero.
struct Backward {
  const Var& dy;
  const Vector<Var>& x;
  const Var& y;
  const Attributes& attributes;
  int operand;
};

using GradientRule = Closure<Var(const Backward&)>;

inline constexpr const char* has_escaped =
    "a value that was recorded has escaped; return it, or assign it to a tensor made outside the callable";
inline constexpr const char* leaves_recording =
    "gradients cannot flow out of a jit recording; detach the tensor, or compute it inside";

/// One step of the way that a value was made, or a leaf, which has a cell for its gradient and nothing else.
struct History {
  Op op = Op::input;
  Attributes attributes;
  Vector<Var> inputs;
  Ref<Value> output;
  GradientRule rule;  ///< in place of the rule for `op`
  Ref<Cell> gradient;
  const char* dead_end = nullptr;                      ///< why a walk may not pass here
  const char* operation = thread_context().operation;  ///< of which this is a step
  u64 serial = next_serial();
};

/// What copies of a tensor handle share.
struct Cell {
  Var content;
  Ref<History> leaf;     ///< kept while frozen, so that the gradient stays readable
  Ref<Value> unrounded;  ///< of a narrow gradient that was scaled: the float32 that `content` was rounded from
  bool requires_grad = false;
  bool untouched = false;  ///< a gradient that nothing has reached yet
  u64 recording = thread_context().recording;
  Ref<const Shard> shard;  ///< if it is one rank's part of a larger tensor
  std::string origin;      ///< its name and file, if it was loaded, for errors to give

  Cell() { process_context().live_tensors.fetch_add(1, std::memory_order_relaxed); }
  Cell(const Cell&) = delete;
  Cell& operator=(const Cell&) = delete;
  ~Cell() { process_context().live_tensors.fetch_sub(1, std::memory_order_relaxed); }
};

TINYGRAD_OUTLINE inline Ref<Value> make_value(Op op, DType dtype, const Ints& shape, const Vector<Var>& inputs = {},
                                              Attributes attributes = {}) {
  auto value = Ref<Value>::make();
  thread_context().bytes_taken += i64{sizeof(Value)};
  value->op = op;
  value->dtype = dtype;
  value->shape = shape;
  value->attributes = std::move(attributes);
  value->operands.reserve(inputs.size());
  for (const Var& input : inputs) {
    value->device = common_placement(info(op).name, value->device, input.value->device);
    value->operands.push_back(input.value);
  }
  return value;
}

TINYGRAD_OUTLINE inline Var Var::weak_scalar(Op op, Number number) {
  Var scalar(make_value(op, number.dtype, {}, {}, {number.bits}));
  scalar.weak = true;
  return scalar;
}

/// Gives `output` a history if gradients can flow from it to any of `inputs`.
TINYGRAD_OUTLINE inline Var with_history(Ref<Value> output, Op op, Vector<Var> inputs, Attributes attributes,
                                         GradientRule rule = {}) {
  bool tracked = false;
  for (const Var& input : inputs) tracked = tracked || input.history;
  if (!tracked || thread_context().no_grad || !is_float(output->dtype)) return Var(std::move(output));
  auto history = Ref<History>::make();
  history->op = op;
  history->attributes = std::move(attributes);
  history->inputs = std::move(inputs);
  history->output = output;
  history->rule = std::move(rule);
  return Var(std::move(output), std::move(history));
}

/// Gives a composition its own gradient, where the composed one would be unstable or wasteful.
TINYGRAD_OUTLINE inline Var with_gradient(const Var& result, Vector<Var> inputs, GradientRule rule,
                                          Attributes attributes = {}) {
  return with_history(result.value, Op::input, std::move(inputs), std::move(attributes), std::move(rule));
}

inline Var detach(const Var& x) { return Var(x.value); }

inline Attributes attributes_of(const Ints& list) { return {list.begin(), list.end()}; }

}  // namespace tinygrad::detail

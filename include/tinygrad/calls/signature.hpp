// A call's arguments as plain data, which shape rules read at compile time and lowerings again at run time.
#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>

#include "tinygrad/base/bounds.hpp"
#include "tinygrad/base/number.hpp"
#include "tinygrad/calls/argument.hpp"
#include "tinygrad/calls/problems.hpp"
#include "tinygrad/graph/ops/promotion.hpp"

namespace tinygrad::detail {

/// The result of a shape rule. After a problem it is still the best guess, so that one mistake gives one error.
struct Outcome {
  DType dtype = DType::f32;
  Ints shape = {};
  Problem problem = Problem::none;

  /// Keeps the first problem.
  [[nodiscard]] constexpr Outcome needs(bool holds, Problem otherwise) const {
    return {dtype, shape, problem != Problem::none || holds ? problem : otherwise};
  }
  [[nodiscard]] constexpr Outcome as(DType type) const { return {type, shape, problem}; }
  [[nodiscard]] constexpr Outcome shaped(const Ints& extents) const { return {dtype, extents, problem}; }
};

class Keys {
 public:
  constexpr Keys(std::initializer_list<Key> keys = {}) {
    for (const Key key : keys) bits_ |= u64{1} << static_cast<int>(key);
  }
  [[nodiscard]] constexpr bool contains(Key key) const { return (bits_ >> static_cast<int>(key) & 1) != 0; }
  [[nodiscard]] constexpr bool empty() const { return bits_ == 0; }
  constexpr void remove(Key key) { bits_ &= ~(u64{1} << static_cast<int>(key)); }

 private:
  u64 bits_ = 0;
};

/// What an operation takes. It is checked before the operation's own rule.
struct Syntax {
  static constexpr int any = 1 << 20;

  Keys required = {};
  Keys optional = {};
  int least_operands = 1;
  int operands = 1;         ///< at most
  int rank = 0;             ///< of the first operand, at least
  int axes = 1;             ///< in an `axis` tag, at most
  int new_axes = 0;         ///< an `axis` tag counts the axes of a result with this many more
  bool eager = false;       ///< joins the graph where it is written, as it has effects or is too costly to lower twice
  bool takes_upto = false;  ///< its rule gets `upto<N>` as it is written, where any other gets a plain extent
};

class Signature {
 public:
  /// Plain pointers, as every step of an iterator would cost the compiler a constexpr call.
  constexpr Signature(const Argument* first, const Argument* last, bool is_probe = false)
      : first_(first), last_(last), is_probe_(is_probe) {}
  template <std::size_t Count>
  constexpr explicit Signature(const Argument (&list)[Count]) : Signature(list, list + Count) {}

  [[nodiscard]] constexpr const Argument* begin() const { return first_; }
  [[nodiscard]] constexpr const Argument* end() const { return last_; }

  [[nodiscard]] constexpr int count(Key key) const {
    int found = 0;
    for (const Argument& argument : *this) found += argument.key == key ? 1 : 0;
    return found;
  }
  [[nodiscard]] constexpr bool has(Key key) const { return count(key) > 0; }

  [[nodiscard]] constexpr const Argument& find(Key key) const {
    for (const Argument& argument : *this) {
      if (argument.key == key) return argument;
    }
    return missing;
  }
  [[nodiscard]] constexpr Ints values(Key key, const Ints& fallback = {}) const {
    return has(key) ? find(key).values : fallback;
  }
  [[nodiscard]] constexpr i64 value(Key key, i64 fallback = 0) const { return values(key, {fallback})[0]; }
  [[nodiscard]] constexpr DType chosen_dtype(DType fallback = DType::f32) const {
    return has(Key::dtype) ? find(Key::dtype).dtype : fallback;
  }

  // Operands are the tensors and numbers, in order.
  [[nodiscard]] constexpr int operands() const { return count(Key::tensor) + count(Key::number); }
  [[nodiscard]] constexpr const Argument& operand(int position) const {
    for (const Argument& argument : *this) {
      if ((argument.key == Key::tensor || argument.key == Key::number) && position-- == 0) return argument;
    }
    return missing;
  }
  [[nodiscard]] constexpr const Ints& shape(int position = 0) const { return operand(position).values; }
  [[nodiscard]] constexpr DType dtype(int position = 0) const { return operand(position).dtype; }
  [[nodiscard]] constexpr int rank(int position = 0) const { return shape(position).size(); }
  [[nodiscard]] constexpr bool is_number(int position) const { return operand(position).key == Key::number; }
  [[nodiscard]] constexpr Outcome like(int position = 0) const { return {dtype(position), shape(position)}; }

  /// Whether any of `some` axes of an operand is bounded.
  [[nodiscard]] constexpr bool is_bounded(const Ints& some, int position = 0) const {
    unsigned wanted = 0;
    for (const i64 each : some) wanted |= each >= 0 ? 1U << each : 0;
    return (operand(position).bounded & wanted) != 0;
  }

  /// Whether `part` is at most `whole`. Either may be bounded, and its bound then decides.
  [[nodiscard]] constexpr bool fits(i64 part, i64 whole) const { return is_probe_ || part <= whole; }

  /// The type that operands `first` to `last` mix to.
  [[nodiscard]] constexpr DType promoted(int first = 0, int last = Syntax::any) const {
    Promotion mixed;
    for (int i = first; i <= last && i < operands(); ++i)
      mixed = mixed.with(Promotion::of(dtype(i), rank(i), is_number(i)));
    return mixed.dtype;
  }

  /// Counted from the front. One out of range, which is reported anyway, becomes the nearest.
  [[nodiscard]] constexpr Ints axes(const Ints& fallback, int new_axes = 0) const {
    const i64 count = rank() + new_axes;
    Ints list = values(Key::axis, fallback);
    for (i64& each : list) each = std::max<i64>(std::min(each < 0 ? each + count : each, count - 1), 0);
    return list;
  }
  /// By default all.
  [[nodiscard]] constexpr Ints axes() const { return axes(row_major(rank())); }
  [[nodiscard]] constexpr i64 axis(i64 fallback = 0, int new_axes = 0) const { return axes({fallback}, new_axes)[0]; }

  [[nodiscard]] constexpr Problem misuse_of(const Syntax& syntax) const {
    constexpr Keys unlimited{Key::absent, Key::tensor, Key::number, Key::slice, Key::given};
    for (const Argument& argument : *this) {
      const Key key = argument.key;
      const bool known = syntax.required.contains(key) || syntax.optional.contains(key);
      if (!known && !Keys{Key::absent, Key::tensor, Key::number}.contains(key)) return Problem::unexpected_argument;
      if (count(key) > 1 && !unlimited.contains(key)) return Problem::repeated_tag;
    }
    if (operands() > syntax.operands) return Problem::unexpected_argument;
    if (operands() < syntax.least_operands) return Problem::missing_operand;
    if (!is_complete(syntax)) return rank() < syntax.rank ? Problem::wrong_number_of_axes : Problem::missing_tag;
    return has(Key::axis) ? misuse_of_axes(syntax) : Problem::none;
  }

  /// Whether a rule has what it relies on.
  [[nodiscard]] constexpr bool is_complete(const Syntax& syntax) const {
    Keys missing_keys = syntax.required;
    for (const Argument& argument : *this) missing_keys.remove(argument.key);
    return missing_keys.empty() && rank() >= syntax.rank;
  }

 private:
  static constexpr Argument missing{};

  [[nodiscard]] constexpr Problem misuse_of_axes(const Syntax& syntax) const {
    const Ints written = values(Key::axis);
    const Ints counted = axes({}, syntax.new_axes);
    const int count = rank() + syntax.new_axes;
    if (written.size() > syntax.axes || (written.empty() && syntax.axes != Syntax::any)) {
      return Problem::wrong_number_of_values_in_tag;
    }
    for (int i = 0; i < written.size(); ++i) {
      if (written[i] < -count || written[i] >= count) return Problem::axis_out_of_range;
      if (counted.find(counted[i]) < i) return Problem::repeated_axis;
    }
    return Problem::none;
  }

  const Argument* first_;
  const Argument* last_;
  bool is_probe_;  ///< bounded axes have made-up extents, which tell them from fixed ones
};

using ShapeRule = Outcome (*)(const Signature&);

/// For a call without `upto`.
constexpr Outcome plain_outcome_of(const Signature& call, const Syntax& syntax, ShapeRule rule) {
  Outcome outcome = call.is_complete(syntax) ? rule(call) : call.like();
  for (i64& extent : outcome.shape) {
    if (extent < 0 && outcome.problem == Problem::none) outcome.problem = Problem::tag_value_out_of_range;
    extent = extent < 0 ? 1 : extent;
  }
  for (int i = 0; i < call.operands(); ++i) {
    for (const i64 extent : call.shape(i)) {
      if (extent < 0) return {outcome.dtype, outcome.shape};  // The tensor itself reports this.
    }
  }
  const Problem misuse = call.misuse_of(syntax);
  return {outcome.dtype, outcome.shape, misuse != Problem::none ? misuse : outcome.problem};
}

/// `wanted` with its -1, if it has one, replaced so that it has `count` elements.
constexpr Outcome with_elements(Outcome wanted, i64 count) {
  if (const int open = wanted.shape.find(-1); open >= 0) {
    const i64 known = wanted.shape.erasing(open).product();
    wanted = wanted.needs(known > 0, Problem::tag_value_out_of_range);
    wanted.shape[open] = known > 0 ? count / known : 1;
  }
  return wanted.needs(wanted.shape.product() == count, Problem::element_counts_differ);
}

/// Whether a value keeps its kind in `to`: floats are never silently cut to integers, nor integers to bools.
constexpr bool converts_to(DType from, DType to) { return info(from).category <= info(to).category; }

/// `outcome`, unless one of `some` axes of an operand is bounded.
constexpr Outcome with_fixed(const Outcome& outcome, const Signature& call, const Ints& some, int position = 0) {
  return call.is_bounded(some, position) ? Outcome{outcome.dtype, outcome.shape, Problem::needs_fixed_extent} : outcome;
}

// Rules that many operations share.
constexpr Outcome unchanged(const Signature& call) { return call.like(); }
constexpr Outcome as_floats(const Signature& call) { return call.like().as(float_for(call.dtype())); }

}  // namespace tinygrad::detail

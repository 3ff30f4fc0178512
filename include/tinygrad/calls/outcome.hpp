// Runs a shape rule. No rule computes with `upto<N>`: for a call that has any, it runs once with each such axis at its
// bound, and once with a made-up extent, a probe. Where a probe comes out, the result is bounded too. With the probe
// 37, `Tensor<float, upto<32>, 8>` plus `Tensor<float, 32, 8>` fails in the second run, and its transpose gives (8,
// 37).
#pragma once

#include "tinygrad/calls/signature.hpp"

namespace tinygrad::detail {

constexpr bool holds_extents(const Argument& argument) {
  return argument.key == Key::tensor || argument.key == Key::shape || argument.key == Key::given;
}

constexpr bool has_bounds(const Signature& call) {
  for (const Argument& argument : call) {
    for (int i = 0; i < argument.values.count; ++i) {
      if (argument.values.items[i] > bound_mark && has_bounds(argument.values)) return true;
    }
  }
  return false;
}

/// `argument` with each `upto<N>` replaced by what `extent_for` makes of it.
template <class Decoder>
constexpr Argument decoded(Argument argument, const Decoder& extent_for) {
  for (int i = 0; holds_extents(argument) && i < argument.values.size(); ++i) {
    if (!is_bounded(argument.values[i])) continue;
    argument.values[i] = extent_for(argument.values[i]);
    argument.bounded |= 1U << i;
  }
  return argument;
}

constexpr Argument at_bounds(const Argument& argument) {
  return decoded(argument, [](i64 extent) { return room_for(extent); });
}

class BoundedCall {
 public:
  constexpr explicit BoundedCall(const Signature& call) : call_(call), arguments_(new Argument[count()]) {
    for (const Argument& argument : call) {
      for (const i64 value : argument.values) {
        if (holds_extents(argument) && is_bounded(value) && !bounds_.contains(value)) add_probe(value);
      }
    }
  }
  BoundedCall(const BoundedCall&) = delete;
  BoundedCall& operator=(const BoundedCall&) = delete;
  constexpr ~BoundedCall() { delete[] arguments_; }

  constexpr Outcome outcome(const Syntax& syntax, ShapeRule rule) {
    for (const Argument& argument : call_) {
      // A tag such as `classes<upto<8>>` would make an axis that has no length.
      if (!holds_extents(argument) && has_bounds(argument.values))
        return call_.like().needs(false, Problem::needs_fixed_extent);
    }
    for (std::size_t i = 0; i < count(); ++i) arguments_[i] = at_bounds(call_.begin()[i]);
    Outcome result = plain_outcome_of({arguments_, arguments_ + count()}, syntax, rule);
    const auto probe_for = [this](i64 extent) { return probes_[bounds_.find(extent)]; };
    for (std::size_t i = 0; i < count(); ++i) arguments_[i] = decoded(call_.begin()[i], probe_for);
    const Outcome probed = plain_outcome_of({arguments_, arguments_ + count(), true}, syntax, rule);

    result = result.needs(false, probed.problem)
                 .needs(probed.shape.size() == result.shape.size(), Problem::needs_fixed_extent);
    for (int axis = 0; axis < result.shape.size(); ++axis) {
      if (result.shape[axis] == probed.shape[axis]) continue;
      const int probe = probes_.find(probed.shape[axis]);
      const bool is_passed_on = probe >= 0 && room_for(bounds_[probe]) == result.shape[axis];
      if (is_passed_on) result.shape[axis] = bounds_[probe];
      result = result.needs(is_passed_on, Problem::needs_fixed_extent);
    }
    return result;
  }

 private:
  [[nodiscard]] constexpr std::size_t count() const { return static_cast<std::size_t>(call_.end() - call_.begin()); }

  /// A prime, so that no axis can be split into it, and one that is nowhere else in the call.
  constexpr void add_probe(i64 bound) {
    i64 probe = room_for(bound) + 1;
    while (!is_prime(probe) || is_in_use(probe)) ++probe;
    bounds_.push_back(bound);
    probes_.push_back(probe);
  }

  static constexpr bool is_prime(i64 number) {
    for (i64 factor = 2; factor * factor <= number; ++factor) {
      if (number % factor == 0) return false;
    }
    return true;
  }

  [[nodiscard]] constexpr bool is_in_use(i64 number) const {
    for (const Argument& argument : call_) {
      if (argument.values.contains(number)) return true;
    }
    return probes_.contains(number);
  }

  Signature call_;
  Argument* arguments_;  ///< No container of the library is constexpr, and `std::vector` is slow to evaluate.
  Ints bounds_;
  Ints probes_;
};

constexpr Outcome outcome_of(const Signature& call, const Syntax& syntax, ShapeRule rule) {
  if (syntax.takes_upto || !has_bounds(call)) return plain_outcome_of(call, syntax, rule);
  return BoundedCall(call).outcome(syntax, rule);
}

}  // namespace tinygrad::detail

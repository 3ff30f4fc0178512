// Operations on values whose shapes are known only at run time. A call goes through the same syntax, rule and lowering
// as a typed one, and what would be a compile error there is thrown here:
//
//   apply(operation_of<calls::sum>, {x, {Key::axis, {0, -1}}, {Key::keepdim}})
#pragma once

#include <algorithm>
#include <cmath>
#include <string>

#include "tinygrad/calls/problems.hpp"
#include "tinygrad/calls/recipe.hpp"
#include "tinygrad/calls/values.hpp"

namespace tinygrad::detail {

/// An operation as a value, such as for a table. Only those that a program names are compiled into it.
struct Operation {
  const char* name;
  Syntax syntax;
  ShapeRule rule;
  Lowering* lower;  ///< null for one that is only checked, such as `split`
};

template <class Described>
constexpr Lowering* lowering_of() {
  if constexpr (requires { Described::lower; }) {
    return Described::lower;
  } else {
    return nullptr;
  }
}

template <class Described>
inline constexpr Operation operation_of{Described::name, Described::syntax, Described::rule, lowering_of<Described>()};

/// One argument of a call: an operand or a tag.
struct Given {
  /// A tensor, or a number from `user_number`. An empty value is an operand that is left out.
  Given(const Var& operand) : value(operand) {
    if (operand) argument = {operand.weak ? Key::number : Key::tensor, shape_with_bounds(operand), operand.dtype()};
  }

  /// `{Key::stride, {2, 2}}` is `stride<2, 2>`.
  Given(Key key, const Ints& values = {}) : argument{key, values} {}

  /// Any other tag, such as `Argument{.key = Key::pattern, .text = "ij->ji"}`. The text must outlive the call.
  Given(const Argument& tag) : argument(tag) {}

  /// `label_smoothing` or `score_scale`.
  static Given setting(Key key, double amount) {
    Given option(key);
    option.value = user_number(amount);
    return option;
  }

  Argument argument;
  Var value;
};

/// Rules multiply a tag's values. An overflow would stop a compilation, but would pass unnoticed at run time.
inline bool can_be_multiplied(const Ints& values) {
  constexpr double most = 0x1p60;
  double product = 1;
  for (const i64 value : values) product *= std::max(std::abs(static_cast<double>(bound_of(value))), 1.0);
  return product <= most;
}

/// What the type of a tag rules out, so that no rule checks it.
inline Problem malformation_of(const Given& given) {
  const Ints& values = given.argument.values;
  const auto one_within = [&](i64 least, i64 most) {
    if (values.size() != 1) return Problem::wrong_number_of_values_in_tag;
    const bool fits = values[0] >= least && values[0] <= most && can_be_multiplied(values);
    return fits ? Problem::none : Problem::tag_value_out_of_range;
  };
  switch (given.argument.key) {
    case Key::tensor:
    case Key::number:
    case Key::score_scale:
    case Key::label_smoothing: return given.value ? Problem::none : Problem::unexpected_argument;
    case Key::dtype: return given.argument.dtype < DType::index ? Problem::none : Problem::tag_value_out_of_range;
    case Key::border: return one_within(tag::mirrored, tag::wrapped);
    case Key::interpolation: return one_within(tag::stepwise, tag::cubic);
    case Key::reduction: return one_within(tag::each, tag::batch_average);
    case Key::groups:
    case Key::correction:
    case Key::top:
    case Key::diagonal:
    case Key::repeats:
    case Key::length:
    case Key::parts:
    case Key::classes:
    case Key::given: return one_within(lowest_of(DType::i64).bits, highest_of(DType::i64).bits);
    case Key::slice:
      if (values[0] < tag::whole_axis || values[0] > tag::some_positions) return Problem::tag_value_out_of_range;
      if (values.empty() || (values[0] == tag::one_position && values.size() != 2))
        return Problem::wrong_number_of_values_in_tag;
      return Problem::none;
    default: return can_be_multiplied(values) ? Problem::none : Problem::tag_value_out_of_range;
  }
}

/// A call at run time, with what its rule says of it.
class CheckedCall {
 public:
  CheckedCall(const Operation& called, Span<const Given> given) : operation_(called) {
    for (const Given& each : given) {
      arguments_.push_back(each.argument);
      values_.push_back(each.value);
      outcome_ = outcome_.needs(false, malformation_of(each));
    }
    if (outcome_.problem != Problem::none) return;
    outcome_ = outcome_of(signature(), called.syntax, called.rule);
  }

  /// The result's type and shape, or the problem. Finding it adds nothing to the graph.
  [[nodiscard]] const Outcome& outcome() const { return outcome_; }

  /// Adds the call to the graph, or throws its problem.
  [[nodiscard]] Var lower() const {
    if (outcome_.problem != Problem::none)
      fail(operation_.name, in_words(outcome_.problem), "; got ", operands_in_words());
    ensure(operation_.lower != nullptr, "an operation that is only checked is not applied");
    return lower_call({operation_.name, signature(), outcome_, operation_.lower}, thread_context().no_grad, values_);
  }

 private:
  [[nodiscard]] Signature signature() const { return {arguments_.begin(), arguments_.end()}; }

  /// Such as "float32(2, 3) and a number".
  [[nodiscard]] std::string operands_in_words() const {
    const Signature call = signature();
    std::string text = call.operands() == 0 ? "no operand" : "";
    for (int i = 0; i < call.operands(); ++i) {
      if (i > 0) text += i == call.operands() - 1 ? " and " : ", ";
      text += call.is_number(i) ? "a number" : text_of(call.dtype(i), shape_in_words(call.shape(i)));
    }
    return text;
  }

  Operation operation_;
  Vector<Argument> arguments_;
  Vector<Var> values_;
  Outcome outcome_;
};

inline Var apply(const Operation& called, Span<const Given> given) { return CheckedCall(called, given).lower(); }

}  // namespace tinygrad::detail

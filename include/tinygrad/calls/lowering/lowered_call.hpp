// What every lowering is given, and the steps around it.
#pragma once

#include "tinygrad/calls/recipe.hpp"
#include "tinygrad/calls/values.hpp"
#include "tinygrad/graph/ops/arithmetic.hpp"
#include "tinygrad/waist/api.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

class Call : public Signature {
 public:
  Call(const Signature& signature, const Outcome& outcome, Span<const Var> values)
      : Signature(signature), result(outcome) {
    const Argument* argument = begin();
    for (const Var& each : values) {
      if (each) (argument->key == Key::label_smoothing ? smoothing : x.push_back({})) = each;
      ++argument;
    }
  }

  /// Nothing if the operand was left out.
  Var operator[](int position) const { return position < x.size() ? x[position] : Var(); }

  /// The same, in the type that the result is computed in.
  [[nodiscard]] Var working(int position = 0) const {
    return position < x.size() ? ops::cast(x[position], computed_as(result.dtype)) : Var();
  }

  /// An operand that may become the result as it is.
  [[nodiscard]] Var saturated(int position) const { return ops::saturated(x[position], result.dtype); }

  const Outcome& result;
  Vector<Var> x;
  Var smoothing;
};

/// A lowering sees the extents that its operands have in memory.
inline Var lowered(const Recipe& recipe, Span<const Var> values) {
  const Outcome& outcome = recipe.outcome;
  if (!has_bounds(recipe.signature) && !has_bounds(outcome.shape))
    return recipe.lower(Call(recipe.signature, outcome, values));
  Vector<Argument> arguments;
  for (const Argument& argument : recipe.signature) arguments.push_back(at_bounds(argument));
  return recipe.lower(Call({arguments.begin(), arguments.end()}, outcome.shaped(room_for(outcome.shape)), values));
}

TINYGRAD_API Var lower_call(const Recipe& recipe, bool no_grad, Span<const Var> values) {
  const Override as_when_written(thread_context().no_grad, no_grad);
  const Override named(thread_context().operation, recipe.name);
  const Var result = ops::unshared(ops::cast(lowered(recipe, values), recipe.outcome.dtype));
  ensure(shape_with_bounds(result) == recipe.outcome.shape, "an operation gives the shape that its rule promised");
  check_for_new_nan("", recipe.name, result, values);
  return no_grad ? detach(result) : result;
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

// An operation is a struct in the namespace `calls`, with a `name`, a `syntax`, a constexpr shape `rule` and a function
// `lower` that adds it to the graph. The lowerings are defined in lowering/, which programs that link the compiled
// engine never parse.
#pragma once

#include "tinygrad/calls/outcome.hpp"
#include "tinygrad/graph/value.hpp"

namespace tinygrad::detail {

class Call;
using Lowering = Var(const Call&);

/// A call that has passed its rule. For a typed call this is a constant, so a program holds no rule's code, and only
/// the lowerings that it uses.
struct Recipe {
  const char* name;
  Signature signature;
  Outcome outcome;
  Lowering* lower;
};

/// Adds a call to the graph. `values` has one item for each argument, empty for a tag.
TINYGRAD_API Var lower_call(const Recipe& recipe, bool no_grad, Span<const Var> values);

}  // namespace tinygrad::detail

// TINYGRAD_CHECK: conditions on values, tested at once or, in a recording, by each replay.
#pragma once

#include <string>
#include <utility>

#include "tinygrad/engine/host.hpp"
#include "tinygrad/engine/tracer.hpp"
#include "tinygrad/graph/ops/functions.hpp"
#include "tinygrad/graph/ops/reduce.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

inline void require_true(const Var& passed, std::string message) {
  if (Tracer* tracer = thread_context().tracer) {
    tracer->checks.push_back({passed.value, std::move(message)});
    return;
  }
  bool holds = false;
  to_host(passed, &holds);
  if (!holds) throw Error(message);
}

TINYGRAD_API void check_all(const Var& conditions, const char* message) {
  if (current_settings().check) require_true(ops::all(conditions, row_major(conditions.rank()), false), message);
}

TINYGRAD_API void check_indices(const char* operation, const Var& indices, i64 low, i64 high) {
  if (!current_settings().check || indices.numel() == 0) return;
  const Var wide = ops::cast(indices, DType::i64);
  check_all((wide >= (indices.dtype() == DType::u64 ? 0 : low)) & (wide < high),
            text_of(operation, ": an index lies outside [", low, ", ", high, ")").c_str());
}

TINYGRAD_API void check_for_new_nan(const char* role, const char* operation, const Var& result,
                                    Span<const Var> operands) {
  if (!current_settings().check || !is_float(result.dtype()) || result.numel() == 0) return;
  const auto has_nan = [](const Var& x) { return ops::any(ops::isnan(detach(x)), row_major(x.rank()), false); };
  Var passed = ops::equal(has_nan(result), false);
  std::string shapes;
  for (const Var& operand : operands) {
    if (!operand) continue;
    const bool is_moved = operand.value->device != nullptr && operand.value->device != result.value->device;
    if (is_moved || operand.value == result.value || (operand.weak && ops::number_of(operand).is_nan())) return;
    if (operand.weak) continue;
    shapes +=
        text_of(shapes.empty() ? ", from " : " and ", operand.dtype(), shape_in_words(shape_with_bounds(operand)));
    if (is_float(operand.dtype())) passed = passed | has_nan(operand);
  }
  const char* name = *operation == '\0' ? "a custom operation" : operation;
  require_true(passed, text_of(role, name, ": made a NaN in ", result.dtype(),
                               shape_in_words(shape_with_bounds(result)), *role == '\0' ? shapes : ""));
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

// New values and conversions. Unlike an operation, each is told the type and shape of its result.
#pragma once

#include "tinygrad/graph/value.hpp"

namespace tinygrad::detail {

/// A number of the user's, as an operand.
TINYGRAD_API Var user_number(Number value);

/// A bounded axis has length 0.
TINYGRAD_API Var all_zeros(const Ints& extents, DType type);
/// With the lengths of `model`, and in row-major order the first of `elements`, which has its shape in memory.
TINYGRAD_API Var shaped_like(const Var& model, const Var& elements);
TINYGRAD_API Var all_equal_to(const Ints& extents, DType type, int value);
/// `element` is broadcast to `extents`.
TINYGRAD_API Var filled(const Ints& extents, DType type, const Var& element);
TINYGRAD_API Var identity_matrix(i64 rows, i64 columns, DType type);
TINYGRAD_API Var arange(i64 count, DType type, Number start, Number step);
TINYGRAD_API Var linspace(i64 count, DType type, double first, double last);

// Each of these draws from this thread's generator.
TINYGRAD_API Var unit_uniform(const Ints& extents, DType type);
TINYGRAD_API Var uniform(const Ints& extents, DType type, double low, double high);
TINYGRAD_API Var normal(const Ints& extents, DType type, double mean, double deviation);
TINYGRAD_API Var randint(const Ints& extents, DType type, i64 low, i64 high);
TINYGRAD_API Var randperm(i64 count, DType type);

/// `value` as elements of `type`. A number that an integer type cannot hold throws, but as in PyTorch a small negative
/// one wraps around in an unsigned type. One that is too large for a float type becomes its largest value.
TINYGRAD_API Var stored_as(const char* operation, const Var& value, DType type);
/// Without its gradient history, for the host to read. That can have doubles even where the device has none.
TINYGRAD_API Var read_as(const Var& x, DType type);
/// With a history of its own, through which gradients flow back to `x`.
TINYGRAD_API Var copy_as(const Var& x, DType type);
/// The elements at `positions` along `axis`, which a sort or a running extreme has found.
TINYGRAD_API Var values_at(const Var& x, i64 axis, const Var& positions);
TINYGRAD_API Var with_custom_gradient(const Var& result, Vector<Var> inputs, GradientRule rule);

/// Gives `cell` the value of `source`, in the cell's own type and shape. It takes the lengths that `source` has.
TINYGRAD_API void assign_broadcast(const Ref<Cell>& cell, const Var& source);

}  // namespace tinygrad::detail

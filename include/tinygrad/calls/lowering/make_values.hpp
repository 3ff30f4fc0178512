// Defines what calls/values.hpp declares.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "tinygrad/base/element.hpp"
#include "tinygrad/base/half.hpp"
#include "tinygrad/calls/values.hpp"
#include "tinygrad/graph/ops/distributions.hpp"
#include "tinygrad/graph/ops/gather.hpp"
#include "tinygrad/graph/ops/ranking.hpp"
#include "tinygrad/waist/api.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

TINYGRAD_API Var user_number(Number value) { return ops::number(value); }

TINYGRAD_API Var stored_as(const char* operation, const Var& value, DType type) {
  if (!value.weak || !is_integer(type)) return ops::cast(ops::saturated(value, type), type);
  const Number number = ops::number_of(value);
  if (is_float(number.dtype)) {
    const bool fits = !number.is_nan() && number.real() >= static_cast<double>(lowest_integer(type)) &&
                      number.real() < static_cast<double>(highest_integer(type)) + 1;
    if (!fits) fail(operation, number.real(), " does not fit in ", type);
  } else if (number.dtype == DType::u64) {
    if (!number.fits(type)) fail(operation, static_cast<u64>(number.bits), " does not fit in ", type);
  } else if (!number.fits(number.bits < 0 ? integer_of(bytes_of(type), true) : type)) {
    fail(operation, number.bits, " does not fit in ", type);
  }
  return ops::cast(value, type);
}

TINYGRAD_API Var read_as(const Var& x, DType type) {
  const Placement* const device = x.value->device != nullptr ? x.value->device : default_device();
  const bool needs_host = type == DType::f64 && !device->has_double;
  return ops::cast(needs_host ? to_device(detach(x), find_device("CPU")) : detach(x), type);
}
TINYGRAD_API Var copy_as(const Var& x, DType type) { return ops::unshared(ops::cast(ops::alias(x), type)); }
TINYGRAD_API Var values_at(const Var& x, i64 axis, const Var& positions) { return ops::gather(x, axis, positions); }

TINYGRAD_API Var with_custom_gradient(const Var& result, Vector<Var> inputs, GradientRule rule) {
  return with_gradient(ops::unshared(result), std::move(inputs), std::move(rule));
}

TINYGRAD_API void assign_broadcast(const Ref<Cell>& cell, const Var& source) {
  const Var old = read(cell);
  assign(cell, ops::unshared(ops::expand_like(stored_as("assign", source, old.dtype()), old)));
}

TINYGRAD_API Var all_zeros(const Ints& extents, DType type) {
  Var zeros = ops::zeros(room_for(extents), type);
  for (int axis = 0; has_bounds(extents) && axis < extents.size(); ++axis) {
    const i64 extent = extents[axis];
    zeros.value->lengths.push_back(is_bounded(extent) ? known_length(0, bound_of(extent)) : Length::fixed(extent));
  }
  return zeros;
}

TINYGRAD_API Var shaped_like(const Var& model, const Var& elements) {
  if (!model.is_bounded()) return elements;
  if (elements.value->op == Op::constant) return ops::with_lengths(elements, model.lengths());
  const Var places = ops::real_positions(model.shape(), model.lengths());
  return ops::rows(ops::flatten(elements), places);
}
TINYGRAD_API Var all_equal_to(const Ints& extents, DType type, int value) { return ops::full(extents, value, type); }

TINYGRAD_API Var filled(const Ints& extents, DType type, const Var& element) {
  return ops::unshared(ops::expand(stored_as("full", element, type), extents));
}

TINYGRAD_API Var identity_matrix(i64 rows, i64 columns, DType type) {
  return ops::cast(ops::equal(ops::unsqueeze(ops::iota(rows), 1), ops::iota(columns)), type);
}

TINYGRAD_API Var unit_uniform(const Ints& extents, DType type) {
  const Override<const char*> named(thread_context().operation, "rand");
  return ops::cast(ops::rand(next_random_key(), extents, type), type);
}

/// Throws unless the float type `type` holds both ends, and the one that it is computed in holds `step`.
inline void require_ends_fit(const char* operation, DType type, double first, double last, double step) {
  if (exceeds(first, type) || exceeds(last, type) || exceeds(step, computed_as(type)))
    fail(operation, "the range from ", first, " to ", last, " does not fit in ", type);
}

/// The value of type `T` just below that which `value` rounds to.
inline double next_below(double value, DType type) {
  const u64 sign = u64{1} << (8 * bytes_of(type) - 1);
  u64 bits = 0;
  set_element(&bits, type, 0, value);
  bits = bits != 0 && bits < sign ? bits - 1 : (bits | sign) + 1;
  return element_at(&bits, type, 0).real();
}

/// Rounding could carry a draw up to `high`, so it stops just below.
TINYGRAD_API Var uniform(const Ints& extents, DType type, double low, double high) {
  const Override<const char*> named(thread_context().operation, "uniform");
  if (!(low <= high)) fail("uniform", "needs low <= high, got ", low, " and ", high);
  if (Number(high - low).is_infinite()) fail("uniform", "needs a finite range, got ", low, " to ", high);
  require_ends_fit("uniform", type, low, high, high - low);
  const Var drawn = ops::rand(next_random_key(), extents, type) * ops::number(high - low) + ops::number(low);
  return ops::cast(ops::minimum(drawn, ops::number(std::max(next_below(high, type), low))), type);
}

TINYGRAD_API Var normal(const Ints& extents, DType type, double mean, double deviation) {
  const Override<const char*> named(thread_context().operation, "normal");
  if (!(deviation >= 0)) fail("normal", "needs a standard deviation of 0 or more, got ", deviation);
  return ops::cast(ops::randn(next_random_key(), extents, type) * ops::number(deviation) + ops::number(mean), type);
}

/// Throws unless `type` holds every integer from `first` to `last` exactly.
inline void require_range_fits(const char* operation, DType type, i64 first, i64 last) {
  const auto fits = [type](i64 value) {
    if (!is_float(type)) return Number(value).fits(type);
    const i64 most = i64{1} << ops::digits_in(type);
    return value >= -most && value <= most;
  };
  if (!fits(first) || !fits(last)) fail(operation, "the range from ", first, " to ", last, " does not fit in ", type);
}

TINYGRAD_API Var randint(const Ints& extents, DType type, i64 low, i64 high) {
  const Override<const char*> named(thread_context().operation, "randint");
  if (low >= high) fail("randint", "needs low < high, got ", low, " and ", high);
  require_range_fits("randint", type, low, high - 1);
  return ops::cast(ops::randint(next_random_key(), extents, low, high), type);
}

TINYGRAD_API Var randperm(i64 count, DType type) {
  const Override<const char*> named(thread_context().operation, "randperm");
  if (count > 0) require_range_fits("randperm", type, 0, count - 1);
  return ops::cast(ops::argsort(ops::random_bits(next_random_key(), {count}), 0, false), type);
}

/// Floats are worked out in double precision only for `double`, as not every device has it.
TINYGRAD_API Var arange(i64 count, DType type, Number start, Number step) {
  if (!is_float(type) && bytes_of(type) < 8 && count > 0) {
    const u64 distance = static_cast<u64>(step.bits) * static_cast<u64>(count - 1);
    require_range_fits("arange", type, start.bits, static_cast<i64>(static_cast<u64>(start.bits) + distance));
  }
  const DType working = is_float(type) ? computed_as(type) : DType::i64;
  return ops::cast(ops::cast(ops::iota(count), working) * ops::number(step) + ops::number(start), type);
}

/// Worked out on the host: a float32 has too few digits, and not every device has float64.
inline Var whole_linspace(i64 count, DType type, double first, double last, double step) {
  for (const double end : {first, last}) stored_as("linspace", ops::number(end), type);  // Throws if it does not fit.
  Vector<i64> values;
  for (i64 i = 0; i < count; ++i) {
    const bool is_in_front = i < std::max<i64>(count / 2, 1);
    const double value =
        is_in_front ? first + step * static_cast<double>(i) : last - step * static_cast<double>(count - 1 - i);
    values.push_back(Number(value).as(type).bits);
  }
  return ops::cast(from_host(DType::i64, {count}, values.data()), type);
}

TINYGRAD_API Var linspace(i64 count, DType type, double first, double last) {
  const double gap = count > 1 ? (last - first) / static_cast<double>(count - 1) : 0;
  if (!is_float(type) && count > 0) return whole_linspace(count, type, first, last, gap);
  if (count > 0) require_ends_fit("linspace", type, first, last, gap);
  const Var position = ops::cast(ops::iota(count), computed_as(float_for(type)));
  const Var step = ops::number(gap);
  const Var from_last = ops::number(last) - (count - 1 - position) * step;  // So that both ends are exact.
  return ops::cast(ops::where(position < std::max<i64>(count / 2, 1), position * step + ops::number(first), from_last),
                   type);
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD

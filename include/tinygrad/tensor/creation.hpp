// New tensors. They hold `float` unless noted; `dtype<T>` as the last argument picks another type.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <vector>

#include "tinygrad/tensor/tensor.hpp"

namespace tinygrad {
namespace detail {

/// Throws unless the float type `type` holds both ends, and the one that it is computed in holds `step`.
inline void require_ends_fit(const char* operation, DType type, double first, double last, double step) {
  if (exceeds(first, type) || exceeds(last, type) || exceeds(step, computed_as(type)))
    fail(operation, "the range from ", first, " to ", last, " does not fit in ", type);
}

/// The value of type `T` just below that which `value` rounds to.
template <class T, class Bits>
double next_below(double value) {
  constexpr Bits sign = Bits{1} << (8 * sizeof(Bits) - 1);
  const auto bits =
      std::bit_cast<Bits>(static_cast<T>(static_cast<std::conditional_t<NarrowFloat<T>, float, T>>(value)));
  const bool is_positive = bits != 0 && bits < sign;
  return std::bit_cast<T>(static_cast<Bits>(is_positive ? bits - 1 : (bits | sign) + 1));
}

inline double next_below(double value, DType type) {
  switch (type) {
    case DType::f16: return next_below<half, std::uint16_t>(value);
    case DType::bf16: return next_below<bfloat16, std::uint16_t>(value);
    case DType::f32: return next_below<float, std::uint32_t>(value);
    default: return next_below<double, std::uint64_t>(value);
  }
}

/// Rounding could carry a draw up to `high`, so it stops just below.
inline Var uniform(const Ints& extents, DType type, double low, double high) {
  if (!(low <= high)) fail("uniform", "needs low <= high, got ", low, " and ", high);
  if (Number(high - low).is_infinite()) fail("uniform", "needs a finite range, got ", low, " to ", high);
  require_ends_fit("uniform", type, low, high, high - low);
  const Var drawn = ops::rand(next_random_key(), extents, type) * ops::number(high - low) + ops::number(low);
  return ops::cast(ops::minimum(drawn, ops::number(std::max(next_below(high, type), low))), type);
}

inline Var normal(const Ints& extents, DType type, double mean, double deviation) {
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

inline Var randint(const Ints& extents, DType type, i64 low, i64 high) {
  if (low >= high) fail("randint", "needs low < high, got ", low, " and ", high);
  require_range_fits("randint", type, low, high - 1);
  return ops::cast(ops::randint(next_random_key(), extents, low, high), type);
}

inline Var randperm(i64 count, DType type) {
  if (count > 0) require_range_fits("randperm", type, 0, count - 1);
  return ops::cast(ops::argsort(ops::random_bits(next_random_key(), {count}), 0, false), type);
}

/// Floats are worked out in double precision only for `double`, as not every device has it.
inline Var arange(i64 count, DType type, Number start, Number step) {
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
  std::vector<i64> values;
  for (i64 i = 0; i < count; ++i) {
    const bool is_in_front = i < std::max<i64>(count / 2, 1);
    const double value =
        is_in_front ? first + step * static_cast<double>(i) : last - step * static_cast<double>(count - 1 - i);
    values.push_back(Number(value).as(type).bits);
  }
  return ops::cast(from_host(DType::i64, {count}, values.data()), type);
}

inline Var linspace(i64 count, DType type, double first, double last) {
  const double gap = count > 1 ? (last - first) / static_cast<double>(count - 1) : 0;
  if (!is_float(type) && count > 0) return whole_linspace(count, type, first, last, gap);
  if (count > 0) require_ends_fit("linspace", type, first, last, gap);
  const Var position = ops::cast(ops::iota(count), computed_as(float_for(type)));
  const Var step = ops::number(gap);
  const Var from_last = ops::number(last) - (count - 1 - position) * step;  // So that both ends are exact.
  return ops::cast(ops::where(position < std::max<i64>(count / 2, 1), position * step + ops::number(first), from_last),
                   type);
}

/// The inputs, and the outputs, that each element of a weight of shape (out, in, ...) is connected with.
constexpr double fan_in(const Ints& extents) {
  return static_cast<double>(std::max<i64>(extents.slice(1).product(), 1));
}
constexpr double fan_out(const Ints& extents) { return static_cast<double>(extents.erasing(1).product()); }

template <class Result>
Result created(const Var& x) {
  return tensor_of<Result>(placed(x));
}

/// The new tensor `made`, on the device of the expression `model`.
template <class E, class Model, class Result>
Result created_like(const typed::Operations<E, Model>& model, const Result& made) {
  return tensor_of<Result>(to_device(var_of(made), var_of(static_cast<const E&>(model)).value->device));
}

template <class T>
concept FloatElement = Element<T> && is_float(dtype_of<T>());

}  // namespace detail

template <std::int64_t... Dims, detail::TensorOrNumber Value, class T = float>
Tensor<T, Dims...> full(const Value& value, detail::tag::dtype<T> /*type*/ = {}) {
  detail::check<detail::op::assign, Tensor<double, Dims...>, Value>();
  const detail::Var element = detail::stored_as("full", detail::var_of(value), detail::dtype_of<T>());
  return detail::created<Tensor<T, Dims...>>(detail::ops::unshared(detail::ops::expand(element, {Dims...})));
}

template <std::int64_t... Dims, class T = float>
Tensor<T, Dims...> zeros(detail::tag::dtype<T> /*type*/ = {}) {
  return detail::created<Tensor<T, Dims...>>(detail::ops::zeros({Dims...}, detail::dtype_of<T>()));
}

/// Zeros too: a lazy constant costs no more than memory left as it was.
template <std::int64_t... Dims, class T = float>
Tensor<T, Dims...> empty(detail::tag::dtype<T> type = {}) {
  return zeros<Dims...>(type);
}

template <std::int64_t... Dims, class T = float>
Tensor<T, Dims...> ones(detail::tag::dtype<T> /*type*/ = {}) {
  return detail::created<Tensor<T, Dims...>>(detail::ops::full({Dims...}, 1, detail::dtype_of<T>()));
}

template <std::int64_t Rows, std::int64_t Columns = Rows, class T = float>
Tensor<T, Rows, Columns> eye(detail::tag::dtype<T> /*type*/ = {}) {
  namespace ops = detail::ops;
  const detail::Var on_diagonal = ops::equal(ops::unsqueeze(ops::iota(Rows), 1), ops::iota(Columns));
  return detail::created<Tensor<T, Rows, Columns>>(ops::cast(on_diagonal, detail::dtype_of<T>()));
}

/// `start`, `start + step` and so on, as `int`.
template <std::int64_t Count, detail::Scalar Start = int, detail::Scalar Step = int, class T = int>
Tensor<T, Count> arange(Start start = 0, Step step = 1, detail::tag::dtype<T> /*type*/ = {}) {
  static_assert(detail::FloatElement<T> || (std::integral<Start> && std::integral<Step>),
                "arange: fractions need dtype<float>");
  return detail::created<Tensor<T, Count>>(
      detail::arange(Count, detail::dtype_of<T>(), detail::number_from(start), detail::number_from(step)));
}

template <std::int64_t Count, detail::Scalar Start, class T>
Tensor<T, Count> arange(Start start, detail::tag::dtype<T> type) {
  return arange<Count>(start, 1, type);
}

template <std::int64_t Count, class T>
Tensor<T, Count> arange(detail::tag::dtype<T> type) {
  return arange<Count>(0, 1, type);
}

/// Both ends are included.
template <std::int64_t Count, class T = float>
Tensor<T, Count> linspace(double first, double last, detail::tag::dtype<T> /*type*/ = {}) {
  return detail::created<Tensor<T, Count>>(detail::linspace(Count, detail::dtype_of<T>(), first, last));
}

// A random value is drawn once, where it is written, from this thread's generator.

/// Uniform in [0, 1).
template <std::int64_t... Dims, detail::FloatElement T = float>
Tensor<T, Dims...> rand(detail::tag::dtype<T> /*type*/ = {}) {
  constexpr detail::DType type = detail::dtype_of<T>();
  return detail::created<Tensor<T, Dims...>>(
      detail::ops::cast(detail::ops::rand(detail::next_random_key(), {Dims...}, type), type));
}

/// In [low, high), also after rounding to `T`.
template <std::int64_t... Dims, detail::FloatElement T = float>
Tensor<T, Dims...> uniform(double low = 0, double high = 1, detail::tag::dtype<T> /*type*/ = {}) {
  return detail::created<Tensor<T, Dims...>>(detail::uniform({Dims...}, detail::dtype_of<T>(), low, high));
}

template <std::int64_t... Dims, detail::FloatElement T = float>
Tensor<T, Dims...> normal(double mean = 0, double deviation = 1, detail::tag::dtype<T> /*type*/ = {}) {
  return detail::created<Tensor<T, Dims...>>(detail::normal({Dims...}, detail::dtype_of<T>(), mean, deviation));
}

template <std::int64_t... Dims, detail::FloatElement T = float>
Tensor<T, Dims...> randn(detail::tag::dtype<T> type = {}) {
  return normal<Dims...>(0, 1, type);
}

/// In [low, high), as `int`.
template <std::int64_t... Dims, class T = int>
Tensor<T, Dims...> randint(std::int64_t low, std::int64_t high, detail::tag::dtype<T> /*type*/ = {}) {
  return detail::created<Tensor<T, Dims...>>(detail::randint({Dims...}, detail::dtype_of<T>(), low, high));
}

/// 0 to `Count - 1` in random order, as `int`.
template <std::int64_t Count, class T = int>
Tensor<T, Count> randperm(detail::tag::dtype<T> /*type*/ = {}) {
  return detail::created<Tensor<T, Count>>(detail::randperm(Count, detail::dtype_of<T>()));
}

// Initialisers for a weight of shape (out, in, ...). Kaiming's have gain sqrt(2).

template <std::int64_t... Dims, detail::FloatElement T = float>
Tensor<T, Dims...> glorot_uniform(detail::tag::dtype<T> type = {}) {
  const double bound = std::sqrt(6 / (detail::fan_in({Dims...}) + detail::fan_out({Dims...})));
  return uniform<Dims...>(-bound, bound, type);
}

template <std::int64_t... Dims, detail::FloatElement T = float>
Tensor<T, Dims...> kaiming_uniform(detail::tag::dtype<T> type = {}) {
  const double bound = std::sqrt(6 / detail::fan_in({Dims...}));
  return uniform<Dims...>(-bound, bound, type);
}

template <std::int64_t... Dims, detail::FloatElement T = float>
Tensor<T, Dims...> kaiming_normal(detail::tag::dtype<T> type = {}) {
  return normal<Dims...>(0, std::sqrt(2 / detail::fan_in({Dims...})), type);
}

// With the shape and the device of another tensor, and by default its type.

template <class E, class Own, std::int64_t... Dims, class T = Own>
auto zeros_like(const detail::typed::Operations<E, Tensor<Own, Dims...>>& x, detail::tag::dtype<T> type = {}) {
  return detail::created_like(x, zeros<Dims...>(type));
}

template <class E, class Own, std::int64_t... Dims, class T = Own>
auto empty_like(const detail::typed::Operations<E, Tensor<Own, Dims...>>& x, detail::tag::dtype<T> type = {}) {
  return detail::created_like(x, empty<Dims...>(type));
}

template <class E, class Own, std::int64_t... Dims, class T = Own>
auto ones_like(const detail::typed::Operations<E, Tensor<Own, Dims...>>& x, detail::tag::dtype<T> type = {}) {
  return detail::created_like(x, ones<Dims...>(type));
}

template <class E, class Own, std::int64_t... Dims, class T = Own>
auto full_like(const detail::typed::Operations<E, Tensor<Own, Dims...>>& x, const detail::TensorOrNumber auto& value,
               detail::tag::dtype<T> type = {}) {
  return detail::created_like(x, full<Dims...>(value, type));
}

template <class E, class Own, std::int64_t... Dims, class T = Own>
auto rand_like(const detail::typed::Operations<E, Tensor<Own, Dims...>>& x, detail::tag::dtype<T> type = {}) {
  return detail::created_like(x, rand<Dims...>(type));
}

template <class E, class Own, std::int64_t... Dims, class T = Own>
auto randn_like(const detail::typed::Operations<E, Tensor<Own, Dims...>>& x, detail::tag::dtype<T> type = {}) {
  return detail::created_like(x, randn<Dims...>(type));
}

}  // namespace tinygrad

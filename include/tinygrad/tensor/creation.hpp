// New tensors. They hold `float` unless noted; `dtype<T>` as the last argument picks another type.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>

#include "tinygrad/tensor/tensor.hpp"

namespace tinygrad {
namespace detail {

/// The inputs, and the outputs, that each element of a weight of shape (out, in, ...) is connected with.
constexpr double fan_in(const Ints& extents) {
  return static_cast<double>(std::max<i64>(extents.slice(1).product(), 1));
}
constexpr double fan_out(const Ints& extents) { return static_cast<double>(extents.erasing(1).product()); }

/// Its argument is no shape, so that a layer with several such tensors gives one error.
template <bool HasBounds>
struct NewTensor {
  static_assert(!HasBounds,
                "a new tensor needs fixed extents; for a bounded one, use first or a function such as zeros_like");
};

template <class Result>
Result created(const Var& x) {
  [[maybe_unused]] const NewTensor<has_bounds(typed::Describe<Result>::argument.values)> checked{};
  return tensor_of<Result>(placed(x));
}

/// The new tensor `made`, with the lengths and on the device of the expression `model`.
template <class E, class Own, i64... Dims, class Made>
auto created_like(const typed::Operations<E, Tensor<Own, Dims...>>& model, const Made& made) {
  const Var given = var_of(static_cast<const E&>(model));
  return tensor_of<Tensor<typename Made::value_type, Dims...>>(
      shaped_like(given, to_device(var_of(made), given.value->device)));
}

template <class T>
concept FloatElement = Element<T> && is_float(dtype_of<T>());

}  // namespace detail

template <std::int64_t... Dims, detail::TensorOrNumber Value, class T = float>
Tensor<T, Dims...> full(const Value& value, detail::tag::dtype<T> /*type*/ = {}) {
  detail::check<detail::calls::assign, Tensor<double, Dims...>, Value>();
  return detail::created<Tensor<T, Dims...>>(
      detail::filled(detail::extents_of<Dims...>, detail::dtype_of<T>(), detail::var_of(value)));
}

template <std::int64_t... Dims, class T = float>
Tensor<T, Dims...> zeros(detail::tag::dtype<T> /*type*/ = {}) {
  return detail::created<Tensor<T, Dims...>>(detail::all_zeros(detail::extents_of<Dims...>, detail::dtype_of<T>()));
}

/// Zeros too: a lazy constant costs no more than memory left as it was.
template <std::int64_t... Dims, class T = float>
Tensor<T, Dims...> empty(detail::tag::dtype<T> type = {}) {
  return zeros<Dims...>(type);
}

template <std::int64_t... Dims, class T = float>
Tensor<T, Dims...> ones(detail::tag::dtype<T> /*type*/ = {}) {
  return detail::created<Tensor<T, Dims...>>(
      detail::all_equal_to(detail::extents_of<Dims...>, detail::dtype_of<T>(), 1));
}

template <std::int64_t Rows, std::int64_t Columns = Rows, class T = float>
Tensor<T, Rows, Columns> eye(detail::tag::dtype<T> /*type*/ = {}) {
  return detail::created<Tensor<T, Rows, Columns>>(detail::identity_matrix(Rows, Columns, detail::dtype_of<T>()));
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
  return detail::created<Tensor<T, Dims...>>(detail::unit_uniform(detail::extents_of<Dims...>, detail::dtype_of<T>()));
}

/// In [low, high), also after rounding to `T`.
template <std::int64_t... Dims, detail::FloatElement T = float>
Tensor<T, Dims...> uniform(double low = 0, double high = 1, detail::tag::dtype<T> /*type*/ = {}) {
  return detail::created<Tensor<T, Dims...>>(
      detail::uniform(detail::extents_of<Dims...>, detail::dtype_of<T>(), low, high));
}

template <std::int64_t... Dims, detail::FloatElement T = float>
Tensor<T, Dims...> normal(double mean = 0, double deviation = 1, detail::tag::dtype<T> /*type*/ = {}) {
  return detail::created<Tensor<T, Dims...>>(
      detail::normal(detail::extents_of<Dims...>, detail::dtype_of<T>(), mean, deviation));
}

template <std::int64_t... Dims, detail::FloatElement T = float>
Tensor<T, Dims...> randn(detail::tag::dtype<T> type = {}) {
  return normal<Dims...>(0, 1, type);
}

/// In [low, high), as `int`.
template <std::int64_t... Dims, class T = int>
Tensor<T, Dims...> randint(std::int64_t low, std::int64_t high, detail::tag::dtype<T> /*type*/ = {}) {
  return detail::created<Tensor<T, Dims...>>(
      detail::randint(detail::extents_of<Dims...>, detail::dtype_of<T>(), low, high));
}

/// 0 to `Count - 1` in random order, as `int`.
template <std::int64_t Count, class T = int>
Tensor<T, Count> randperm(detail::tag::dtype<T> /*type*/ = {}) {
  return detail::created<Tensor<T, Count>>(detail::randperm(Count, detail::dtype_of<T>()));
}

// Initialisers for a weight of shape (out, in, ...). Kaiming's have gain sqrt(2).

template <std::int64_t... Dims, detail::FloatElement T = float>
Tensor<T, Dims...> glorot_uniform(detail::tag::dtype<T> type = {}) {
  const double bound =
      std::sqrt(6 / (detail::fan_in(detail::extents_of<Dims...>) + detail::fan_out(detail::extents_of<Dims...>)));
  return uniform<Dims...>(-bound, bound, type);
}

template <std::int64_t... Dims, detail::FloatElement T = float>
Tensor<T, Dims...> kaiming_uniform(detail::tag::dtype<T> type = {}) {
  const double bound = std::sqrt(6 / detail::fan_in(detail::extents_of<Dims...>));
  return uniform<Dims...>(-bound, bound, type);
}

template <std::int64_t... Dims, detail::FloatElement T = float>
Tensor<T, Dims...> kaiming_normal(detail::tag::dtype<T> type = {}) {
  return normal<Dims...>(0, std::sqrt(2 / detail::fan_in(detail::extents_of<Dims...>)), type);
}

// With the shape and the device of another tensor, and by default its type.

template <class E, class Own, std::int64_t... Dims, class T = Own>
auto zeros_like(const detail::typed::Operations<E, Tensor<Own, Dims...>>& x, detail::tag::dtype<T> type = {}) {
  return detail::created_like(x, zeros<detail::room_for(Dims)...>(type));
}

template <class E, class Own, std::int64_t... Dims, class T = Own>
auto empty_like(const detail::typed::Operations<E, Tensor<Own, Dims...>>& x, detail::tag::dtype<T> type = {}) {
  return detail::created_like(x, empty<detail::room_for(Dims)...>(type));
}

template <class E, class Own, std::int64_t... Dims, class T = Own>
auto ones_like(const detail::typed::Operations<E, Tensor<Own, Dims...>>& x, detail::tag::dtype<T> type = {}) {
  return detail::created_like(x, ones<detail::room_for(Dims)...>(type));
}

template <class E, class Own, std::int64_t... Dims, class T = Own>
auto full_like(const detail::typed::Operations<E, Tensor<Own, Dims...>>& x, const detail::TensorOrNumber auto& value,
               detail::tag::dtype<T> type = {}) {
  return detail::created_like(x, full<detail::room_for(Dims)...>(value, type));
}

template <class E, class Own, std::int64_t... Dims, class T = Own>
auto rand_like(const detail::typed::Operations<E, Tensor<Own, Dims...>>& x, detail::tag::dtype<T> type = {}) {
  return detail::created_like(x, rand<detail::room_for(Dims)...>(type));
}

template <class E, class Own, std::int64_t... Dims, class T = Own>
auto randn_like(const detail::typed::Operations<E, Tensor<Own, Dims...>>& x, detail::tag::dtype<T> type = {}) {
  return detail::created_like(x, randn<detail::room_for(Dims)...>(type));
}

}  // namespace tinygrad

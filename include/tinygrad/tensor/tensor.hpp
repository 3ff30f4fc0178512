// The tensor: a handle to a lazy value, whose element type and shape are part of its type.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>

#include "tinygrad/tensor/operations.hpp"
#include "tinygrad/tensor/operators.hpp"

namespace tinygrad {
namespace detail {

template <class Range>
using ValueIn = std::remove_cvref_t<std::iter_value_t<decltype(std::begin(std::declval<Range&>()))>>;

template <class Range>
concept NumberRange = Scalar<ValueIn<Range>>;

template <class T, std::size_t Depth>
struct NestedList {
  using type = std::initializer_list<typename NestedList<T, Depth - 1>::type>;
};

template <class T>
struct NestedList<T, 0> {
  using type = T;
};

/// A constant, where `Ints{Dims...}` would be code in each function that names it.
template <i64... Dims>
inline constexpr Ints extents_of{Dims...};

TINYGRAD_API void require_list_length(const Ints& extents, int axis, std::size_t length);
TINYGRAD_API void require_count(const char* operation, const Ints& extents, std::size_t count);

/// Any integer, so that a list of lengths may mix `int` and `std::size_t`.
struct GivenLength {
  template <std::integral Integer>
  GivenLength(Integer given) : value(static_cast<i64>(given)) {}
  i64 value;
};

/// `extents` with the next of `lengths` for each bounded one, which it must not exceed.
TINYGRAD_API Ints with_given_lengths(const Ints& extents, const Ints& lengths);
/// For `Tensor::from`.
TINYGRAD_API Var copied(DType type, const Ints& extents, const Ints& lengths, const void* elements, std::size_t count);

/// Appends the elements of a nested literal to `next`.
template <class T, class List>
void copy_literal(const List& list, const Ints& extents, int depth, T*& next) {
  if constexpr (std::is_same_v<List, T>) {
    *next++ = list;
  } else {
    require_list_length(extents, depth, list.size());
    for (const auto& part : list) copy_literal(part, extents, depth + 1, next);
  }
}

}  // namespace detail

/// Copies of a handle share one value: `assign` changes it for all of them, while `=` rebinds one handle.
template <class T, std::int64_t... Dims>
class Tensor : public detail::typed::Operations<Tensor<T, Dims...>, Tensor<T, Dims...>>,
               public detail::typed::CellHolder {
  static constexpr detail::DType element = detail::dtype_of<T>();
  static constexpr detail::Ints extents{Dims...};
  static constexpr auto count = static_cast<std::size_t>(Tensor::numel);
  static constexpr std::size_t bounded_axes = (std::size_t{0} + ... + (detail::is_bounded(Dims) ? 1 : 0));

 public:
  /// Zeros. A bounded axis has length 0.
  Tensor() : CellHolder(detail::all_zeros(extents, element)) {}

  template <detail::Scalar Number>
  requires(sizeof...(Dims) == 0 && detail::converts_to(detail::dtype_of<Number>(), element)) Tensor(Number value)
      : CellHolder(detail::stored_as("Tensor", detail::var_of(value), element)) {}

  /// A nested literal. A wrong length throws.
  Tensor(typename detail::NestedList<T, (sizeof...(Dims) > 0 ? sizeof...(Dims) : 1)>::type values) requires(
      sizeof...(Dims) > 0)
      : CellHolder(from_literal(values)) {}

  /// Records an expression in the graph. Nothing runs yet.
  template <class Tree>
  Tensor(const detail::typed::Expression<Tensor, Tree>& expression) : CellHolder(expression) {}

  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) noexcept = default;
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & noexcept = default;

  // Failing in the class itself would make Clang add an error for each use of it.
  ~Tensor() {
    static_assert(detail::Element<T>,
                  "a tensor holds float, double, half, bfloat16, bool, std::intN_t or std::uintN_t");
    static_assert(((Dims >= 0) && ...),
                  "extents are not negative; for one that is known only at run time, write upto<N>");
    static_assert(sizeof...(Dims) <= detail::Ints::capacity, "a tensor has at most 12 axes");
  }

  template <Expr Other>
  requires(!std::is_same_v<TensorOf<Other>, Tensor>) Tensor& operator=(const Other& /*other*/) & {
    constexpr bool same_type = std::is_same_v<typename Other::value_type, T>;
    constexpr auto problem = same_type ? detail::Problem::shapes_differ : detail::Problem::types_differ;
    detail::report<detail::typed::assignment, problem, Tensor, TensorOf<Other>>();
    return *this;
  }

  /// Copies row-major host data. A wrong length throws.
  template <detail::NumberRange Range = std::initializer_list<T>>
  static Tensor from(Range&& values) {
    static_assert(bounded_axes == 0, "from: give a length for each bounded axis, as in from(values, {batch, length})");
    return from_range(values, {});
  }

  /// The same with a length for each bounded axis. `values` has no padding.
  template <detail::NumberRange Range = std::initializer_list<T>, std::size_t Count>
  static Tensor from(Range&& values, const detail::GivenLength (&lengths)[Count]) {
    static_assert(Count == bounded_axes, "from: give one length for each bounded axis");
    detail::Ints given;
    for (const detail::GivenLength& length : lengths) given.push_back(length.value);
    return from_range(values, given);
  }

  /// Wraps row-major host memory without a copy. The library never writes it, and it must stay unchanged until what
  /// depends on it is realized. `owner`, such as a smart pointer, lives for as long as the memory is needed.
  template <class Owner = std::nullptr_t>
  static Tensor from_blob(const T* memory, Owner owner = nullptr) {
    static_assert(bounded_axes == 0, "from_blob: needs fixed extents; use from, or first");
    auto kept = std::make_shared<Owner>(std::move(owner));
    return detail::tensor_of<Tensor>(detail::wrap_host(element, extents, memory, std::move(kept), false));
  }

  /// The same for a span, whose length is checked.
  template <class Element, std::size_t Extent, class Owner = std::nullptr_t>
  static Tensor from_blob(std::span<Element, Extent> memory, Owner owner = nullptr) {
    detail::require_count("Tensor::from_blob", extents, memory.size());
    return from_blob(memory.data(), std::move(owner));
  }

  /// Gives every copy of this handle a new value, broadcast to this shape. Earlier expressions keep the earlier value.
  template <detail::TensorOrNumber Source>
  Tensor assign(const Source& source) const {
    detail::check<detail::calls::assign, Tensor, Source>();
    detail::assign_broadcast(detail::cell_of(*this), detail::var_of(source));
    return *this;
  }

  Tensor& operator+=(const detail::TensorOrNumber auto& other) { return update<detail::calls::add>(other); }
  Tensor& operator-=(const detail::TensorOrNumber auto& other) { return update<detail::calls::sub>(other); }
  Tensor& operator*=(const detail::TensorOrNumber auto& other) { return update<detail::calls::mul>(other); }
  Tensor& operator/=(const detail::TensorOrNumber auto& other) { return update<detail::calls::div>(other); }

  /// Zeros if nothing has reached it. Assigning to it changes the gradient.
  [[nodiscard]] Tensor grad() const { return Tensor(detail::gradient_cell(detail::cell_of(*this))); }
  void zero_grad() const { detail::zero_gradient(detail::cell_of(*this)); }

 private:
  friend detail::typed::Access;

  explicit Tensor(detail::Ref<detail::Cell> cell) : CellHolder(std::move(cell)) {}

  template <class List>
  static detail::Var from_literal(const List& values) {
    static_assert(bounded_axes == 0, "Tensor: a literal needs fixed extents; use from, or first");
    const auto elements = std::make_unique<T[]>(count);
    T* next = elements.get();
    detail::copy_literal(values, extents, 0, next);
    return detail::from_host(element, extents, elements.get());
  }

  template <class Operation, class Other>
  Tensor& update(const Other& other) {
    [[maybe_unused]] const auto value = detail::build<Operation>(*this, other);
    using Checked = detail::typed::Checked<Operation, Tensor, detail::Shown<Other>>;
    if constexpr (Checked::outcome.problem == detail::Problem::none) assign(value);
    return *this;
  }

  template <class Range>
  static Tensor from_range(Range& values, const detail::Ints& lengths) {
    using Given = detail::ValueIn<Range>;
    static_assert(detail::converts_to(detail::dtype_of<Given>(), element),
                  "from: these values would not keep their kind");
    if constexpr (std::is_same_v<Given, T> && requires { std::data(values) + std::size(values); }) {
      return detail::tensor_of<Tensor>(detail::copied(element, extents, lengths, std::data(values), std::size(values)));
    } else {
      const auto wanted = static_cast<std::size_t>(detail::with_given_lengths(extents, lengths).product());
      const auto elements = std::make_unique<T[]>(wanted);
      std::size_t size = 0;
      for (const Given value : values) {
        if (size < wanted) elements[size] = converted(value);
        ++size;
      }
      return detail::tensor_of<Tensor>(detail::copied(element, extents, lengths, elements.get(), size));
    }
  }

  template <class Given>
  static T converted(Given value) {
    if constexpr (detail::is_integer(element) && std::is_integral_v<Given>) {
      if (!detail::Number(value).fits(element)) detail::fail("Tensor::from", value, " does not fit in ", element);
    }
    return static_cast<T>(static_cast<std::conditional_t<detail::NarrowFloat<T>, float, T>>(value));
  }
};

template <class T, std::int64_t... Dims, class Tree>
Tensor(const detail::typed::Expression<Tensor<T, Dims...>, Tree>&) -> Tensor<T, Dims...>;

}  // namespace tinygrad

// A handle whose element type and shape are known only at run time, for lists of parameters and for files.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <iterator>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "tinygrad/tensor/tensor.hpp"

namespace tinygrad {
namespace detail {
struct FileTensor;
struct ParameterName;

/// The cell of an `AnyTensor`. One from a large file gets its elements when it is first asked for.
class LazyCell {
 public:
  explicit LazyCell(Ref<Cell> cell, std::shared_ptr<io::DeferredRead> deferred = {})
      : cell_(std::move(cell)), deferred_(std::move(deferred)) {}

  operator const Ref<Cell>&() const {
    if (deferred_) deferred_->finish();
    return cell_;
  }

  /// Only for what does not depend on the elements.
  [[nodiscard]] const Ref<Cell>& peek() const { return cell_; }
  [[nodiscard]] io::DeferredRead* deferred() const { return deferred_.get(); }

  u64 first_serial = 0;  ///< of the value that the file gave it

 private:
  Ref<Cell> cell_;
  std::shared_ptr<io::DeferredRead> deferred_;
};

}  // namespace detail

class AnyTensor {
 public:
  /// A float scalar holding zero.
  TINYGRAD_API AnyTensor();

  /// Shares the value of a tensor, or records an expression.
  template <Expr E>
  AnyTensor(const E& x) : cell_(detail::cell_of(TensorOf<E>(x))) {}

  // Out of line, as each list of tensors would compile them again.
  TINYGRAD_API AnyTensor(const AnyTensor& other);
  TINYGRAD_API AnyTensor(AnyTensor&& other) noexcept;
  TINYGRAD_API AnyTensor& operator=(const AnyTensor& other);
  TINYGRAD_API AnyTensor& operator=(AnyTensor&& other) noexcept;
  TINYGRAD_API ~AnyTensor();

  /// A typed handle to the same tensor. Another type or shape throws.
  template <class T, std::int64_t... Dims>
  [[nodiscard]] Tensor<T, Dims...> as() const {
    require("as", detail::dtype_of<T>(), detail::extents_of<Dims...>);
    return detail::typed::Access::handle<Tensor<T, Dims...>>(cell_);
  }

  [[nodiscard]] TINYGRAD_API std::vector<std::int64_t> shape() const;
  [[nodiscard]] std::int64_t numel() const { return detail::real_shape(form()).product(); }
  /// Such as "float32" or "int64".
  [[nodiscard]] std::string_view dtype_name() const { return detail::info(form().dtype()).name; }

  /// A new tensor with the element type of `dtype<T>`.
  template <class T>
  [[nodiscard]] AnyTensor cast(detail::tag::dtype<T> /*type*/) const {
    return detail::tensor_of<AnyTensor>(detail::copy_as(lower(), detail::dtype_of<T>()));
  }

  /// The elements in row-major order, converted to `T` as by `cast`.
  template <class T>
  [[nodiscard]] std::vector<T> to_vector() const {
    return detail::elements_of<T>(converted<T>());
  }

  /// The same in host memory, without a copy where they already lie so. They stay as they are for as long as the
  /// pointer lives.
  template <class T>
  [[nodiscard]] std::shared_ptr<const T[]> data() const {
    return std::static_pointer_cast<const T[]>(detail::host_view(converted<T>()));
  }

  /// The only element, whatever the rank. More or fewer throw.
  template <class T>
  [[nodiscard]] T item() const {
    if (numel() != 1)
      detail::fail("item", "needs one element, but ", description(), " has shape ", detail::real_shape(form()));
    return data<T>()[0];
  }

  [[nodiscard]] Device device() const { return detail::device_of(form()); }
  TINYGRAD_API AnyTensor to(const Device& device) const;

  /// `source` must have this type and shape.
  TINYGRAD_API AnyTensor assign(const AnyTensor& source) const;

  TINYGRAD_API AnyTensor realize() const;

  AnyTensor requires_grad(bool wanted = true) const {
    detail::set_requires_grad(cell_, wanted);
    return *this;
  }
  [[nodiscard]] bool tracks_grad() const { return static_cast<bool>(form().history); }
  [[nodiscard]] AnyTensor grad() const { return AnyTensor(detail::gradient_cell(cell_)); }
  void zero_grad() const { detail::zero_gradient(cell_); }

  template <class Traits>
  friend std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out, const AnyTensor& x) {
    return out << detail::to_text(x.lower());
  }

 private:
  friend detail::typed::Access;
  friend detail::FileTensor;
  friend detail::ParameterName;

  explicit AnyTensor(detail::Ref<detail::Cell> cell) : cell_(std::move(cell)) {}

  [[nodiscard]] detail::Var lower() const { return detail::read(cell_); }
  /// For its type, shape and device. Its elements may not be there yet.
  [[nodiscard]] detail::Var form() const { return detail::read(cell_.peek()); }

  template <class T>
  [[nodiscard]] detail::Var converted() const {
    static_assert(detail::Element<T>,
                  "a tensor holds float, double, half, bfloat16, bool, std::intN_t or std::uintN_t");
    return detail::read_as(lower(), detail::dtype_of<T>());
  }

  [[nodiscard]] TINYGRAD_API std::string description() const;

  TINYGRAD_API void require(const char* operation, detail::DType type, const detail::Ints& extents) const;

  detail::LazyCell cell_;
  detail::Ref<std::string> name_;
};

namespace detail {

/// A handle from `get_parameters` remembers its name in the module, for errors to give.
struct ParameterName {
  static std::string of(const AnyTensor& x) { return x.name_ ? *x.name_ : std::string(); }

  TINYGRAD_API static AnyTensor given(const std::string& name, const Ref<Cell>& cell);
};

/// A handle from a file, whose elements may not have been read yet.
struct FileTensor {
  static AnyTensor of(const Ref<Cell>& cell, const std::shared_ptr<io::DeferredRead>& deferred) {
    AnyTensor x(cell);
    x.cell_ = LazyCell(cell, deferred);
    x.cell_.first_serial = cell->content.value->serial;
    return x;
  }

  /// The type and shape of any tensor, without reading a file.
  static Var form_of(const AnyTensor& x) { return x.form(); }

  static const Shard* shard_of(const AnyTensor& x) { return x.cell_.peek()->shard.get(); }

  /// Null unless `x` comes from a large file, and has not been assigned since.
  static io::DeferredRead* deferred_read_of(const AnyTensor& x) {
    return x.form().value->serial == x.cell_.first_serial ? x.cell_.deferred() : nullptr;
  }

  /// Null unless that is a GGUF file.
  static const quant::StoredBlocks* blocks_of(const AnyTensor& x) {
    const io::DeferredRead* const deferred = deferred_read_of(x);
    return deferred != nullptr ? deferred->blocks() : nullptr;
  }
};

TINYGRAD_API AnyTensor tensor_from_file(const io::Array& array, const std::string& path);

inline AnyTensor any_tensor(const Ref<Cell>& cell) { return typed::Access::handle<AnyTensor>(cell); }
inline const Ref<Cell>& cell_of(const AnyTensor& x) { return typed::Access::cell(x); }
inline Var var_of(const AnyTensor& x) { return typed::Access::lower(x); }

template <class T>
void collect_values(Vector<Var>& values, const T& x) {
  if constexpr (std::is_convertible_v<T, AnyTensor>) {
    values.push_back(var_of(x));
  } else if constexpr (requires { x.second; }) {
    collect_values(values, x.second);
  } else if constexpr (requires { std::begin(x); }) {
    for (const auto& each : x) collect_values(values, each);
  } else {
    static_assert(Expr<T>, "realize: takes tensors, lists of them and state dicts; for a module, nn::get_state_dict");
  }
}

}  // namespace detail

/// Computes tensors, lists of them and state dicts now, in one schedule.
template <class... Tensors>
void realize(const Tensors&... tensors) {
  detail::Vector<detail::Var> values;
  (detail::collect_values(values, tensors), ...);
  detail::realize(values);
}

}  // namespace tinygrad

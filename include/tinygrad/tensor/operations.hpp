// The base of tensors and expressions: their compile-time facts, every family of operations, and reading back.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <memory>
#include <span>
#include <vector>

#include "tinygrad/calls/uses.hpp"
#include "tinygrad/tensor/device_handle.hpp"
#include "tinygrad/tensor/indexing_members.hpp"
#include "tinygrad/tensor/loss_members.hpp"
#include "tinygrad/tensor/movement_members.hpp"
#include "tinygrad/tensor/network_members.hpp"
#include "tinygrad/tensor/numerical_members.hpp"
#include "tinygrad/tensor/pointwise_members.hpp"
#include "tinygrad/tensor/reduction_members.hpp"
#include "tinygrad/tensor/slicing_members.hpp"
#include "tinygrad/tensor/window_members.hpp"

namespace tinygrad {
namespace detail {

template <class T>
std::vector<T> elements_of(const Var& x) {
  return reporting_lack_of_memory("to_vector", [&] {
    const auto elements = std::static_pointer_cast<const T[]>(host_view(x));
    return std::vector<T>(elements.get(), elements.get() + real_shape(x).product());
  });
}

inline void copy_elements(const Var& x, void* destination, std::size_t count) {
  const Ints extents = real_shape(x);
  if (count != static_cast<std::size_t>(extents.product()))
    fail("copy_to", "shape ", extents, " has ", extents.product(), " values, but the destination holds ", count);
  to_host(x, destination);
}

namespace typed {

template <class Self, class T, i64... Dims>
class Operations<Self, Tensor<T, Dims...>> : public PointwiseMembers<Self>,
                                             public ReductionMembers<Self>,
                                             public MovementMembers<Self>,
                                             public SlicingMembers<Self>,
                                             public IndexingMembers<Self>,
                                             public WindowMembers<Self>,
                                             public NetworkMembers<Self>,
                                             public NumericalMembers<Self>,
                                             public LossMembers<Self> {
 public:
  using tinygrad_tensor = Tensor<T, Dims...>;
  using value_type = T;
  static constexpr std::size_t ndim = sizeof...(Dims);
  static constexpr std::array<std::int64_t, ndim> shape{Dims...};
  static constexpr std::int64_t numel = (std::int64_t{1} * ... * bound_of(Dims));  ///< at most

  /// A tensor with this value that later assignments leave alone. Gradients flow back through it.
  tinygrad_tensor clone() const { return tensor_of<tinygrad_tensor>(copy_as(var_of(self()), dtype_of<T>())); }

  /// Computes the value now.
  tinygrad_tensor realize() const {
    tinygrad_tensor result = self();
    detail::realize({var_of(result)});
    return result;
  }

  [[nodiscard]] T item() const {
    check<calls::item, Self>();
    T element{};
    to_host(var_of(self()), &element);
    return element;
  }

  /// Row-major.
  [[nodiscard]] std::vector<T> to_vector() const { return elements_of<T>(var_of(self())); }

  /// Row-major. `destination` must have exactly as many elements.
  void copy_to(std::span<T> destination) const {
    copy_elements(var_of(self()), destination.data(), destination.size());
  }

  /// The elements in row-major host memory, without a copy where they already lie so. They stay as they are
  /// for as long as the pointer lives.
  [[nodiscard]] std::shared_ptr<const T[]> data() const {
    return std::static_pointer_cast<const T[]>(host_view(var_of(self())));
  }

  [[nodiscard]] tinygrad::Device device() const { return device_of(var_of(self())); }

  /// This value on `device`, through which gradients flow back. A tensor that is there already is returned itself.
  tinygrad_tensor to(const tinygrad::Device& device) const {
    tinygrad_tensor source = self();
    const Var moved = to_device(var_of(source), placement_of(device));
    return moved.value == var_of(source).value ? source : tensor_of<tinygrad_tensor>(moved);
  }

  /// Makes a tensor a leaf that collects gradients, or freezes it, and returns it. An expression gives a new leaf.
  tinygrad_tensor requires_grad(bool wanted = true) const {
    tinygrad_tensor leaf = self();
    set_requires_grad(cell_of(leaf), wanted);
    return leaf;
  }

  /// Whether gradients can flow back from this value.
  [[nodiscard]] bool tracks_grad() const { return static_cast<bool>(var_of(self()).history); }

  /// Adds the gradient of this scalar to each leaf behind it, and frees the history on the way.
  void backward() const {
    check<calls::backward, Self>();
    detail::backward(var_of(self()));
  }

 private:
  const Self& self() const { return static_cast<const Self&>(*this); }
};

}  // namespace typed
}  // namespace detail

/// One extent of `E`. A negative axis counts from the end.
template <class E, std::int64_t Axis>
inline constexpr std::int64_t dim =
    decltype(detail::check<detail::calls::dim, TensorOf<E>, detail::tag::axis<Axis>>())::outcome.shape[0];

/// Prints as NumPy does, long tensors abridged.
template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out, const Expr auto& x) {
  return out << detail::to_text(detail::var_of(x));
}

}  // namespace tinygrad

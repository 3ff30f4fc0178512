// The members that every tensor and expression has for calls/indexing.hpp.
#pragma once

#include <concepts>

#include "tinygrad/calls/bounding.hpp"
#include "tinygrad/calls/indexing.hpp"
#include "tinygrad/calls/slicing.hpp"
#include "tinygrad/tensor/expression.hpp"

namespace tinygrad::detail::typed {

/// A negative index counts from the end. One still out of range reads 0 and writes nothing.
template <class Self>
class IndexingMembers {
 public:
  /// The rows that `indices` name.
  auto operator[](const Expr auto& indices) const { return build<calls::subscript>(self(), indices); }
  /// Does not compile, and says what does.
  template <std::integral Position>
  auto operator[](Position /*position*/) const {
    report<calls::subscript, Problem::unexpected_argument, TensorOf<Self>, Position,
           write_as_in<advice::slice<tag::at<0>>>>();
    return build<calls::Quiet<calls::slice>>(self(), tag::at<0>{});
  }
  auto gather(auto along, const Expr auto& indices) const { return build<calls::gather>(self(), along, indices); }
  /// Of updates to one element, the last along the axis wins; as in PyTorch, all of them get its gradient.
  auto scatter(auto along, const Expr auto& indices, const TensorOrNumber auto& source) const {
    return build<calls::scatter>(self(), along, indices, source);
  }
  auto scatter_add(auto along, const Expr auto& indices, const TensorOrNumber auto& source) const {
    return build<calls::scatter_add>(self(), along, indices, source);
  }
  /// Takes a `reduction::` tag. With `exclude_self`, an element that is written to loses its own value.
  auto scatter_reduce(auto along, const Expr auto& indices, const TensorOrNumber auto& source, auto... options) const {
    return build<calls::scatter_reduce>(self(), along, indices, source, options...);
  }
  /// A new last axis of `classes<N>`. A label outside them gives all zeros.
  auto one_hot(auto... options) const { return build<calls::one_hot>(self(), options...); }

  // The first axis of these is bounded by the number of elements, which come in row-major order.

  /// The coordinates of each element that is not zero.
  auto nonzero() const { return build<calls::nonzero>(self()); }
  /// The elements at which `mask` is true. The two broadcast.
  auto masked_select(const Expr auto& mask) const { return build<calls::masked_select>(self(), mask); }

 private:
  const Self& self() const { return static_cast<const Self&>(*this); }
};

}  // namespace tinygrad::detail::typed

// The members that every tensor and expression has for calls/indexing.hpp.
#pragma once

#include "tinygrad/calls/indexing.hpp"
#include "tinygrad/tensor/expression.hpp"

namespace tinygrad::detail::typed {

/// A negative index counts from the end. One still out of range reads 0 and writes nothing.
template <class Self>
class IndexingMembers {
 public:
  /// The rows that `indices` name.
  auto operator[](const Expr auto& indices) const { return build<calls::subscript>(self(), indices); }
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

 private:
  const Self& self() const { return static_cast<const Self&>(*this); }
};

}  // namespace tinygrad::detail::typed

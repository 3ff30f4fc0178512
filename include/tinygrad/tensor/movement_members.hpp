// The members that every tensor and expression has for calls/movement.hpp.
#pragma once

#include "tinygrad/calls/movement.hpp"
#include "tinygrad/calls/rearrange.hpp"
#include "tinygrad/tensor/expression.hpp"

namespace tinygrad::detail::typed {

template <class Self>
class MovementMembers {
 public:
  /// `shape<...>`, in which one extent may be -1.
  auto reshape(auto... options) const { return build<calls::reshape>(self(), options...); }
  /// Joins all axes, those from `axis<First>` on, or those of `axis<First, Last>`.
  auto flatten(auto... options) const { return build<calls::flatten>(self(), options...); }
  /// Splits `axis<N>` into `shape<...>`.
  auto unflatten(auto... options) const { return build<calls::unflatten>(self(), options...); }
  /// Drops those of `axis<...>` (default: all) that have extent 1.
  auto squeeze(auto... options) const { return build<calls::squeeze>(self(), options...); }
  auto unsqueeze(auto... options) const { return build<calls::unsqueeze>(self(), options...); }
  /// To `shape<...>`, in which -1 keeps an extent.
  auto expand(auto... options) const { return build<calls::expand>(self(), options...); }
  /// `shape<...>` says how often to repeat each axis.
  auto repeat(auto... options) const { return build<calls::repeat>(self(), options...); }
  /// Repeats each element `repeats<N>` times along `axis<N>`, or else along the flattened tensor.
  auto repeat_interleave(auto... options) const { return build<calls::repeat_interleave>(self(), options...); }
  auto permute(auto... options) const { return build<calls::permute>(self(), options...); }
  /// Swaps `axis<A, B>`, by default the last two.
  auto transpose(auto... options) const { return build<calls::transpose>(self(), options...); }
  auto flip(auto... options) const { return build<calls::flip>(self(), options...); }
  /// Along `axis<N>`, or else along the flattened tensor.
  auto roll(const TensorOrNumber auto& shift, auto... options) const {
    return build<calls::roll>(self(), shift, options...);
  }
  auto tril(auto... options) const { return build<calls::tril>(self(), options...); }
  auto triu(auto... options) const { return build<calls::triu>(self(), options...); }
  /// Number `diagonal<N>` (default: 0) of `axis<A, B>` (default: the first two), as a new last axis.
  auto diagonal(auto... options) const { return build<calls::diagonal>(self(), options...); }
  /// The matrix with this vector on its `diagonal<N>`, or that diagonal of this matrix.
  auto diag(auto... options) const { return build<calls::diag>(self(), options...); }
  /// Windows of `length<N>` along `axis<N>`, `stride<N>` apart (default: 1), as a new last axis.
  auto unfold(auto... options) const { return build<calls::unfold>(self(), options...); }
  /// `padding<left, right, top, bottom, ...>`, and a value (default: 0) or `reflect`, `replicate` or `circular`.
  auto pad(const auto&... options) const { return build<calls::pad>(self(), options...); }
  /// Stores the value rather than fusing it into its readers; with `channels_last`, in that order.
  auto contiguous(auto... options) const { return build<calls::contiguous>(self(), options...); }
  auto contiguous_backward() const { return build<calls::contiguous_backward>(self()); }
  /// Takes `pattern<"...">`, and `given<"name", Extent>` for the names that split an axis.
  auto rearrange(auto... options) const { return build<calls::rearrange>(self(), options...); }

 private:
  const Self& self() const { return static_cast<const Self&>(*this); }
};

}  // namespace tinygrad::detail::typed

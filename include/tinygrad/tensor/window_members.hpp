// The members that every tensor and expression has for calls/windows.hpp.
#pragma once

#include "tinygrad/calls/windows.hpp"
#include "tinygrad/tensor/expression.hpp"

namespace tinygrad::detail::typed {

template <class Self>
class WindowMembers {
 public:
  /// Over one to three spatial axes. Options: a bias, `stride`, `padding`, `dilation` and `groups`.
  auto conv2d(const Expr auto& weight, const auto&... options) const {
    return build<calls::conv2d>(self(), weight, options...);
  }
  /// The same options, and `output_padding`.
  auto conv_transpose2d(const Expr auto& weight, const auto&... options) const {
    return build<calls::conv_transpose2d>(self(), weight, options...);
  }

  // Options: `kernel` (default: 2), `stride` (default: the kernel), `padding`, `ceil_mode`, and for a maximum
  // `dilation`.
  auto max_pool1d(auto... options) const { return build<calls::max_pool1d>(self(), options...); }
  auto max_pool2d(auto... options) const { return build<calls::max_pool2d>(self(), options...); }
  auto avg_pool1d(auto... options) const { return build<calls::avg_pool1d>(self(), options...); }
  auto avg_pool2d(auto... options) const { return build<calls::avg_pool2d>(self(), options...); }

  /// Averages the last axes down to `shape<...>`.
  auto adaptive_avg_pool2d(auto... options) const { return build<calls::adaptive_avg_pool2d>(self(), options...); }
  /// Resizes the last axes to `shape<...>`, by `nearest` (the default) or `bilinear`.
  auto interpolate(auto... options) const { return build<calls::interpolate>(self(), options...); }

 private:
  const Self& self() const { return static_cast<const Self&>(*this); }
};

}  // namespace tinygrad::detail::typed

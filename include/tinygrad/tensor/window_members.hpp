// The members that every tensor and expression has for calls/windows.hpp.
#pragma once

#include <tuple>
#include <utility>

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

  /// The maxima, and the position of each in its own image.
  auto max_pool2d_with_indices(auto... options) const {
    const auto x = recorded(self());
    auto positions = build_tensor<calls::max_pool2d_with_indices>(x, options...);
    using Maxima = CheckedRecipe<calls::max_pool2d, TensorOf<Self>, decltype(options)...>;  // Reports nothing again.
    return std::tuple{tensor_of<TensorFor<Maxima>>(lower_call(Maxima::recipe, thread_context().no_grad, {var_of(x)})),
                      std::move(positions)};
  }
  /// Images of `shape<H, W>` that have these elements at `indices`, and zeros elsewhere.
  auto max_unpool2d(const Expr auto& indices, auto... options) const {
    return build<calls::max_unpool2d>(self(), indices, options...);
  }

  /// Averages the last axes down to `shape<...>`.
  auto adaptive_avg_pool2d(auto... options) const { return build<calls::adaptive_avg_pool2d>(self(), options...); }
  /// Resizes the last axes to `shape<...>`, by `nearest` (the default), `bilinear` or `bicubic`. The last two take
  /// `align_corners`.
  auto interpolate(auto... options) const { return build<calls::interpolate>(self(), options...); }
  /// Reads each image at the coordinates in `grid`. Options: `nearest`, `bilinear` (the default) or `bicubic`;
  /// `replicate` or `reflect` (default: zeros outside); and `align_corners`.
  auto grid_sample(const Expr auto& grid, auto... options) const {
    return build<calls::grid_sample>(self(), grid, options...);
  }

 private:
  const Self& self() const { return static_cast<const Self&>(*this); }
};

}  // namespace tinygrad::detail::typed

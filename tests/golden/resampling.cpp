// Grid sampling, filtered resizing and unpooling, against resampling.py.
#include <tinygrad.hpp>

#include "golden/comparison.hpp"
#include "tinygrad/graph/ops/resampling.hpp"

using namespace tinygrad;
using namespace tests;

namespace {

/// Shrinks the last axis from 6 to 4.
template <class Mode>
AnyTensor antialiased(const AnyTensor& images, Mode /*mode*/) {
  using detail::ops::Interpolation;
  const detail::ops::Filter filter{
      .interpolation = Mode::argument.values[0] == detail::tag::cubic ? Interpolation::cubic : Interpolation::linear,
      .cubic_coefficient = -0.5,
      .stretch = 1.5,
      .excludes_outside = true};
  const Tensor<float, 4> places{0.25, 1.75, 3.25, 4.75};
  return detail::tensor_of<AnyTensor>(
      detail::ops::resampled(detail::var_of(images), 3, detail::var_of(places), filter));
}

}  // namespace

GOLDEN_TOPIC(grid_sampling) {
  COMPARE(image.grid_sample(flat_grid));
  COMPARE(image.grid_sample(flat_grid, nearest));
  COMPARE(image.grid_sample(flat_grid, nearest, align_corners));
  COMPARE(image.grid_sample(flat_grid, nearest, replicate));
  COMPARE(image.grid_sample(flat_grid, nearest, replicate, align_corners));
  COMPARE(image.grid_sample(flat_grid, nearest, reflect));
  COMPARE(image.grid_sample(flat_grid, nearest, reflect, align_corners));
  COMPARE(image.grid_sample(flat_grid, bilinear));
  COMPARE(image.grid_sample(flat_grid, bilinear, align_corners));
  COMPARE(image.grid_sample(flat_grid, bilinear, replicate));
  COMPARE(image.grid_sample(flat_grid, bilinear, replicate, align_corners));
  COMPARE(image.grid_sample(flat_grid, bilinear, reflect));
  COMPARE(image.grid_sample(flat_grid, bilinear, reflect, align_corners));
  COMPARE(image.grid_sample(flat_grid, bicubic));
  COMPARE(image.grid_sample(flat_grid, bicubic, align_corners));
  const Tensor wide = image.cast(dtype<double>);
  COMPARE(wide.grid_sample(flat_grid, bicubic, replicate).cast(dtype<float>));
  COMPARE(wide.grid_sample(flat_grid, bicubic, replicate, align_corners).cast(dtype<float>));
  COMPARE(wide.grid_sample(flat_grid, bicubic, reflect).cast(dtype<float>));
  COMPARE(wide.grid_sample(flat_grid, bicubic, reflect, align_corners).cast(dtype<float>));
  COMPARE(volume.grid_sample(deep_grid));
  COMPARE(volume.grid_sample(deep_grid, reflect, align_corners));
  COMPARE(volume.grid_sample(deep_grid, nearest, replicate));
  COMPARE(image.slice(all, all, range<0, 1>).grid_sample(flat_grid, reflect, align_corners));
  COMPARE(image.first(axis<0>, 1).grid_sample(flat_grid.first(axis<0>, 1)).padded());
}

GOLDEN_TOPIC(filtered_resizing) {
  COMPARE(planes.interpolate(shape<7, 4>, bilinear, align_corners));
  COMPARE(planes.interpolate(shape<7, 4>, bicubic));
  COMPARE(planes.interpolate(shape<7, 4>, bicubic, align_corners));
  COMPARE(planes.interpolate(shape<1, 6>, bicubic, align_corners));
  COMPARE(cube.interpolate(shape<7>, bilinear, align_corners));
  COMPARE(volume.interpolate(shape<5, 2, 7>, bilinear, align_corners));
  COMPARE(antialiased(planes, bilinear));
  COMPARE(antialiased(planes, bicubic));
}

GOLDEN_TOPIC(unpooling) {
  COMPARE(image.max_pool2d_with_indices());
  COMPARE(planes.max_pool2d_with_indices(kernel<2, 3>, stride<2>, padding<1>, dilation<2, 1>, ceil_mode));
  COMPARE(ties.unsqueeze(axis<0>).max_pool2d_with_indices(kernel<3>, stride<1>, padding<1>));
  COMPARE(volume.max_pool2d_with_indices(kernel<2, 2, 3>, stride<1>));
  const auto [maxima, indices] = image.max_pool2d_with_indices();
  COMPARE(maxima.max_unpool2d(indices, shape<5, 6>));
  const auto [overlapping, repeated] = planes.max_pool2d_with_indices(kernel<3>, stride<1>);
  COMPARE(overlapping.max_unpool2d(repeated, shape<5, 6>));
}

// What PyTorch's values do not cover: coordinates that are not finite, bounded axes, and what only ONNX asks for.
#include <doctest/doctest.h>

#include <cmath>
#include <cstdint>
#include <tinygrad.hpp>

#include "support/tensors.hpp"
#include "tinygrad/graph/ops/resampling.hpp"

namespace resampling {
namespace {

using namespace tinygrad;
using namespace tests;
namespace ops = detail::ops;
using ops::Interpolation;

AnyTensor resampled(const AnyTensor& x, const AnyTensor& places, const ops::Filter& filter) {
  return detail::tensor_of<AnyTensor>(ops::resampled(detail::var_of(x), 0, detail::var_of(places), filter));
}

AnyTensor sampled(const AnyTensor& x, const AnyTensor& grid, const ops::Sampling& sampling) {
  return detail::tensor_of<AnyTensor>(ops::grid_sample(detail::var_of(x), detail::var_of(grid), sampling));
}

TEST_CASE("huge coordinates read what lies outside, and NaN reads nothing") {
  const double nan = std::nan("");
  const Tensor image = Tensor<float, 1, 1, 2, 2>::from({1, 2, 3, 4}).requires_grad();
  const Tensor grid = Tensor<float, 1, 1, 4, 2>::from({1e30F, 3e9F, -inf, inf, 3e38F, -1e12F, not_a_number, 0});
  check_values(image.grid_sample(grid), {0, 0, 0, nan});
  check_values(image.grid_sample(grid, nearest), {0, 0, 0, 0});
  check_values(image.grid_sample(grid, bicubic), {0, 0, 0, nan});
  check_values(image.grid_sample(grid, replicate), {4, 3, 2, nan});
  check_values(image.grid_sample(grid, nearest, replicate), {4, 3, 2, 0});
  check_values(image.grid_sample(grid, bicubic, replicate), {4, 3, 2, nan});
  check_values(ones_like(image).grid_sample(grid, reflect), {1, nan, 1, nan});
  check_values(ones_like(image).grid_sample(grid, bicubic, reflect), {1, nan, 1, nan});
  image.grid_sample(grid, replicate).sum().backward();
  check_values(image.grad(), {0, 1, 1, 1});

  const Tensor<float, 3> line{1, 2, 4};
  const Tensor<float, 4> places{-inf, 3e9F, inf, not_a_number};
  check_values(resampled(line, places, {}), {1, 4, 4, nan});
  check_values(resampled(line, places, {.excludes_outside = true}).as<float, 4>().slice(range<0, 3>), {0, 0, 0});
}

TEST_CASE("sampling and unpooling take a bounded batch and bounded channels") {
  const Tensor images = randn<3, 3, 4, 4>().requires_grad();
  const Tensor grid = randn<3, 2, 3, 2>().requires_grad();
  const Tensor bounded = images.first(axis<0>, 2).first(axis<1>, 1);
  const Tensor fixed = images.slice(range<0, 2>, range<0, 1>);

  const Tensor got = bounded.grid_sample(grid.first(axis<0>, 2));
  const Tensor wanted = fixed.grid_sample(grid.slice(range<0, 2>));
  check_same(got, wanted, float_rounding);
  const auto [by_images, by_grid] = gradient(got.square().sum(), images, grid);
  const auto [wanted_by_images, wanted_by_grid] = gradient(wanted.square().sum(), images, grid);
  check_same(by_images, wanted_by_images, float_rounding);
  check_same(by_grid, wanted_by_grid, float_rounding);
  check_same(bounded.interpolate(shape<3, 5>, bicubic), fixed.interpolate(shape<3, 5>, bicubic), float_rounding);

  const auto [maxima, indices] = bounded.max_pool2d_with_indices();
  const auto [fixed_maxima, fixed_indices] = fixed.max_pool2d_with_indices();
  check_same(indices, fixed_indices);
  check_same(maxima.max_unpool2d(indices, shape<4, 4>), fixed_maxima.max_unpool2d(fixed_indices, shape<4, 4>));

  check_error([&] { bounded.grid_sample(grid.first(axis<0>, 1)); }, {"grid_sample", "2 and 1"});
  const Tensor fewer = indices.first(axis<0>, 1);
  const Tensor values = maxima;
  check_error([&] { values.max_unpool2d(fewer, shape<4, 4>); }, {"max_unpool2d", "2 and 1"});
}

TEST_CASE("the position of a maximum is never in the padding") {
  const Tensor<float, 1, 2> lowest{{-inf, -inf}};
  check_values(std::get<1>(lowest.max_pool2d_with_indices(stride<1>, padding<1>)), {0, 0, 1, 0, 0, 1});
  const Tensor<float, 2, 2> with_nan{{9, not_a_number}, {not_a_number, 1}};
  check_values(std::get<1>(with_nan.max_pool2d_with_indices()), {1});
}

TEST_CASE("unpooling keeps the type, and writes nothing for an index out of range") {
  const Tensor<std::uint8_t, 2, 2> values{{1, 2}, {3, 4}};
  const Tensor<int, 2, 2> indices{{5, -1}, {6, 0}};
  check_same(values.max_unpool2d(indices, shape<2, 3>), Tensor<std::uint8_t, 2, 3>{{4, 0, 0}, {0, 0, 1}});
}

TEST_CASE("a stretched filter reads the edge for its taps outside") {
  const Tensor<float, 4> line{1, 2, 4, 8};
  // The weights are 1, 3, 3 and 1 eighths.
  check_values(resampled(line, Tensor<float, 2>{0.5, 2.5}, {.stretch = 2}), {14.0 / 8, 46.0 / 8});
}

TEST_CASE("a cubic grid of one or three axes is a cubic filter along each") {
  const ops::Sampling sampling{Interpolation::cubic, ops::Outside::border, true};
  const Tensor coordinates = arange<5>(dtype<double>) / 2 - 1;
  const Tensor line = randn<1, 2, 4>(dtype<double>);
  check_same(sampled(line, coordinates.reshape(shape<1, 5, 1>), sampling),
             line.interpolate(shape<5>, bicubic, align_corners), {.absolute = 1e-13});

  const Tensor volume = randn<1, 2, 3, 4, 6>(dtype<double>);
  const auto [z, y, x] = meshgrid(coordinates, coordinates, coordinates);
  check_same(sampled(volume, stack(axis<3>, x, y, z).unsqueeze(axis<0>), sampling),
             volume.interpolate(shape<5, 5, 5>, bicubic, align_corners), {.absolute = 1e-13});
}

}  // namespace
}  // namespace resampling

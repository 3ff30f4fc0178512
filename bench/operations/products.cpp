// Products, convolutions, pooling and resizing.
#include "cases.hpp"

namespace bench {
namespace {

using namespace tinygrad;

template <Size size>
void add_at(Cases& cases) {
  constexpr int batch = size.batch;
  constexpr int channels = size.channels;
  constexpr int side = size.side;
  constexpr int twice = 2 * side;
  const Tensor left = leaf(randn<size.rows / 2, size.columns / 2>());
  const Tensor right = leaf(randn<size.columns / 2, size.columns / 2>());
  const Tensor vector = leaf(randn<size.columns / 2>());
  const Tensor images = leaf(randn<batch, channels, side, side>());
  const Tensor others = leaf(randn<batch, channels, side, side>());
  const Tensor filters = leaf(randn<channels, channels, 3, 3>());
  const Tensor to_colours = leaf(randn<3, channels, 3, 3>());
  const Tensor from_colours = leaf(randn<channels, 3, 4, 4>());
  const Tensor depthwise = leaf(randn<channels, 1, 3, 3>());
  const Tensor pictures = leaf(randn<batch, 3, side / 4 * 16, side / 4 * 16>());
  const Tensor tokens = leaf(randn<batch, 3 * channels, side / 4, side / 4>());
  const Tensor patches = leaf(randn<3 * channels, 3, 16, 16>());
  const Tensor tiles = leaf(randn<3 * channels, 3, 8, 8>());
  const Tensor frames = leaf(randn<batch, 4 * channels, 4 * side>());
  const Tensor upsampler = leaf(randn<4 * channels, 2 * channels, 16>());
  const Tensor waves = leaf(randn<4 * channels, 1, 512>());
  const Tensor grid = leaf(uniform<batch, side, side, 2>(-1, 1));
  const Tensor corners = std::get<1>(zeros<batch, channels, twice, twice>().max_pool2d_with_indices()).realize();

  TIME((left, right), left.matmul(right));
  TIME((left, vector), left.matmul(vector));
  TIME((vector), vector.dot(vector));
  TIME((left, right, vector), left.linear(right, vector));
  TIME((left, right), einsum<"ij,kj->ik">(left, right));
  TIME((images, others), images.matmul(others));
  TIME((images, others), images.scaled_dot_product_attention(others, others, causal));
  TIME((images, filters), images.conv2d(filters, padding<1>));
  TIME((images, filters), images.conv2d(filters, stride<2>));
  TIME((images, to_colours), images.conv2d(to_colours, padding<1>));
  TIME((images, depthwise), images.conv2d(depthwise, padding<1>, groups<size.channels>));
  TIME((pictures, patches), pictures.conv2d(patches, stride<16>));
  TIME((tokens, patches), tokens.conv_transpose2d(patches, stride<16>));
  TIME((tokens, tiles), tokens.conv_transpose2d(tiles, stride<8>));
  TIME((images, filters), images.conv_transpose2d(filters, stride<2>));
  TIME((images, from_colours), images.conv_transpose2d(from_colours, stride<2>, padding<1>));
  TIME((frames, upsampler), frames.conv_transpose2d(upsampler, stride<8>, padding<4>));
  TIME((frames, waves), frames.conv_transpose2d(waves, stride<128>));
  TIME((images), images.interpolate(shape<twice, twice>));
  TIME((images), images.interpolate(shape<twice, twice>, bilinear));
  TIME((images), images.interpolate(shape<twice, twice>, bicubic));
  TIME((images, grid), images.grid_sample(grid));
  TIME((frames), frames.max_pool1d());
  TIME((frames), frames.avg_pool1d());
  TIME((images), images.max_pool2d());
  TIME((images), images.max_pool2d(kernel<3>, stride<2>, padding<1>));
  TIME((images), images.max_pool2d_with_indices());
  TIME((images, corners), images.max_unpool2d(corners, shape<twice, twice>));
  TIME((images), images.avg_pool2d());
  TIME((images), images.adaptive_avg_pool2d(shape<1, 1>));
  TIME((images), images.adaptive_avg_pool2d(shape<5, 5>));
}

}  // namespace

void add_products(Cases& cases) {
  add_at<small>(cases);
  add_at<odd>(cases);
  add_at<large>(cases);
}

}  // namespace bench

// Matrix products, attention, convolution, pooling and resizing, against products.py.
#include <tinygrad.hpp>

#include "golden/comparison.hpp"

using namespace tinygrad;
using namespace tests;

GOLDEN_TOPIC(products) {
  COMPARE(cube.matmul(x.transpose()));
  COMPARE(x.matmul(row));
  COMPARE(row.matmul(cube.transpose()));
  COMPARE(row.dot(row));
  COMPARE(whole.matmul(whole.transpose()));
  COMPARE(cube.linear(x.transpose()));
  COMPARE(x.transpose().linear(y, row));
  COMPARE(einsum<"...ij,kj->...ik">(cube, x));
  COMPARE(einsum<"...j,...j">(cube, x));
  COMPARE(einsum<"kj,ij">(x, y));
  COMPARE(einsum<"b...a">(cube));
  COMPARE(einsum<"ii">(x.slice(all, range<0, 3>)));
  COMPARE(einsum<"bij,ik,k->jb">(cube, x, row));
  COMPARE(einsum<"i...,i...->...">(cube, cube.slice(all, range<0, 1>)));
}

GOLDEN_TOPIC(attention) {
  const Tensor queries = image.slice(range<0, 1>);
  const Tensor keys = planes.slice(all, all, range<0, 3>);
  const Tensor values = volume.slice(all, all, all, at<0>);
  const Tensor bias = cube.slice(at<0>, all, range<0, 3>);
  COMPARE(x.scaled_dot_product_attention(y, ties));
  COMPARE(x.scaled_dot_product_attention(y, ties, bias));
  COMPARE(queries.scaled_dot_product_attention(keys, values, causal));
  COMPARE(queries.scaled_dot_product_attention(keys, values, mask));
  COMPARE(queries.scaled_dot_product_attention(keys.slice(all, range<1>), values.slice(all, range<1>)));
}

GOLDEN_TOPIC(convolutions) {
  COMPARE(planes.conv2d(filters));
  COMPARE(planes.conv2d(filters, row, stride<2>, dilation<2>, padding<1, 2>));
  COMPARE(image.conv2d(filters, groups<2>, stride<3>, padding<2, 0, 0, 1>));
  COMPARE(image.conv_transpose2d(filters, dilation<2, 1>, padding<2, 3>));
  COMPARE(planes.conv_transpose2d(filters.slice(range<2>), row, groups<2>, stride<1, 2>, output_padding<0, 1>));
}

GOLDEN_TOPIC(pools) {
  COMPARE(ties.max_pool1d(kernel<3>, stride<1>));
  COMPARE(cube.max_pool1d());
  COMPARE(planes.max_pool1d(padding<1>, dilation<3>, ceil_mode));
  COMPARE(planes.max_pool2d());
  COMPARE(planes.max_pool2d(kernel<2, 3>, stride<2>, padding<1>, ceil_mode));
  COMPARE(volume.max_pool2d(kernel<2, 2, 3>, stride<1>));
  COMPARE(cube.avg_pool1d());
  COMPARE(cube.avg_pool1d(kernel<3>, stride<2>, padding<1>, ceil_mode));
  COMPARE(planes.avg_pool2d());
  COMPARE(planes.avg_pool2d(kernel<2, 3>, stride<2>, padding<0, 1>, ceil_mode));
}

GOLDEN_TOPIC(resizing) {
  COMPARE(planes.adaptive_avg_pool2d(shape<1, 1>));
  COMPARE(planes.adaptive_avg_pool2d(shape<3, 4>));
  COMPARE(planes.adaptive_avg_pool2d(shape<7, 2>));
  COMPARE(planes.interpolate(shape<7, 4>));
  COMPARE(cube.interpolate(shape<7>, nearest));
  COMPARE(planes.interpolate(shape<7, 4>, bilinear));
}

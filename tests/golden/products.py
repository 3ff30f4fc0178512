"""Matrix products, attention, convolution, pooling and resizing."""

import torch
from inputs import cube, filters, image, mask, planes, row, ties, volume, whole, x, y
from store import Topic
from torch.nn import functional as F

case = Topic("products")
case("cube.matmul(x.transpose())", cube @ x.T)
case("x.matmul(row)", x @ row)
case("row.matmul(cube.transpose())", row @ cube.mT)
case("row.dot(row)", row.dot(row))
case("whole.matmul(whole.transpose())", whole @ whole.T)
case("cube.linear(x.transpose())", F.linear(cube, x))
case("x.transpose().linear(y, row)", F.linear(x.T, y.T, row))
case('einsum<"...ij,kj->...ik">(cube, x)', torch.einsum("...ij,kj->...ik", cube, x))
case('einsum<"...j,...j">(cube, x)', torch.einsum("...j,...j", cube, x))
case('einsum<"kj,ij">(x, y)', torch.einsum("kj,ij", x, y))
case('einsum<"b...a">(cube)', torch.einsum("b...a", cube))
case('einsum<"ii">(x.slice(all, range<0, 3>))', torch.einsum("ii", x[:, :3]))
case('einsum<"bij,ik,k->jb">(cube, x, row)', torch.einsum("bij,ik,k->jb", cube, x, row))
case(
    'einsum<"i...,i...->...">(cube, cube.slice(all, range<0, 1>))',
    torch.einsum("i...,i...->...", cube, cube[:, :1]),
)

# Five queries in four heads, and three keys in two. The values are narrower than the keys.
case = Topic("attention")
attend = F.scaled_dot_product_attention
queries, keys, values = image[:1], planes[:, :, :3], volume[:, :, :, 0]
case("x.scaled_dot_product_attention(y, ties)", attend(x, y, ties))
case("x.scaled_dot_product_attention(y, ties, bias)", attend(x, y, ties, cube[0, :, :3]))
case(
    "queries.scaled_dot_product_attention(keys, values, causal)",
    attend(queries, keys, values, is_causal=True, enable_gqa=True),
)
case("queries.scaled_dot_product_attention(keys, values, mask)", attend(queries, keys, values, mask, enable_gqa=True))
case(
    "queries.scaled_dot_product_attention(keys.slice(all, range<1>), values.slice(all, range<1>))",
    attend(queries, keys[:, 1:], values[:, 1:], enable_gqa=True),
)

case = Topic("convolutions")
case("planes.conv2d(filters)", F.conv2d(planes, filters))
case("planes.conv2d(filters, row, stride<2>, dilation<2>, padding<1, 2>)", F.conv2d(planes, filters, row, 2, (1, 2), 2))
case(
    "image.conv2d(filters, groups<2>, stride<3>, padding<2, 0, 0, 1>)",
    F.conv2d(F.pad(image, (2, 0, 0, 1)), filters, groups=2, stride=3),
)
case(
    "image.conv_transpose2d(filters, dilation<2, 1>, padding<2, 3>)",
    F.conv_transpose2d(image, filters, dilation=(2, 1), padding=(2, 3)),
)
case(
    "planes.conv_transpose2d(filters.slice(range<2>), row, groups<2>, stride<1, 2>, output_padding<0, 1>)",
    F.conv_transpose2d(planes, filters[2:], row, groups=2, stride=(1, 2), output_padding=(0, 1)),
)

case = Topic("pools")
case("ties.max_pool1d(kernel<3>, stride<1>)", F.max_pool1d(ties, 3, 1))
case("cube.max_pool1d()", F.max_pool1d(cube, 2))
case("planes.max_pool1d(padding<1>, dilation<3>, ceil_mode)", F.max_pool1d(planes[0], 2, 2, 1, 3, ceil_mode=True)[None])
case("planes.max_pool2d()", F.max_pool2d(planes, 2))
case(
    "planes.max_pool2d(kernel<2, 3>, stride<2>, padding<1>, ceil_mode)",
    F.max_pool2d(planes, (2, 3), 2, 1, ceil_mode=True),
)
case("volume.max_pool2d(kernel<2, 2, 3>, stride<1>)", F.max_pool3d(volume, (2, 2, 3), 1))
case("cube.avg_pool1d()", F.avg_pool1d(cube, 2))
case("cube.avg_pool1d(kernel<3>, stride<2>, padding<1>, ceil_mode)", F.avg_pool1d(cube, 3, 2, 1, ceil_mode=True))
case("planes.avg_pool2d()", F.avg_pool2d(planes, 2))
case(
    "planes.avg_pool2d(kernel<2, 3>, stride<2>, padding<0, 1>, ceil_mode)",
    F.avg_pool2d(planes, (2, 3), 2, (0, 1), ceil_mode=True),
)

case = Topic("resizing")
case("planes.adaptive_avg_pool2d(shape<1, 1>)", F.adaptive_avg_pool2d(planes, (1, 1)))
case("planes.adaptive_avg_pool2d(shape<3, 4>)", F.adaptive_avg_pool2d(planes, (3, 4)))
case("planes.adaptive_avg_pool2d(shape<7, 2>)", F.adaptive_avg_pool2d(planes, (7, 2)))
case("planes.interpolate(shape<7, 4>)", F.interpolate(planes, (7, 4)))
case("cube.interpolate(shape<7>, nearest)", F.interpolate(cube, 7))
case("planes.interpolate(shape<7, 4>, bilinear)", F.interpolate(planes, (7, 4), mode="bilinear"))

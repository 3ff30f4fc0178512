"""Grid sampling, filtered resizing and unpooling."""

import torch
from inputs import cube, deep_grid, flat_grid, image, planes, ties, volume
from store import Topic
from torch.nn import functional as F


def sampled(x: torch.Tensor, grid: torch.Tensor, mode: str, outside: str, aligned: bool = False) -> torch.Tensor:
    """In float64, so that only one side of a comparison rounds."""
    return F.grid_sample(x.double(), grid.double(), mode, outside, aligned).float()


def resized(x: torch.Tensor, size: tuple[int, ...], mode: str, aligned: bool = False) -> torch.Tensor:
    return F.interpolate(x.double(), size, mode=mode, align_corners=aligned).float()


case = Topic("grid_sampling")
case("image.grid_sample(flat_grid)", sampled(image, flat_grid, "bilinear", "zeros"))
for mode in ("nearest", "bilinear", "bicubic"):
    for tag, outside in (("", "zeros"), (", replicate", "border"), (", reflect", "reflection")):
        # Sixteen taps on the same few pixels cancel in the grid's gradient, which leaves float32 too few digits.
        call = "image.grid_sample({})"
        if mode == "bicubic" and outside != "zeros":
            call = "wide.grid_sample({}).cast(dtype<float>)"
        case(call.format(f"flat_grid, {mode}{tag}"), sampled(image, flat_grid, mode, outside))
        case(call.format(f"flat_grid, {mode}{tag}, align_corners"), sampled(image, flat_grid, mode, outside, True))
case("volume.grid_sample(deep_grid)", sampled(volume, deep_grid, "bilinear", "zeros"))
case(
    "volume.grid_sample(deep_grid, reflect, align_corners)", sampled(volume, deep_grid, "bilinear", "reflection", True)
)
case("volume.grid_sample(deep_grid, nearest, replicate)", sampled(volume, deep_grid, "nearest", "border"))
case(
    "image.slice(all, all, range<0, 1>).grid_sample(flat_grid, reflect, align_corners)",
    sampled(image[:, :, :1], flat_grid, "bilinear", "reflection", True),
)
case(
    "image.first(axis<0>, 1).grid_sample(flat_grid.first(axis<0>, 1)).padded()",
    F.pad(sampled(image[:1], flat_grid[:1], "bilinear", "zeros"), (0, 0, 0, 0, 0, 0, 0, 1)),
)

case = Topic("filtered_resizing")
case("planes.interpolate(shape<7, 4>, bilinear, align_corners)", resized(planes, (7, 4), "bilinear", True))
case("planes.interpolate(shape<7, 4>, bicubic)", resized(planes, (7, 4), "bicubic"))
case("planes.interpolate(shape<7, 4>, bicubic, align_corners)", resized(planes, (7, 4), "bicubic", True))
case("planes.interpolate(shape<1, 6>, bicubic, align_corners)", resized(planes, (1, 6), "bicubic", True))
case("cube.interpolate(shape<7>, bilinear, align_corners)", resized(cube, (7,), "linear", True))
case("volume.interpolate(shape<5, 2, 7>, bilinear, align_corners)", resized(volume, (5, 2, 7), "trilinear", True))

# What ONNX's Resize needs besides: PyTorch's antialiasing excludes what is outside, and its cubic has -0.5.
for mode in ("bilinear", "bicubic"):
    case(
        f"antialiased(planes, {mode})",
        F.interpolate(planes.double(), (5, 4), mode=mode, antialias=True).float(),
    )


def with_int_indices(pooled: tuple[torch.Tensor, torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    return pooled[0], pooled[1].int()


case = Topic("unpooling")
pool = F.max_pool2d_with_indices
case("image.max_pool2d_with_indices()", with_int_indices(pool(image, 2)))
case(
    "planes.max_pool2d_with_indices(kernel<2, 3>, stride<2>, padding<1>, dilation<2, 1>, ceil_mode)",
    with_int_indices(pool(planes, (2, 3), 2, 1, (2, 1), ceil_mode=True)),
)
case(
    "ties.unsqueeze(axis<0>).max_pool2d_with_indices(kernel<3>, stride<1>, padding<1>)",
    with_int_indices(pool(ties[None], 3, 1, 1)),
)
case(
    "volume.max_pool2d_with_indices(kernel<2, 2, 3>, stride<1>)",
    with_int_indices(F.max_pool3d_with_indices(volume, (2, 2, 3), 1)),
)
case("maxima.max_unpool2d(indices, shape<5, 6>)", F.max_unpool2d(*pool(image, 2), 2, output_size=(5, 6)))
case(
    "overlapping.max_unpool2d(repeated, shape<5, 6>)",
    F.max_unpool2d(*pool(planes, 3, 1), 3, 1, output_size=(5, 6)),
)

"""Time each operation, and its gradient, in PyTorch, as operations/main.cpp does. Each line is a JSON object."""

import argparse
import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress

import torch
import torch.nn.functional as F
from timing import measure, positive
from torch import Tensor
from torch_operations import CASES


@dataclass(frozen=True)
class Size:
    name: str
    rows: int
    columns: int
    batch: int
    channels: int
    side: int
    matrices: int
    order: int
    signals: int
    samples: int


SIZES = (
    Size("small", 8, 16, 1, 4, 8, 1024, 4, 256, 400),
    Size("odd", 301, 517, 3, 19, 37, 257, 13, 64, 1024),
    Size("large", 2048, 2048, 8, 64, 56, 64, 32, 8, 65536),
)


def operands_at(size: Size) -> dict[str, object]:
    rows, columns, batch, channels, side = size.rows, size.columns, size.batch, size.channels, size.side
    matrix, images = (rows, columns), (batch, channels, side, side)
    normal = {
        "x": matrix,
        "y": matrix,
        "row": (columns,),
        "column": (rows, 1),
        "left": (rows // 2, columns // 2),
        "right": (columns // 2, columns // 2),
        "vector": (columns // 2,),
        "images": images,
        "others": images,
        "filters": (channels, channels, 3, 3),
        "to_colours": (3, channels, 3, 3),
        "from_colours": (channels, 3, 4, 4),
        "depthwise": (channels, 1, 3, 3),
        "pictures": (batch, 3, side // 4 * 16, side // 4 * 16),
        "tokens": (batch, 3 * channels, side // 4, side // 4),
        "patches": (3 * channels, 3, 16, 16),
        "tiles": (3 * channels, 3, 8, 8),
        "frames": (batch, 4 * channels, 4 * side),
        "upsampler": (4 * channels, 2 * channels, 16),
        "waves": (4 * channels, 1, 512),
        "noise": (size.matrices, size.order, size.order),
        "sides": (size.matrices, size.order, 1),
        "square": (8 * size.order, 8 * size.order),
        "signals": (size.signals, size.samples),
        "signal": (size.samples,),
        "spectra": (size.signals, size.samples // 2 + 1, 2),
        "sound": (batch, 40 * 400),
        "spectrogram": (batch, 201, 101, 2),
    }
    leaves = {name: torch.randn(shape) for name, shape in normal.items()} | {
        "positive": torch.empty(matrix).uniform_(1, 9),
        "unit": torch.empty(matrix).uniform_(0.01, 0.99),
        "doubles": torch.empty(matrix, dtype=torch.float64).uniform_(1, 9),
        "grid": torch.empty(batch, side, side, 2).uniform_(-1, 1),
        "matrices": torch.randn(normal["noise"]) + 2 * size.order * torch.eye(size.order),
    }
    return {name: values.requires_grad_() for name, values in leaves.items()} | {
        "size": size,
        "targets": torch.rand(matrix),
        "weights": torch.rand(matrix),
        "window": torch.rand(400) + 0.5,
        "flags": torch.rand(matrix) < 0.5,
        "evens": torch.arange(rows * columns).reshape(matrix) % 2 == 0,
        "whole": torch.randint(-1000, 1000, matrix, dtype=torch.int32),
        "divisors": torch.randint(1, 20, matrix, dtype=torch.int32),
        "labels": torch.randint(columns, (rows,)),
        "picks": torch.randint(rows, (rows,)),
        "places": torch.randint(columns, matrix),
        "corners": F.max_pool2d(torch.zeros(batch, channels, 2 * side, 2 * side), 2, return_indices=True)[1],
    }


def first_of(results: object) -> Tensor:
    return results[0] if isinstance(results, tuple | list) else results


def is_view(gradient: Tensor, from_above: Tensor) -> bool:
    return 0 in gradient.stride() or gradient.untyped_storage().data_ptr() == from_above.untyped_storage().data_ptr()


def time_and_print(expression: str, size: Size, operands: dict[str, object], seconds: float) -> None:
    operation = CASES[expression]
    given = [operands[name] for name in inspect.signature(operation).parameters]
    result = first_of(operation(*given))

    def print_time(name: str, step: Callable[[], object]) -> None:
        ms = measure(step, None, None, seconds)["ms"]
        line = {"expression": expression, "size": size.name, "pass": name, "elements": result.numel(), "ms": ms}
        print(json.dumps(line))

    with torch.no_grad():
        print_time("forward", lambda: operation(*given))
    if result.requires_grad:
        sources = [operand for operand in given if isinstance(operand, Tensor) and operand.requires_grad]
        from_above = torch.full(result.shape, 0.5, dtype=result.dtype)

        def gradients() -> tuple[Tensor, ...]:
            return tuple(torch.autograd.grad(first_of(operation(*given)), sources, from_above))

        # A gradient that is only a view is written out, as ours is.
        views = [is_view(gradient, from_above) for gradient in gradients()]
        print_time(
            "gradient",
            lambda: [each.clone(memory_format=torch.contiguous_format) for each in compress(gradients(), views)],
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--size")
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--threads", type=positive, required=True)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    for size in SIZES:
        if options.size in (None, size.name):
            operands = operands_at(size)
            for expression in CASES:
                if options.pattern in expression:
                    time_and_print(expression, size, operands, options.seconds)


if __name__ == "__main__":
    main()

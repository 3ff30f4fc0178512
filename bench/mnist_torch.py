"""PyTorch's side of `bench/run mnist`: the steps of mnist.cpp, with their mean times as one JSON line."""

import argparse
import json
import statistics
import time

import torch
import torch.nn.functional as F
from torch import Tensor

TIMED_STEPS = 5
LAYOUTS = {"eager": torch.contiguous_format, "channels_last": torch.channels_last}


def step(x: Tensor, conv1: Tensor, conv2: Tensor, dense: Tensor) -> tuple[float, float]:
    """The milliseconds of the forward and of the backward pass."""
    conv1.grad = conv2.grad = dense.grad = None
    start = time.perf_counter()
    h = F.avg_pool2d(F.conv2d(x, conv1).relu(), 2)
    h = F.max_pool2d(F.conv2d(h, conv2).relu(), 2)
    loss = (h.flatten(1) @ dense).log_softmax(1).mean()
    middle = time.perf_counter()
    loss.backward()
    return (middle - start) * 1e3, (time.perf_counter() - middle) * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mode", choices=LAYOUTS, default="eager")
    layout = LAYOUTS[parser.parse_args().mode]

    def randn(*shape: int) -> Tensor:
        return torch.randn(shape).to(memory_format=layout)

    torch.manual_seed(0)
    weights = [w.requires_grad_() for w in (randn(32, 1, 3, 3), randn(64, 32, 3, 3), torch.randn(1600, 10))]
    _warmup, *steps = (step(randn(128, 1, 28, 28), *weights) for _ in range(1 + TIMED_STEPS))
    forward, backward = map(statistics.mean, zip(*steps, strict=True))
    print(json.dumps({"forward_ms": forward, "backward_ms": backward}))


if __name__ == "__main__":
    main()

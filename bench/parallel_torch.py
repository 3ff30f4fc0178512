"""One rank of PyTorch's DistributedDataParallel over Gloo, on the blocks and the step that resnet.cpp times."""

import argparse
import os
import time

import torch
import torch.distributed as dist
from peer_torch import Bottleneck
from timing import WARMUP_STEPS, positive
from torch.nn.parallel import DistributedDataParallel

BATCH = 8


def best_ms(layer: int, index: int, layout: torch.memory_format, tries: int) -> float:
    block = Bottleneck(layer, index).to(memory_format=layout)
    channels, side, _ = block.input_shape
    side = 112 if layer == 1 else side
    x = torch.randn(BATCH, channels, side, side).to(memory_format=layout).requires_grad_()
    upstream = torch.ones_like(block(x))
    model = DistributedDataParallel(block, broadcast_buffers=False, gradient_as_bucket_view=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=BATCH / 128)

    def step_ms() -> float:
        dist.barrier()
        start = time.perf_counter()
        x.grad = None
        optimizer.zero_grad()
        model(x).backward(upstream)
        optimizer.step()
        return (time.perf_counter() - start) * 1e3

    times = torch.tensor([step_ms() for _ in range(WARMUP_STEPS + tries)][WARMUP_STEPS:])
    dist.all_reduce(times, dist.ReduceOp.MAX)
    return float(times.min())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--meeting", required=True, help="a new file, through which the ranks find each other")
    parser.add_argument("--block", required=True, help="such as 2.1")
    parser.add_argument("--tries", type=positive, required=True)
    options = parser.parse_args()
    rank, ranks = int(os.environ["OMPI_COMM_WORLD_RANK"]), int(os.environ["OMPI_COMM_WORLD_SIZE"])
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{options.meeting}", rank=rank, world_size=ranks)
    layer, index = map(int, options.block.split("."))
    ms = min(best_ms(layer, index, layout, options.tries) for layout in (torch.contiguous_format, torch.channels_last))
    if rank == 0:
        print(options.block, "-", ms)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

"""Time the forward and backward passes of a small convolutional network, in this library and in PyTorch."""

import argparse
import sys

from processes import BENCH, TORCH_ENVIRONMENT, TORCH_LAYOUTS, RunError, add_program_option, peer_python, report_of
from tables import markdown_table

PASSES = ("forward_ms", "backward_ms")


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run mnist", description=__doc__)
    add_program_option(parser, "bench/mnist")
    program = parser.parse_args().program.resolve()

    python = peer_python()
    ours, kernels = report_of([program], PASSES)
    torch = {
        mode: report_of([python, BENCH / "mnist_torch.py", "--mode", mode], PASSES, TORCH_ENVIRONMENT)[0]
        for mode in TORCH_LAYOUTS
    }
    fastest = min(torch, key=lambda mode: sum(torch[mode].values()))
    theirs = torch[fastest]

    rows = [
        [name.removesuffix("_ms"), f"{ours[name]:.2f}", f"{theirs[name]:.2f}", f"{theirs[name] / ours[name]:.2f}x"]
        for name in PASSES
    ]
    print(markdown_table(["pass", "tinygrad.hpp ms", f"PyTorch {fastest} ms", "speed-up"], rows))
    print(f"\nThe kernels of one step:\n{kernels}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, RunError) as error:
        sys.exit(f"error: {error}")

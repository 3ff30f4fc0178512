"""Time ResNet-50's blocks on one rank and on several, one thread each, beside PyTorch's DistributedDataParallel."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from processes import BENCH, TORCH_ENVIRONMENT, Command, RunError, add_program_option, output_of, peer_python
from tables import markdown_table
from timing import positive

BLOCKS = [f"{layer}.{index}" for layer in range(1, 5) for index in (1, 2)]
ENVIRONMENT = {
    "TINYGRAD_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "PYTHONWARNINGS": "ignore::FutureWarning",
}


def ms_of(command: Command, environment: dict[str, str]) -> float:
    """Both programs end with a row of the block, its input and the best time."""
    return float(output_of(command, environment).splitlines()[-1].split()[2])


def one_round(options: argparse.Namespace, python: Path, block: str) -> list[float]:
    """The step of one rank, of several, of several with synced statistics, and of PyTorch's several."""
    mpirun: Command = ["mpirun", "--allow-run-as-root", "-n", str(options.ranks)]
    choice = ["--block", block, "--tries", str(options.tries)]
    ours: Command = [options.program, *choice]
    times = [ms_of(command, ENVIRONMENT) for command in (ours, [*mpirun, *ours], [*mpirun, *ours, "--synced"])]
    with tempfile.TemporaryDirectory() as folder:
        theirs: Command = [python, "-B", BENCH / "parallel_torch.py", "--meeting", f"{folder}/meeting", *choice]
        return [*times, ms_of([*mpirun, *theirs], ENVIRONMENT | TORCH_ENVIRONMENT)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run parallel", description=__doc__)
    parser.add_argument("blocks", nargs="*", default=BLOCKS, help="such as 2.1 (default: all eight)")
    parser.add_argument("--ranks", type=positive, default=2, help="at most one per core (default: %(default)s)")
    parser.add_argument("--rounds", type=positive, default=3, help="turns that each side gets (default: %(default)s)")
    parser.add_argument("--tries", type=positive, default=5, help="timed steps in a turn (default: %(default)s)")
    add_program_option(parser, "bench/resnet")
    options = parser.parse_args()

    python = peer_python()
    rows = []
    ratios = []
    for block in options.blocks:
        rounds = [one_round(options, python, block) for _ in range(options.rounds)]
        alone, several, synced, theirs = times = [min(column) for column in zip(*rounds, strict=True)]
        ratios.append([alone / several, alone / synced, theirs / several])
        rows.append([block, *(f"{ms:.1f}" for ms in times)])
        print(*rows[-1], file=sys.stderr)
    rows.append(["geometric mean", "", "", "", ""])
    ratios.append([statistics.geometric_mean(column) for column in zip(*ratios, strict=True)])
    for row, (scaling, synced_scaling, speed_up) in zip(rows, ratios, strict=True):
        row += [f"{scaling:.0%}", f"{synced_scaling:.0%}", f"{speed_up:.2f}x"]
    heads = ["block", "one rank ms", f"{options.ranks} ranks", "synced", "PyTorch DDP", "scaling", "synced", "speed-up"]
    print(markdown_table(heads, rows))


if __name__ == "__main__":
    try:
        main()
    except (OSError, RunError) as error:
        sys.exit(f"error: {error}")

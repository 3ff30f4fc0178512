"""Time every public operation and its gradient beside PyTorch, and list those at which this library does worst.

docs/benchmarks.md gives the method.
"""

import argparse
import json
import math
import statistics
import sys
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from processes import BENCH, TORCH_ENVIRONMENT, Command, RunError, add_program_option, output_of, peer_python
from tables import markdown_table
from timing import positive

CLIFF = 1.25  # times PyTorch's time


class Case(NamedTuple):
    expression: str
    size: str
    direction: str
    elements: int  # of the result, so that two sides that compute different things do not meet


Times = dict[Case, float]


def keep_best(times: Times, command: Command, environment: Mapping[str, str]) -> None:
    for line in map(json.loads, output_of(command, environment).splitlines()):
        case = Case(line["expression"], line["size"], line["pass"], line["elements"])
        times[case] = min(times.get(case, math.inf), line["ms"])


def report(ours: Times, theirs: Times, most: int) -> str:
    # A gradient that is all zeros may be missing on one side.
    if unmatched := [case for case in ours.keys() ^ theirs.keys() if case.direction == "forward"]:
        raise RunError(f"only one side has {unmatched[0]}")
    if not ours:
        raise RunError("no expression holds that text")
    shares = {case: ours[case] / theirs[case] for case in ours if case in theirs}
    worst = sorted(shares, key=shares.__getitem__, reverse=True)[:most]
    rows = [
        [
            f"`{case.expression}`",
            case.size,
            case.direction,
            f"{ours[case]:.4f}",
            f"{theirs[case]:.4f}",
            f"{shares[case]:.2f}",
        ]
        for case in worst
    ]
    by_size = defaultdict(list)
    for case, share in shares.items():
        by_size[case.size].append(share)
    totals = [
        [size, str(len(found)), f"{statistics.geometric_mean(found):.2f}", str(sum(share > CLIFF for share in found))]
        for size, found in by_size.items()
    ]
    return "\n\n".join(
        [
            markdown_table(["operation", "size", "pass", "ms", "PyTorch ms", "share of its time"], rows),
            markdown_table(["size", "cases", "geometric mean of the shares", f"over {CLIFF}"], totals),
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run operations", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the expressions that hold this text")
    parser.add_argument("--size", choices=("small", "odd", "large"), help="(default: all)")
    parser.add_argument("--worst", type=positive, default=30, metavar="N", help="rows to list (default: %(default)s)")
    parser.add_argument("--threads", type=positive, default=2, help="for both sides (default: %(default)s)")
    parser.add_argument("--rounds", type=positive, default=3, help="(default: %(default)s)")
    add_program_option(parser, "bench/operations")
    options = parser.parse_args()
    threads = str(options.threads)
    arguments = ["--seconds", "0.02", *(["--size", options.size] if options.size else []), "--", options.pattern]
    peer: Command = [peer_python(), "-B", BENCH / "peer_operations.py", "--threads", threads, *arguments]
    ours: Times = {}
    theirs: Times = {}
    for _ in range(options.rounds):
        keep_best(ours, [options.program, *arguments], {"TINYGRAD_THREADS": threads})
        keep_best(theirs, peer, TORCH_ENVIRONMENT)
    print(report(ours, theirs, options.worst))


if __name__ == "__main__":
    try:
        main()
    except RunError as error:
        sys.exit(f"error: {error}")

"""Compare the exported GPT-2 training program with the library: its losses, its step and the time to compile it."""

import argparse
import re
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from processes import BENCH, BUILD, Command, RunError, add_program_option, output_of, quoted
from tables import markdown_table
from timing import WARMUP_STEPS, positive

STEPS = 10
LARGEST_DIFFERENCE = 1e-3


@dataclass
class Run:
    ms: float
    losses: list[float]


def run_of(command: Command) -> Run:
    steps = re.findall(r"^step \d+ +(\S+) ms +(\S+)$", output_of(command), re.MULTILINE)
    if len(steps) != STEPS:
        raise RunError(f"{quoted(command)} printed {len(steps)} steps, not {STEPS}")
    return Run(statistics.median(float(ms) for ms, _ in steps[WARMUP_STEPS:]), [float(loss) for _, loss in steps])


def compare(options: argparse.Namespace, stem: Path) -> None:
    export: Command = [options.program, "--weights", options.weights, "--text", options.text, "--out", stem]
    print(*output_of(export).splitlines()[-3:-1], sep="\n")
    start = time.perf_counter()
    output_of([options.cc, "-O2", "-march=native", "-fopenmp", f"{stem}.c", "-lm", "-o", stem])
    print(f"{options.cc} took {time.perf_counter() - start:.1f} s")

    steps = ["--steps", str(STEPS)]
    rows = []
    differences = []
    for turn in range(options.rounds):
        library = run_of([*export, *steps])
        ours = run_of([stem, *steps, "--load", f"{stem}.safetensors", f"{stem}.tokens", f"{stem}.targets"])
        differences += [abs(a - b) for a, b in zip(library.losses, ours.losses, strict=True)]
        rows.append([str(turn + 1), f"{library.ms:.0f}", f"{ours.ms:.0f}", f"{ours.ms / library.ms:.2f}x"])
    print(markdown_table(["round", "library ms", "export ms", "ratio"], rows))
    print(f"losses: {ours.losses[0]:.4f} to {ours.losses[-1]:.4f}, at most {max(differences):.1e} from the library's")
    if not all(difference <= LARGEST_DIFFERENCE for difference in differences):
        raise RunError(f"the losses differ by more than {LARGEST_DIFFERENCE}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run export", description=__doc__)
    parser.add_argument("--weights", type=Path, required=True, help="a Hugging Face folder of GPT-2")
    text = BENCH.parent / "docs/operations.md"
    parser.add_argument("--text", type=Path, default=text, help="the text to train on (default: %(default)s)")
    parser.add_argument("--cc", default="cc", help="the C compiler (default: %(default)s)")
    parser.add_argument("--rounds", type=positive, default=3, help="turns that each side gets (default: %(default)s)")
    add_program_option(parser, "examples/export_gpt2")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:  # The state takes 1.5 GB, and /tmp may be in memory.
        compare(options, Path(folder) / "gpt2")


if __name__ == "__main__":
    try:
        main()
    except (OSError, RunError) as error:
        sys.exit(f"error: {error}")

"""Time workloads on a GPU in this library and in PyTorch, in turns, and print one report.

PyTorch is that of the interpreter which runs this. A side times all its workloads in one process, as starting costs
more than measuring. Our side runs on TINYGRAD_DEVICE, by default CUDA.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, fields

from gpu_results import COPY, OURS_TF32, TORCH, Results, Run, is_stream, large_steps, markdown_report, name_for
from peer_results import OURS
from processes import BENCH, Command, RunError, add_program_option, output_of
from timing import positive

OUT_OF_TIME = "the time limit was reached"


@dataclass(frozen=True)
class Side:
    """A program that takes names of workloads last, and prints JSON lines for each in turn."""

    name: str
    command: Command
    environment: dict[str, str] = field(default_factory=dict)

    def time(self, workloads: list[str], seconds: float, deadline: float) -> list[Run]:
        """Every workload gets a run. After a crash, a new process takes those that are left."""
        left = list(dict.fromkeys(name_for(self.name, workload) for workload in workloads))
        runs: list[Run] = []
        while left:
            output, ending = self.output(["--seconds", str(seconds), *left], deadline)
            runs += self.runs_in(output)
            left = [workload for workload in left if all(run.workload != workload for run in runs)]
            lost = left if ending == OUT_OF_TIME else left[:1]
            if not left and ending and not any(run.error for run in runs):
                lost = [runs[-1].workload]
            runs += [Run(self.name, workload, ending or "it printed no result") for workload in lost]
            left = left[len(lost) :]
        return runs

    def output(self, arguments: list[str], deadline: float) -> tuple[bytes, str | None]:
        """What the program printed, and how it ended if not well."""
        command, environment = [*self.command, *arguments], os.environ | self.environment
        limit = deadline - time.monotonic()
        if limit <= 0:
            return b"", OUT_OF_TIME
        try:
            result = subprocess.run(command, env=environment, stdout=subprocess.PIPE, timeout=limit, check=False)
        except subprocess.TimeoutExpired as expired:
            return expired.stdout or b"", OUT_OF_TIME
        return result.stdout, f"the process ended with status {result.returncode}" if result.returncode else None

    def runs_in(self, output: bytes) -> list[Run]:
        lines = (line for line in output.splitlines() if line.startswith(b'{"workload"') and line.endswith(b"}"))
        known = {each.name for each in fields(Run)}
        return [Run(self.name, **{k: v for k, v in json.loads(line).items() if k in known}) for line in lines]


def progress(text: str) -> None:
    print(f"{time.strftime('%X')} {text}", file=sys.stderr, flush=True)


def warm_cache(turns: list[tuple[Side, list[str]]], deadline: float) -> None:
    """Compiles our kernels on all cores. A failure here comes again when it is timed."""
    searches = os.environ.get("TINYGRAD_BEAM", "0") not in ("", "0")  # Its timings need an idle device.
    with ThreadPoolExecutor(1 if searches else len(os.sched_getaffinity(0))) as pool:
        for side, workloads in turns:
            for workload in reversed(workloads):  # The models come last, and take longest.
                pool.submit(side.time, [workload], 0, deadline)


def next_share(deadline: float, shares_left: int) -> float:
    """The end of an equal share of the time that is left, so that a slow side cannot cost the other its turn."""
    now = time.monotonic()
    return now + (deadline - now) / shares_left


def take_turns(turns: list[tuple[Side, list[str]]], rounds: int, seconds: float, deadline: float) -> Results:
    results = Results([])
    for index in range(rounds):
        for position, (side, workloads) in enumerate(turns):
            progress(f"round {index + 1} of {rounds}: {side.name}")
            results.runs.extend(side.time(workloads, seconds, next_share(deadline, len(turns) - position)))
    return results


def torch_side(device: str) -> Side:
    variants = ["--mode", "eager", "--mode", "channels_last", "--precision", "float32", "--precision", "default"]
    return Side(TORCH, [sys.executable, "-B", BENCH / "peer_torch.py", "--device", device, *variants])


def command_line() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="bench/run gpu", description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "workloads",
        nargs="*",
        metavar="WORKLOAD",
        help="names from `bench/run workloads --list` or `--list-large` (default: all); "
        "naming any stream_ workload also runs stream_copy, to which it is compared",
    )
    parser.add_argument("--rounds", type=positive, default=2, help="turns that each side gets (default: %(default)s)")
    parser.add_argument(
        "--seconds",
        type=float,
        default=0.3,
        help="how long each measurement lasts, with at least five steps (default: %(default)s)",
    )
    parser.add_argument(
        "--limit",
        type=float,
        default=3600,
        help="seconds after which a workload that has not run counts as failed; filling the kernel cache may take a "
        "third of them, and each side an equal share of the rest (default: %(default)s)",
    )
    parser.add_argument(
        "--torch",
        choices=("cuda", "cpu", "none"),
        default="cuda",
        help="PyTorch's device, or none to time only this library (default: %(default)s)",
    )
    parser.add_argument(
        "--tf32",
        action="store_true",
        help="also time our steps with TINYGRAD_TF32=1; the speed-ups remain those of float32",
    )
    add_program_option(parser, "bench/workloads")
    return parser


def main() -> None:
    parser = command_line()
    args = parser.parse_intermixed_args()
    deadline = time.monotonic() + args.limit
    program = args.program.resolve()
    steps, large = (output_of([program, option]).split() for option in ("--list", "--list-large"))
    if unknown := set(args.workloads) - {*steps, *large}:
        parser.error(f"there is no workload {min(unknown)}; choose from {', '.join(steps + large)}")
    if args.workloads:
        chosen = {*args.workloads, *([COPY] if any(map(is_stream, args.workloads)) else [])}
        steps, large = ([name for name in names if name in chosen] for names in (steps, large))

    slowest = large_steps(large)  # last, where running out of time costs no other workload
    in_order = [name for name in large if name not in slowest] + steps + slowest
    device = os.environ.get("TINYGRAD_DEVICE") or "CUDA"
    turns = [(Side(OURS, [program], {"TINYGRAD_DEVICE": device, "TINYGRAD_TF32": "0"}), in_order)]
    if args.tf32:
        turns.append((Side(OURS_TF32, [program], {"TINYGRAD_DEVICE": device, "TINYGRAD_TF32": "1"}), steps))
    progress("filling the kernel cache")
    warm_cache(turns, next_share(deadline, 3))
    if args.torch != "none":
        turns.append((torch_side(args.torch), in_order))
    results = take_turns(turns, args.rounds, args.seconds, deadline)
    progress("done")
    theirs = "PyTorch was not run" if args.torch == "none" else f"PyTorch on {args.torch}"
    print(f"{OURS} on {device}; {theirs}.\n\n{markdown_report(results, steps, large)}")
    sys.exit(1 if results.failures() else 0)


if __name__ == "__main__":
    try:
        main()
    except (OSError, RunError) as error:
        sys.exit(f"error: {error}")

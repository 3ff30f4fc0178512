"""Time workloads in this library and in PyTorch, in turns, and compare their best steps.

Taking turns spreads a noisy machine's slow spells over both sides, and the best step is the one least disturbed.
PyTorch is installed once, into the user's cache folder.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import venv
from dataclasses import asdict, dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
OURS = "tinygrad.hpp"
TORCH_MODES = ("eager", "channels_last")

# Keeps glibc from returning freed tensors to the system, which would cost PyTorch page faults in every step.
TORCH_TUNABLES = "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184"


@dataclass(frozen=True)
class Timing:
    """What one process reports."""

    ms: float
    min_ms: float
    first_step_s: float
    peak_rss_mb: float


Rounds = dict[str, list[Timing]]  # By side: OURS, or one of TORCH_MODES.


def output_of(*command: str | Path, **environment: str) -> str:
    return subprocess.run(command, env=os.environ | environment, stdout=subprocess.PIPE, text=True, check=True).stdout


def timing_of(*command: str | Path, **environment: str) -> Timing:
    report = json.loads(output_of(*command, **environment).splitlines()[-1])
    return Timing(report["ms"], report["min_ms"], report["first_step_s"], report["peak_rss_mb"])


def torch_version(python: Path) -> str | None:
    if not python.exists():
        return None
    query = "from importlib.metadata import version; print(version('torch'))"
    result = subprocess.run([python, "-c", query], capture_output=True, text=True, check=False)
    return result.stdout.strip() if result.returncode == 0 else None


def python_with_torch() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tinygrad-peer"
    python = folder / "bin" / "python"
    if torch_version(python) is None:
        print(f"Installing PyTorch into {folder}", file=sys.stderr)
        venv.create(folder, with_pip=True, symlinks=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "torch", "numpy"], stdout=sys.stderr, check=True)
    return python


def measure(workload: str, rounds: int, program: Path, python: Path) -> Rounds:
    timings: Rounds = {side: [] for side in (OURS, *TORCH_MODES)}
    script = ROOT / "bench" / "peer_torch.py"
    for index in range(rounds):
        print(f"{workload}: round {index + 1} of {rounds}", file=sys.stderr)
        timings[OURS].append(timing_of(program, workload))
        for mode in TORCH_MODES:
            timings[mode].append(timing_of(python, script, workload, "--mode", mode, GLIBC_TUNABLES=TORCH_TUNABLES))
    return timings


def best_ms(timings: Rounds, *sides: str) -> float:
    return min(timing.min_ms for side in sides for timing in timings[side])


def time_ratio(timings: Rounds) -> float:
    """Our best step over PyTorch's best in any mode: below 1, we are faster."""
    return best_ms(timings, OURS) / best_ms(timings, *TORCH_MODES)


def markdown_table(results: dict[str, Rounds]) -> str:
    heading = ["workload", f"{OURS} ms", *(f"PyTorch {mode} ms" for mode in TORCH_MODES), "our time / PyTorch's best"]
    rows = [heading, ["---", *["---:"] * (len(heading) - 1)]]
    for workload, timings in results.items():
        steps = [f"{best_ms(timings, side):.5g}" for side in (OURS, *TORCH_MODES)]
        rows.append([workload, *steps, f"{time_ratio(timings):.2f}"])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def processor_name() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()


def json_report(results: dict[str, Rounds], python: Path) -> str:
    workloads = {
        workload: {
            "time_ratio": time_ratio(timings),
            "rounds": {side: [asdict(timing) for timing in rounds] for side, rounds in timings.items()},
        }
        for workload, timings in results.items()
    }
    machine = {"processor": processor_name(), "cpus": len(os.sched_getaffinity(0)), "torch": torch_version(python)}
    return json.dumps({**machine, "workloads": workloads}, indent=2) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run peer", description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help="default: all")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each side gets (default: %(default)s)")
    parser.add_argument("--program", type=Path, default=ROOT / "build/bench/workloads", help="our side")
    parser.add_argument("--json", type=Path, default=ROOT / "build/peer.json", help="where every timing is written")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")

    program = args.program.resolve()
    known = output_of(program, "--list").split()
    for workload in args.workloads:
        if workload not in known:
            parser.error(f"there is no workload {workload}; choose from {', '.join(known)}")

    python = python_with_torch()
    results = {workload: measure(workload, args.rounds, program, python) for workload in args.workloads or known}
    print(markdown_table(results))
    args.json.write_text(json_report(results, python))
    print(f"Every round is in {args.json}", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")

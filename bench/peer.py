"""Time workloads in this library and in PyTorch or ONNX Runtime, in turns, and compare their best steps.

Taking turns spreads a noisy machine's slow spells over both sides, and the best step is the one least disturbed.
The peers are installed once, into the user's cache folder. docs/benchmarks.md describes the workloads and the tables.
"""

import argparse
import json
import os
import platform
import sys
import tempfile
from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path

from peer_results import (
    COMPILED_TORCH,
    ONNX_RUNTIME,
    OURS,
    PYTHON_TINYGRAD,
    SHORT_CACHE,
    Comparison,
    Results,
    Runs,
    Timing,
    json_report,
    markdown_report,
    sequence_report,
    torch_side,
)
from processes import (
    BENCH,
    BUILD,
    TORCH_ENVIRONMENT,
    TORCH_LAYOUTS,
    Command,
    RunError,
    add_program_option,
    installed_version,
    output_of,
    peer_python,
    report_of,
)

IN_ONNX_RUNTIME = ("minilm_stream", "whisper_encoder")
LONG_CACHE_WORKLOAD, SHORT_CACHE_WORKLOAD = "cache_8192", "cache_64"  # The second is the peer of the first.


@dataclass(frozen=True)
class Side:
    """A program that takes the name of a workload last, and prints a Timing."""

    name: str
    command: Command
    cache_variable: str | None = None  # Where it is told to keep its kernels, if it compiles any.
    environment: dict[str, str] = field(default_factory=dict)
    workload: str | None = None  # What it runs in place of the one that is compared.

    def time(self, workload: str, caches: Path) -> Timing:
        if self.name != OURS:
            workload = self.workload or workload.removesuffix("_zero_grad")  # Only our side has that variant.
        cache = {self.cache_variable: str(caches / self.cache_variable)} if self.cache_variable else {}
        required = [figure.name for figure in fields(Timing) if figure.default is MISSING]
        optional = [figure.name for figure in fields(Timing) if figure.default is not MISSING]
        figures, _ = report_of([*self.command, workload], required, self.environment | cache, optional)
        return Timing(**figures)


def chosen_sides(program: Path, python: Path, *, with_compile: bool, with_tinygrad: bool) -> list[Side]:
    torch: Command = [python, BENCH / "peer_torch.py", "--mode"]
    sides = [Side(OURS, [program], "TINYGRAD_CACHE")]
    sides += [Side(torch_side(mode), [*torch, mode], None, TORCH_ENVIRONMENT) for mode in TORCH_LAYOUTS]
    if with_compile:
        sides.append(Side(COMPILED_TORCH, [*torch, "compile"], "TORCHINDUCTOR_CACHE_DIR", TORCH_ENVIRONMENT))
    if with_tinygrad:
        sides.append(Side(PYTHON_TINYGRAD, [python, BENCH / "peer_tinygrad.py"], "CACHEDB"))
    return sides


def sequence_sides(workload: str, program: Path, python: Path) -> list[Side]:
    if workload == LONG_CACHE_WORKLOAD:
        peer = Side(SHORT_CACHE, [program], "TINYGRAD_CACHE", workload=SHORT_CACHE_WORKLOAD)
    elif workload in IN_ONNX_RUNTIME:
        peer = Side(ONNX_RUNTIME, [python, "-B", BENCH / "peer_onnx.py"], "PEER_ONNX_MODELS")
    else:
        peer = Side(torch_side("eager"), [python, BENCH / "peer_torch.py"], None, TORCH_ENVIRONMENT)
    return [Side(OURS, [program], "TINYGRAD_CACHE"), peer]


def compare(workload: str, sides: list[Side], rounds: int) -> Comparison:
    """A side that compiles first runs once with an empty cache. One that fails sits out the remaining rounds."""
    comparison = {side.name: Runs() for side in sides}
    with tempfile.TemporaryDirectory(prefix="tinygrad-peer-") as caches:
        for index in range(rounds):
            print(f"{workload}: round {index + 1} of {rounds}", file=sys.stderr)
            for side in sides:
                runs = comparison[side.name]
                if runs.failure:
                    continue
                try:
                    if index == 0 and side.cache_variable:
                        runs.empty_cache = side.time(workload, Path(caches))
                    runs.rounds.append(side.time(workload, Path(caches)))
                except RunError as error:
                    runs.failure = f"{side.name} failed on {workload}: {error}"
                    print(runs.failure, file=sys.stderr)
    return comparison


def processor_name() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()


def command_line() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="bench/run peer", description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "workloads",
        nargs="*",
        metavar="WORKLOAD",
        help="names from `bench/run workloads --list`, `--list-bfloat16`, `--list-sequences` or "
        "`--list-large` (default: those of --list and --list-sequences)",
    )
    parser.add_argument("--rounds", type=int, default=3, help="turns that each side gets (default: %(default)s)")
    parser.add_argument("--bfloat16", action="store_true", help="also time the workloads in mixed precision")
    parser.add_argument("--compile", action="store_true", help="also time torch.compile, in channels_last layout")
    parser.add_argument(
        "--tinygrad",
        action="store_true",
        help="also time the Python tinygrad, on its CPU backend; its own variables, such as BEAM, apply",
    )
    add_program_option(parser, "bench/workloads")
    parser.add_argument(
        "--json", type=Path, default=BUILD / "peer.json", help="where every timing is written (default: %(default)s)"
    )
    return parser


def main() -> None:
    parser = command_line()
    args = parser.parse_intermixed_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if args.bfloat16 and args.tinygrad:
        parser.error("the Python tinygrad's side has no workloads in mixed precision")
    if not args.json.parent.is_dir():
        parser.error(f"--json: there is no folder {args.json.parent}")

    program = args.program.resolve()
    usual = output_of([program, "--list"]).split()
    sequences = [name for name in output_of([program, "--list-sequences"]).split() if name != SHORT_CACHE_WORKLOAD]
    mixed = output_of([program, "--list-bfloat16"]).split()
    known = usual + mixed + sequences + output_of([program, "--list-large"]).split()
    for workload in args.workloads:
        if workload not in known:
            parser.error(f"there is no workload {workload}; choose from {', '.join(known)}")

    workloads = (args.workloads or usual + sequences) + (mixed if args.bfloat16 else [])
    with_onnx = any(workload in IN_ONNX_RUNTIME for workload in workloads)
    python = peer_python(with_tinygrad=args.tinygrad, with_onnx=with_onnx)
    sides = chosen_sides(program, python, with_compile=args.compile, with_tinygrad=args.tinygrad)
    machine = {"processor": processor_name(), "cpus": len(os.sched_getaffinity(0))}
    packages = ["torch", *(["onnxruntime"] if with_onnx else []), *(["tinygrad"] if args.tinygrad else [])]
    versions = {package: installed_version(python, package) for package in packages}

    results: Results = {}
    for workload in workloads:
        turns = sequence_sides(workload, program, python) if workload in sequences else sides
        results[workload] = compare(workload, turns, args.rounds)
        # Written as it grows, so that an interrupted run keeps what it finished.
        args.json.write_text(json.dumps({**machine, **versions, "workloads": json_report(results)}, indent=2) + "\n")

    libraries = ", ".join(f"{name} {version}" for name, version in versions.items())
    print(f"{machine['processor']}, {machine['cpus']} CPUs, {libraries}")
    for report, is_for_sequences in ((markdown_report, False), (sequence_report, True)):
        if part := {name: runs for name, runs in results.items() if (name in sequences) == is_for_sequences}:
            print(f"\n{report(part)}", flush=True)
    print(f"Every round is in {args.json}", file=sys.stderr)
    failures = [runs.failure for comparison in results.values() for runs in comparison.values() if runs.failure]
    if failures:
        sys.exit("\n".join(f"error: {failure}" for failure in failures))


if __name__ == "__main__":
    try:
        main()
    except (OSError, RunError) as error:
        sys.exit(f"error: {error}")

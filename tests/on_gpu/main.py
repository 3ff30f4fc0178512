"""Run a smoke test, the benchmarks, the tests and compute-sanitizer on an NVIDIA GPU, and write one report.

It needs no network. With --pack, another machine builds the programs beforehand, so that the GPU does not wait.
"""

import argparse
import os
import sys
import time
from pathlib import Path

from building import PORTABLE_OPTIONS, Build, Programs
from commands import CORES, ROOT, run
from packing import PACK, UnusablePackError, pack, unpack
from parts import PARTS, Run, targets_for
from report import Report

GROUPS = ["gpu", "tensor", "nn", "compiler", "models", "quantized", "numerical"]
USUAL_BUILD = ROOT / "build/on-gpu"
BUILD_SHARE = 0.55  # of --limit, at most


def heading(args: argparse.Namespace) -> str:
    if args.rehearse:
        return f"A rehearsal on {args.device}. Its timings say nothing about a GPU."
    cards = run(["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"], time.monotonic() + 20)
    found = "nvidia-smi shows none" if cards.problem else "; ".join(dict.fromkeys(cards.output.splitlines()))
    return f"On {args.device}. GPU and driver: {found}. CPUs: {CORES}."


def build_here(build: Build, targets: list[str], report: Report, deadline: float) -> Programs:
    options = [*PORTABLE_OPTIONS, f"-DCMAKE_INCLUDE_PATH={PACK}", "-DCMAKE_LIBRARY_PATH=/usr/local/cuda/lib64"]
    configured = run(build.configure_command(*(options if build.is_new() else [])), deadline)
    report.add("configure", [configured])
    if configured.problem or not (targets := build.configured(targets)):
        return {}
    for program in build.programs(targets).values():
        program.unlink()  # Or an old one would stand in for one that fails to build.
    report.add("build", [run(build.make_command(targets), deadline)])
    return build.programs(targets)


def unpacked(targets: list[str], report: Report) -> Programs | None:
    start = time.monotonic()
    try:
        programs = unpack(targets, USUAL_BUILD / "unpacked")
    except UnusablePackError as reason:
        report.add_row("pack", "**not used**", "", f"{reason}; `tests/on-gpu --pack` would save building here")
        return None
    report.add_row("pack", "unpacked", f"{time.monotonic() - start:.0f}", "")
    return programs


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def command_line() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tests/on-gpu", description=__doc__, allow_abbrev=False)
    parser.add_argument("--pack", action="store_true", help=f"only build the programs, and put them in {PACK.name}/")
    parser.add_argument("--rehearse", action="store_true", help="for a fake: short tests and one tiny benchmark")
    parser.add_argument("--report", type=Path, default=ROOT / "build/gpu-report.md", help="its .log goes beside it")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="default: all")
    parser.add_argument("--groups", nargs="+", default=GROUPS, metavar="FOLDER", help="of tests/; default: %(default)s")
    parser.add_argument("--sample", type=positive, metavar="N", help="run only N test cases of each group")
    parser.add_argument("--bench", metavar="ARGUMENTS", help="for bench/gpu.py, as in --bench='mnist --rounds 2'")
    parser.add_argument("--limit", type=float, help="seconds for everything (default: 525; 7200 for a rehearsal)")
    parser.add_argument("--build", type=Path, help="build there rather than use the pack (default: build/on-gpu)")
    parser.add_argument("--device", default="CUDA")
    return parser


def main() -> None:
    parser = command_line()
    args = parser.parse_args()
    for group in args.groups:
        if not any((ROOT / "tests" / group).glob("*.cpp")):
            parser.error(f"--groups: tests/{group} holds no tests")
    may_unpack = args.build is None
    args.build = (args.build or USUAL_BUILD).resolve()
    parts = [part for part in PARTS if part in args.only]
    targets = targets_for(parts, args.groups, args.device)
    if args.pack:
        pack(Build(args.build), targets)
        return

    start = time.monotonic()
    limit = args.limit or (7200 if args.rehearse else 525)
    os.environ.setdefault("TINYGRAD_CACHE", str(args.build / "kernel-cache"))
    report = Report(args.report.resolve(), heading(args))
    programs = unpacked(targets, report) if may_unpack else None
    if programs is None:
        programs = build_here(Build(args.build), targets, report, start + BUILD_SHARE * limit)
    Run(args, programs, report).run_parts(parts, start + limit)
    report.finish(time.monotonic() - start)
    print(report.text(), end="")
    sys.exit(1 if report.failures else 0)


if __name__ == "__main__":
    main()

"""Run the tests, compute-sanitizer and the benchmarks on an NVIDIA GPU, and write one report.

It needs CMake, a compiler and PyTorch, but no network: --pack, on another machine, gathers the headers.
"""

import argparse
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKED = ROOT / ".on-gpu"
CORES = len(os.sched_getaffinity(0))

NEEDED_HEADERS = ("boost/hana", "doctest", "dlpack")
HEADERS_FOR_MODELS = ("CLI", "nlohmann")
GROUPS = ("gpu", "tensor", "nn", "compiler", "models")
PARTS = ("tests", "sanitizer", "benchmarks")

# The most that each may take, as a share of --limit. The benchmarks get what is left.
BUILD_SHARE, TESTS_SHARE, SANITIZER_SHARE = 0.45, 0.3, 0.12

SANITIZER_TOOLS = ("memcheck", "racecheck")


def pack() -> None:
    shutil.rmtree(PACKED, ignore_errors=True)
    for name in NEEDED_HEADERS + HEADERS_FOR_MODELS:
        found = [path for prefix in ("/usr/local", "/usr") if (path := Path(prefix, "include", name)).is_dir()]
        if found:
            shutil.copytree(found[0], PACKED / name)
        elif name in NEEDED_HEADERS:
            sys.exit(f"error: the headers {name}/ are not installed; tests/run installs them")
    print(f"Take {PACKED} along with the repository")


@dataclass
class Process:
    """A command that has ended."""

    command: str
    output: str
    problem: str | None
    seconds: float
    stdout: str = ""


def run(command: list, deadline: float, *, keep_stdout: bool = False) -> Process:
    """`timeout` ends the command's children too."""
    words, start = list(map(str, command)), time.monotonic()
    if deadline - start < 1:
        return Process(shlex.join(words), "", "no time was left", 0)
    result = subprocess.run(
        ["timeout", "--kill-after=2", f"{deadline - start:.1f}", *words],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE if keep_stdout else subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )
    problem = {0: None, 124: "out of time"}.get(result.returncode, f"exit status {result.returncode}")
    output = (result.stderr or "") + result.stdout
    return Process(shlex.join(words), output, problem, time.monotonic() - start, result.stdout)


@dataclass
class Report:
    """Rewritten after each part, so that a run which is cut short leaves what it finished."""

    path: Path
    heading: str
    rows: list[str] = field(default_factory=list)
    sections: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    ending: str = "Unfinished."

    @property
    def log(self) -> Path:
        return self.path.with_suffix(".log")

    def add(self, part: str, processes: list[Process], note: str = "") -> None:
        with self.log.open("a") as log:
            for each in processes:
                log.write(f"==== {part}, {each.seconds:.0f} s, {each.problem or 'passed'}: {each.command}\n")
                log.write(f"{each.output}\n")
        failed = [each for each in processes if each.problem]
        for each in failed[:3]:
            tail = "\n".join(line[:200] for line in each.output.splitlines()[-25:])
            self.failures.append(f"## {part}: {each.problem}\n\n`{each.command}`\n\n```\n{tail}\n```")
        if failed:
            note = f"{len(failed)} of {len(processes)} processes: {', '.join(sorted({p.problem for p in failed}))}"
        longest = max(each.seconds for each in processes)
        self.add_row(part, "**failed**" if failed else "passed", f"{longest:.0f}", note)

    def skip(self, part: str, reason: str) -> None:
        self.add_row(part, "skipped", "", reason)

    def add_row(self, *cells: str) -> None:
        self.rows.append(f"| {' | '.join(cells)} |")
        print(time.strftime("%X"), self.rows[-1], file=sys.stderr, flush=True)
        self.path.write_text(self.text())

    def text(self) -> str:
        table = "\n".join(["| part | result | longest process, s | |", "|---|---|---:|---|", *self.rows])
        return "\n\n".join([self.heading, *self.failures, "## Summary", table, self.ending, *self.sections]) + "\n"


class Check:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.build: Path = args.build.resolve()
        self.start = time.monotonic()
        self.end = self.start + (args.limit or (3600 if args.rehearse else 525))
        self.report = Report(args.report.resolve(), self.heading())
        self.report.path.parent.mkdir(parents=True, exist_ok=True)
        self.report.log.write_text("")

    def heading(self) -> str:
        if self.args.rehearse:
            return f"# Rehearsal on {self.args.device}\n\nIts timings say nothing about a GPU."
        cards = run(["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"], self.deadline(0.05))
        found = "nvidia-smi shows none" if cards.problem else cards.output.strip()
        return f"# Report on {self.args.device}\n\nGPU and driver: {found}. CPUs: {CORES}."

    def deadline(self, share: float) -> float:
        return min(time.monotonic() + share * (self.end - self.start), self.end)

    def program(self, group: str) -> Path:
        return self.build / "tests" / f"test_{group}"

    def configure(self) -> Process:
        """Another compiler's new warnings are not worth a failed run."""
        options = ["-DCMAKE_CXX_FLAGS=-w", f"-DCMAKE_INCLUDE_PATH={PACKED}"]
        options += ["-DTINYGRAD_LIBCLANG=OFF", "-DTINYGRAD_OPENCL_MODULE=OFF"]
        options += ["-G", "Ninja"] if shutil.which("ninja") else []
        is_new = not (self.build / "CMakeCache.txt").exists()
        return run(["cmake", "-S", ROOT, "-B", self.build, *(options if is_new else [])], self.deadline(0.1))

    def make(self, programs: dict[str, Path]) -> Process:
        """Takes programs by target. One that fails to build is absent afterwards, and stops no other."""
        for program in programs.values():
            program.unlink(missing_ok=True)
        keep_going = ["-k", "0"] if (self.build / "build.ninja").exists() else ["-k"]
        jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or CORES
        command = ["cmake", "--build", self.build, "--parallel", jobs, "--target", *programs, "--", *keep_going]
        return run(command, self.deadline(BUILD_SHARE))

    def build_tests(self, wanted: list[str]) -> list[str]:
        """Returns the groups that can run."""
        commands = (self.build / "compile_commands.json").read_text()
        groups = [group for group in wanted if group == "gpu" or f"/test_{group}.dir/" in commands]
        if groups:
            self.report.add("build tests", [self.make({f"test_{group}": self.program(group) for group in groups})])
        built = [group for group in groups if self.program(group).exists()]
        for group in wanted:
            if group not in built:
                self.report.skip(f"tests/{group}", "it did not build" if group in groups else "its headers are missing")
        return built

    def shards(self, command: list, most: int) -> tuple[list[list], int]:
        """Commands that between them run each test case once, and the number of cases."""
        counted = re.search(r"filters: (\d+)", run([*command, "--count"], self.deadline(0.05)).output)
        count = int(counted[1]) if counted else 0
        size = max(math.ceil(count / most), 1)
        ranges = [[f"--first={first + 1}", f"--last={first + size}"] for first in range(0, count, size)]
        return [[*command, "--duration", *cases] for cases in ranges or [[]]], count

    def run_parts(self, parts: dict[str, tuple[list[list], int]], share: float) -> None:
        """Runs the shards of all parts on all cores."""
        deadline = self.deadline(share)
        with ThreadPoolExecutor(CORES) as pool:
            started = {part: [pool.submit(run, each, deadline) for each in parts[part][0]] for part in parts}
            for part, futures in started.items():
                processes = [future.result() for future in futures]
                for each in processes:
                    each.problem = each.problem or problem_in(each.output)
                if part in SANITIZER_TOOLS and not any("SUMMARY: " in each.output for each in processes):
                    processes[0].problem = processes[0].problem or "the sanitizer gave no summary"
                self.report.add(part, processes, f"{parts[part][1]} test cases")

    def run_tests(self, groups: list[str]) -> None:
        options = ["--test-suite-exclude=long"] if self.args.rehearse else []
        parts = {f"tests/{group}": self.shards([self.program(group), *options], CORES) for group in groups}
        self.run_parts(parts, TESTS_SHARE)

    def run_sanitizer(self, groups: list[str]) -> None:
        sanitizer = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path="/usr/local/cuda/bin")
        if self.args.rehearse or not sanitizer or "gpu" not in groups:
            self.report.skip("compute-sanitizer", "it needs a real GPU, the CUDA toolkit and tests/gpu")
            return
        cores_per_tool = math.ceil(CORES / len(SANITIZER_TOOLS))
        commands, count = self.shards([self.program("gpu"), "--test-suite-exclude=long"], cores_per_tool)
        # Some tests provoke errors from the driver, and some never reach it.
        options = ["--error-exitcode=99", "--report-api-errors=no", "--require-cuda-init=no", "--print-limit=10"]
        parts = {
            tool: ([[sanitizer, f"--tool={tool}", *options, *command] for command in commands], count)
            for tool in SANITIZER_TOOLS
        }
        self.run_parts(parts, SANITIZER_SHARE)

    def find_torch(self) -> Process:
        query = "import torch; print(f'PyTorch {torch.__version__} on {torch.cuda.get_device_name()}.')"
        return run([sys.executable, "-c", query], self.deadline(0.2), keep_stdout=True)

    def run_benchmarks(self, program: Path, torch: Process) -> None:
        options = ["--program", program, "--rounds=1", f"--limit={self.end - time.monotonic() - 5:.0f}"]
        if torch.problem:
            self.report.skip("PyTorch", "python3 has none that finds a GPU")
            options += ["--torch=none"]
        options += shlex.split(self.args.bench or ("tiny" if self.args.rehearse else ""))
        timed = run([sys.executable, "-B", ROOT / "bench/gpu.py", *options], self.end, keep_stdout=True)
        self.report.sections += ["## Benchmarks", (torch.stdout + timed.stdout).strip()]
        self.report.add("benchmarks", [timed])

    def run_all(self) -> None:
        parts = self.args.only or PARTS
        configured = self.configure()
        self.report.add("configure", [configured])
        if configured.problem:
            return
        wanted = self.args.groups or (["gpu"] if self.args.rehearse else list(GROUPS))
        groups = self.build_tests(wanted if "tests" in parts else ["gpu"] if "sanitizer" in parts else [])
        workloads = self.build / "bench/workloads"
        with ThreadPoolExecutor() as background:
            if "benchmarks" in parts:
                built = background.submit(self.make, {"bench_workloads": workloads})
                torch = background.submit(self.find_torch)
            if "tests" in parts:
                self.run_tests(groups)
            if "sanitizer" in parts:
                self.run_sanitizer(groups)
        if "benchmarks" in parts:
            self.report.add("build benchmarks", [built.result()])
            if workloads.exists():
                self.run_benchmarks(workloads, torch.result())


def problem_in(output: str) -> str | None:
    """For a process that exited with 0."""
    if not re.search(r"test cases: +[1-9]", output):
        return "no test case ran"
    # racecheck counts some hazards as mere warnings.
    return "the sanitizer found something" if re.search(r"SUMMARY: [1-9]", output) else None


def command_line() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tests/on-gpu", description=__doc__, allow_abbrev=False)
    parser.add_argument("--pack", action="store_true", help=f"only copy the headers that it needs into {PACKED.name}/")
    parser.add_argument("--rehearse", action="store_true", help="for a double: tests/gpu and one tiny benchmark")
    parser.add_argument("--report", type=Path, default=ROOT / "build/gpu-report.md", help="its .log goes beside it")
    parser.add_argument("--only", nargs="+", choices=PARTS, help="default: all")
    parser.add_argument("--groups", nargs="+", metavar="FOLDER", help=f"of tests/ (default: {' '.join(GROUPS)})")
    parser.add_argument("--bench", metavar="ARGUMENTS", help="for bench/gpu.py, as in --bench='mnist --rounds 2'")
    parser.add_argument("--limit", type=float, help="seconds for everything (default: 525; 3600 for a rehearsal)")
    parser.add_argument("--build", type=Path, default=ROOT / "build/on-gpu", help="an existing one keeps its options")
    parser.add_argument("--device", default="CUDA")
    return parser


def main() -> None:
    args = command_line().parse_args()
    if args.pack:
        pack()
        return
    os.environ["TINYGRAD_DEVICE"] = args.device
    os.environ.setdefault("TINYGRAD_CACHE", str(args.build.resolve() / "kernel-cache"))
    check = Check(args)
    check.run_all()
    report = check.report
    verdict = "Failed" if report.failures else "Passed"
    report.ending = f"{verdict} in {time.monotonic() - check.start:.0f} s. All output is in {report.log.name}."
    report.path.write_text(report.text())
    print(report.text())
    sys.exit(1 if report.failures else 0)


if __name__ == "__main__":
    main()

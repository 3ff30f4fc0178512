"""The parts of a run, each of which adds its rows to the report."""

import argparse
import math
import os
import re
import shlex
import shutil
import sys
import time
from pathlib import Path

from building import GPU_TESTS, OPENCL_MODULE, WORKLOADS, Programs, target_of
from commands import CORES, ROOT, Command, Process, run
from packing import OPENCL_LOADER
from report import Report
from shards import Shards, run_shards, split

# In the order in which they run, with their weights. A part may take its weight's share of the time that is left.
PARTS = {"smoke": 2, "benchmarks": 8, "tests": 6, "opencl": 2, "sanitizer": 2}

SHORT_CASES = "--test-suite-exclude=long"
# Each of these takes hundreds of steps of a whole model, and so minutes on a fake.
WITHOUT_TRAINING_RUNS = "--test-case-exclude=*trains in flat memory*"
SANITIZER_TOOLS = ("memcheck", "racecheck")
WITHOUT_OPENCL = re.compile("no OpenCL driver offers a device|cannot load the OpenCL module")
OPENCL_VENDORS = Path("/etc/OpenCL/vendors")


def targets_for(parts: list[str], groups: list[str], device: str) -> list[str]:
    needs = {
        "smoke": [GPU_TESTS],
        "benchmarks": [WORKLOADS],
        "tests": [target_of(group) for group in groups],
        "opencl": [GPU_TESTS, OPENCL_MODULE],
        "sanitizer": [GPU_TESTS],
    }
    targets = [target for part in parts for target in needs[part]]
    return list(dict.fromkeys([*targets, OPENCL_MODULE] if is_opencl(device) else targets))


def is_opencl(device: str) -> bool:
    return device.upper().partition(":")[0] == "CL"


class Run:
    def __init__(self, args: argparse.Namespace, programs: Programs, report: Report) -> None:
        self.args = args
        self.programs = programs
        self.report = report
        self.environment = self.environment_for(args.device)
        self.device_works = True

    def run_parts(self, parts: list[str], end: float) -> None:
        steps = {
            "smoke": self.smoke,
            "benchmarks": self.benchmarks,
            "tests": self.tests,
            "opencl": self.opencl,
            "sanitizer": self.sanitizer,
        }
        for position, part in enumerate(parts):
            share = PARTS[part] / sum(PARTS[later] for later in parts[position:])
            if self.device_works or part == "opencl":
                steps[part](time.monotonic() + share * (end - time.monotonic()))
            else:
                self.report.skip(part, "no smoke test passed")

    def environment_for(self, device: str) -> dict[str, str]:
        environment = {"TINYGRAD_DEVICE": device}
        if not is_opencl(device) or OPENCL_MODULE not in self.programs:
            return environment
        environment["TINYGRAD_OPENCL_MODULE"] = str(self.programs[OPENCL_MODULE])
        if OPENCL_LOADER in self.programs:
            folders = [os.environ.get("LD_LIBRARY_PATH"), str(self.programs[OPENCL_LOADER].parent)]
            environment["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
        if "OCL_ICD_VENDORS" not in os.environ and not any(OPENCL_VENDORS.glob("nvidia*.icd")):
            # Containers often get NVIDIA's driver without the file that tells the loader of it.
            vendors = self.args.build / "opencl-vendors"
            vendors.mkdir(parents=True, exist_ok=True)
            for other in OPENCL_VENDORS.glob("*.icd"):
                shutil.copyfile(other, vendors / other.name)
            (vendors / "nvidia.icd").write_text("libnvidia-opencl.so.1\n")
            environment["OCL_ICD_VENDORS"] = f"{vendors}/"
        return environment

    def has(self, part: str, *targets: str) -> bool:
        """Otherwise it reports the part as skipped."""
        missing = [target for target in targets if target not in self.programs]
        if missing:
            self.report.skip(part, f"{missing[0]} was not built")
        return not missing

    def run_tests(self, parts: dict[str, Shards], deadline: float, environment: dict[str, str]) -> None:
        for part, processes in run_shards(parts, deadline, environment):
            if part in SANITIZER_TOOLS and not any("SUMMARY: " in each.output for each in processes):
                processes[0].problem = processes[0].problem or "the sanitizer gave no summary"
            self.report.add(part, processes, parts[part].note)

    def smoke_tests(self, deadline: float, environment: dict[str, str]) -> list[Process]:
        """Each case has its own process, because a fault on the device fails all that follows it."""
        shards = split([self.programs[GPU_TESTS], "--test-suite=smoke"], sys.maxsize, None, deadline)
        return dict(run_shards({"smoke": shards}, deadline, environment))["smoke"]

    def report_smoke(self, part: str, processes: list[Process]) -> bool:
        """Returns whether the device can do anything at all."""
        device = re.search(r"device: (.*)", "".join(each.output for each in processes))
        self.report.add(part, processes, device[1][:100] if device else "")
        return any(not each.problem for each in processes)

    def smoke(self, deadline: float) -> None:
        if self.has("smoke", GPU_TESTS):
            self.device_works = self.report_smoke("smoke", self.smoke_tests(deadline, self.environment))

    def benchmarks(self, deadline: float) -> None:
        if not self.has("benchmarks", WORKLOADS):
            return
        query = "import torch; print(f'PyTorch {torch.__version__} on {torch.cuda.get_device_name()}.')"
        torch = run([sys.executable, "-c", query], (time.monotonic() + deadline) / 2, keep_stdout=True)
        seconds = deadline - time.monotonic() - 5
        options = [f"--program={self.programs[WORKLOADS]}", "--rounds=1", f"--limit={seconds:.0f}"]
        if torch.problem:
            self.report.add_to_log("PyTorch", [torch])
            self.report.skip("PyTorch", "python3 has none that finds a GPU")
            options.append("--torch=none")
        options += shlex.split(self.args.bench or ("tiny" if self.args.rehearse else ""))
        command: Command = [sys.executable, "-B", ROOT / "bench/gpu.py", *options]
        timed = run(command, deadline, self.environment, keep_stdout=True)
        self.report.sections += ["## Benchmarks", (torch.stdout + timed.stdout).strip()]
        self.report.add("benchmarks", [timed])

    def tests(self, deadline: float) -> None:
        options = [SHORT_CASES, WITHOUT_TRAINING_RUNS] if self.args.rehearse else []
        parts = {
            f"tests/{group}": split([self.programs[target_of(group)], *options], CORES, self.args.sample, deadline)
            for group in self.args.groups
            if self.has(f"tests/{group}", target_of(group))
        }
        self.run_tests(parts, deadline, self.environment)

    def opencl(self, deadline: float) -> None:
        if is_opencl(self.args.device):
            self.report.skip("OpenCL", "the other parts run on it")
            return
        if not self.has("OpenCL", GPU_TESTS, OPENCL_MODULE):
            return
        environment = self.environment_for("CL")
        smoke = self.smoke_tests(deadline, environment)
        if reason := WITHOUT_OPENCL.search(smoke[0].output):
            self.report.add_to_log("OpenCL", smoke[:1])
            self.report.skip("OpenCL", reason[0])
        elif self.report_smoke("smoke on OpenCL", smoke):
            shards = split([self.programs[GPU_TESTS], SHORT_CASES], CORES, self.args.sample, deadline)
            self.run_tests({"tests/gpu on OpenCL": shards}, deadline, environment)

    def sanitizer(self, deadline: float) -> None:
        sanitizer = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path="/usr/local/cuda/bin")
        if self.args.rehearse or not sanitizer:
            self.report.skip("compute-sanitizer", "it needs a real GPU and the CUDA toolkit")
            return
        if not self.has("compute-sanitizer", GPU_TESTS):
            return
        cores_per_tool = math.ceil(CORES / len(SANITIZER_TOOLS))
        shards = split([self.programs[GPU_TESTS], SHORT_CASES], cores_per_tool, self.args.sample, deadline)
        # Some tests provoke errors from the driver, and some never reach it.
        options = ["--error-exitcode=99", "--report-api-errors=no", "--require-cuda-init=no", "--print-limit=10"]
        parts = {tool: shards.through([sanitizer, f"--tool={tool}", *options]) for tool in SANITIZER_TOOLS}
        self.run_tests(parts, deadline, self.environment)

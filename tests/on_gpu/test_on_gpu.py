"""Check tests/on-gpu in a small copy of the repository, with stand-ins for CMake and for all that it would build."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
GROUPS = ("gpu", "tensor", "nn", "compiler", "models", "quantized", "numerical")
TARGETS = [*(f"test_{group}" for group in GROUPS), "bench_workloads", "tinygrad_opencl"]

# It has three cases. They fail where "NAME on DEVICE" matches $FAILING, and without their data.
TEST_PROGRAM = """#!/bin/sh
[ -z "$TOO_OLD" ] || [ "${0%/unpacked/*}" = "$0" ] || { echo "version GLIBC_9 not found"; exit 1; }
case "$*" in *--count* | --list) echo "filters: 3"; exit ;; esac
name="${0##*/} on $TINYGRAD_DEVICE"
echo "$name $*" >>"$CALLS"
if [ "$TINYGRAD_DEVICE" = CL ] && { [ -n "$NO_OPENCL" ] || [ ! -f "$TINYGRAD_OPENCL_MODULE" ]; }; then
  echo "ERROR: CL: no OpenCL driver offers a device"; exit 1
fi
if [ ! -f tests/nn/data ] || echo "$name" | grep -Eq "${FAILING:-^$}"; then
  echo "TEST CASE:  a sum is right"; echo "sums.cpp:1: ERROR: 3 == 4"; seq -f %0150g 100; exit 1
fi
echo "test cases: 1"
"""

CMAKE = f"""#!/bin/sh
if [ "$1" = --build ]; then
  echo build >>"$CALLS"
  mkdir -p "$2/tests" "$2/bench" "$2/cmake/opencl_module" && cd "$2"
  for path in {" ".join(f"tests/test_{group}" for group in GROUPS)} bench/workloads \\
    cmake/opencl_module/libtinygrad_opencl.so; do cp "${{0%/*}}/program" $path; done
else
  mkdir -p "$4" && touch "$4/CMakeCache.txt"
  echo {" ".join(f"/{target}.dir/" for target in TARGETS)} >"$4/compile_commands.json"
fi
"""

TOOLS = {
    "program": TEST_PROGRAM,
    "cmake": CMAKE,
    "strip": '#!/bin/sh\ncp "$3" "$2"\n',
    "nvidia-smi": "#!/bin/sh\necho Stand-in, 1.0\n",
    "compute-sanitizer": '#!/bin/sh\nshift 5\n"$@" && echo "ERROR SUMMARY: ${HAZARDS:-0} errors"\n',
}

FILES = {
    "CMakeLists.txt": "",
    "include/library.hpp": "first",
    "tests/nn/data": "",
    **{f"tests/{group}/cases.cpp": "" for group in GROUPS},
    "bench/gpu.py": "import os; open(os.environ['CALLS'], 'a').write('benchmarks\\n'); print('| timings |')",
    "torch.py": "raise ImportError",
}


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


class OnGpuTest(unittest.TestCase):
    def setUp(self) -> None:
        """Packs in one folder, and moves the repository to another without its build."""
        self.work = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.root = self.work / "here"
        shutil.copytree(HERE, self.root / "tests/on_gpu")
        for name, text in FILES.items():
            write(self.root / name, text)
        for name, text in TOOLS.items():
            write(self.work / "tools" / name, text)
            (self.work / "tools" / name).chmod(0o755)
        for name in ("boost/hana", "doctest", "dlpack", "CLI", "nlohmann", "CL"):
            write(self.work / "headers" / name / "header.h", "")
        self.assertEqual(self.on_gpu("--pack"), 0)
        shutil.rmtree(self.root / "build")
        self.root = self.root.rename(self.work / "over there")

    def on_gpu(self, *arguments: str, **variables: str) -> int:
        calls = self.work / "calls"
        calls.write_text("")
        path = f"{self.work / 'tools'}:{os.environ['PATH']}"
        environment = {"PATH": path, "CALLS": str(calls), "CMAKE_INCLUDE_PATH": str(self.work / "headers"), **variables}
        command = [sys.executable, "-B", str(self.root / "tests/on_gpu/main.py"), *arguments]
        result = subprocess.run(command, cwd=self.work, env=environment, capture_output=True, text=True, check=False)
        self.assertNotIn("Traceback", result.stderr)
        self.calls = calls.read_text().splitlines()
        self.summary = result.stdout.partition("## Summary")[2]
        self.results = dict(re.findall(r"^\| (?!part)(.+?) \| \**(.+?)\** \|", self.summary, re.MULTILINE))
        return result.returncode

    def test_a_pack_runs_elsewhere_without_building(self) -> None:
        self.assertEqual(self.on_gpu(), 0)
        self.assertNotIn("build", self.calls)
        self.assertEqual([call for call in self.calls[:3] if "=smoke" in call], self.calls[:3])
        self.assertEqual(self.calls[3], "benchmarks")
        passed = [part for part, result in self.results.items() if result == "passed"]
        tests = [f"tests/{group}" for group in GROUPS]
        opencl = ["smoke on OpenCL", "tests/gpu on OpenCL"]
        self.assertEqual(passed, ["smoke", "benchmarks", *tests, *opencl, "memcheck", "racecheck"])

    def test_a_pack_that_does_not_fit_is_named_and_passed_over(self) -> None:
        def check_builds(reason: str, *arguments: str, **variables: str) -> None:
            self.assertEqual(self.on_gpu("--only", "smoke", *arguments, **variables), 0)
            self.assertIn("build", self.calls)
            self.assertIn(reason, self.summary)

        check_builds("GLIBC_9", TOO_OLD="1")
        write(self.root / ".on-gpu/test_gpu.xz", "cut short")
        check_builds("damaged")
        self.on_gpu("--pack", "--only", "benchmarks")
        check_builds("lacks test_gpu")
        write(self.root / "include/library.hpp", "second")
        check_builds("stale")

    def test_a_dead_device_ends_the_run(self) -> None:
        self.assertEqual(self.on_gpu(FAILING="CUDA", NO_OPENCL="1"), 1)
        self.assertEqual([call for call in self.calls if "=smoke" not in call], [])
        self.assertEqual([self.results[part] for part in ("smoke", "tests", "OpenCL")], ["failed", *["skipped"] * 2])

    def test_the_summary_stays_short_and_names_what_failed(self) -> None:
        self.assertEqual(self.on_gpu(FAILING="tensor|nn|models|CL", HAZARDS="1"), 1)
        failed = [part for part, result in self.results.items() if result == "failed"]
        self.assertEqual(
            failed, ["tests/tensor", "tests/nn", "tests/models", "smoke on OpenCL", "memcheck", "racecheck"]
        )
        self.assertIn("- tests/nn: a sum is right", self.summary)
        self.assertRegex(self.summary, r"Failed in \d+ s.*\n$")
        self.assertLess(len(self.summary), 2000)

    def test_a_rehearsal_covers_every_group(self) -> None:
        self.assertEqual(self.on_gpu("--rehearse", "--only", "tests", "--sample=1"), 0)
        self.assertCountEqual([call.split()[0] for call in self.calls], [f"test_{group}" for group in GROUPS])
        for call in self.calls:
            self.assertRegex(call, "--test-suite-exclude=long .* --first=1 --last=1$")


if __name__ == "__main__":
    unittest.main()

"""Build the programs of a run with CMake, so that they also work on another machine and under another path."""

import os
import shlex
import shutil
from pathlib import Path

from commands import CORES, ROOT, Command

GPU_TESTS = "test_gpu"
WORKLOADS = "bench_workloads"
OPENCL_MODULE = "tinygrad_opencl"

Programs = dict[str, Path]  # By CMake target.

PORTABLE_OPTIONS = (
    # Tests find their data beside their own source, by __FILE__, which so becomes relative to the root. This also
    # takes the place of CXXFLAGS, which may name this processor.
    f"-DCMAKE_CXX_FLAGS=-fmacro-prefix-map={shlex.quote(str(ROOT))}=.",
    "-DTINYGRAD_LIBCLANG=OFF",  # Its module needs the LLVM that it was built with.
    "-DTINYGRAD_OPENCL_MODULE=ON",
    "-DBUILD_TESTING=ON",
)


def target_of(group: str) -> str:
    return f"test_{group}"


class Build:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def is_new(self) -> bool:
        return not (self.folder / "CMakeCache.txt").exists()

    def configure_command(self, *options: str) -> Command:
        generator = ["-G", "Ninja"] if self.is_new() and shutil.which("ninja") else []
        return ["cmake", "-S", ROOT, "-B", self.folder, *generator, *options]

    def configured(self, targets: list[str]) -> list[str]:
        """CMake leaves out those whose headers are missing. Without the GPU's own tests, the build had better fail."""
        commands = (self.folder / "compile_commands.json").read_text()
        return [target for target in targets if target == GPU_TESTS or f"/{target}.dir/" in commands]

    def make_command(self, targets: list[str]) -> Command:
        """A target that fails to build stops no other."""
        keep_going = ["-k", "0"] if (self.folder / "build.ninja").exists() else ["-k"]
        jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(CORES)
        return ["cmake", "--build", self.folder, "--parallel", jobs, "--target", *targets, "--", *keep_going]

    def path_of(self, target: str) -> Path:
        elsewhere = {WORKLOADS: "bench/workloads", OPENCL_MODULE: "cmake/opencl_module/libtinygrad_opencl.so"}
        return self.folder / elsewhere.get(target, f"tests/{target}")

    def programs(self, targets: list[str]) -> Programs:
        return {target: path for target in targets if (path := self.path_of(target)).exists()}

    def opencl_loader(self) -> Path | None:
        for line in (self.folder / "CMakeCache.txt").read_text().splitlines():
            name, _, value = line.partition("=")
            if name == "OpenCL_LIBRARY:FILEPATH" and Path(value).is_file():
                return Path(value)
        return None

"""Time the build of a small program, header-only and with the engine compiled, beside a three-line LibTorch program."""

import argparse
import resource
import statistics
import sys
import tempfile
from pathlib import Path

from processes import BENCH, BUILD, Command, RunError, output_of, peer_python
from tables import markdown_table

TORCH_PROGRAM = """#include <torch/torch.h>
#include <iostream>
int main() { std::cout << torch::randn({2, 3}).sum().item<float>(); }
"""


def cpu_seconds(command: Command) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output_of(command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def torch_arguments(python: Path, folder: Path) -> Command:
    query = "from importlib.util import find_spec; print(find_spec('torch').origin)"
    torch = Path(output_of([python, "-c", query]).strip()).parent
    source = folder / "torch.cpp"
    source.write_text(TORCH_PROGRAM)
    headers = [f"-I{torch}/include", f"-I{torch}/include/torch/csrc/api/include"]
    return [*headers, source, f"-L{torch}/lib", f"-Wl,-rpath,{torch}/lib", "-ltorch_cpu", "-lc10"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run build_time", description=__doc__)
    parser.add_argument("--compiler", default="g++")
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 10), metavar="N")
    parser.add_argument("--source", type=Path, default=BENCH / "line_fit.cpp", help="our side")
    parser.add_argument("--python", type=Path, help="an interpreter that has PyTorch already")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "program"
        ours: Command = [f"-I{BENCH.parent}/include", options.source]
        builds: dict[str, Command] = {
            "LibTorch": torch_arguments(options.python or peer_python(), Path(folder)),
            "header-only": ours,
            "tinygrad::compiled": ["-DTINYGRAD_SEPARATE_COMPILATION", *ours, BUILD / "libtinygrad_compiled.a"],
        }
        seconds: dict[str, list[float]] = {name: [] for name in builds}
        for _ in range(options.rounds):
            for name, arguments in builds.items():
                seconds[name].append(cpu_seconds([options.compiler, "-std=c++20", "-O2", *arguments, "-o", program]))
                output_of([program])

    theirs = statistics.median(seconds["LibTorch"])
    rows = []
    for name, times in seconds.items():
        median = statistics.median(times)
        rows.append([name, f"{median:.1f}", f"{min(times):.1f} to {max(times):.1f}", f"{median / theirs:.2f}"])
    print(markdown_table(["build", "CPU seconds", "range", "of LibTorch's"], rows))


if __name__ == "__main__":
    try:
        main()
    except (OSError, RunError) as error:
        sys.exit(f"error: {error}")

"""Time the build of a small program, header-only and with the engine compiled, beside a three-line LibTorch program.

Also time each further pair of an operation and a shape, which is what a large model costs.
"""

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

# Each instantiation of the template holds ten pairs of an operation and a shape that no other one holds.
OPERATIONS_PER_SHAPE = 10
FURTHER_SHAPES = 30
SHAPES_PROGRAM = """#include <tinygrad.hpp>
#include <utility>
using namespace tinygrad;

template <int Rows>
void ten_operations(const Tensor<float, 8, 8>& weight) {
  const Tensor<float, Rows, 8> x;
  const Tensor hidden = (x.matmul(weight) + 1).relu();
  const Tensor scores = (hidden * x).transpose().softmax();
  const Tensor result = (scores.exp() - scores).sum(axis<0>).mean();
}

int main() {
  const Tensor<float, 8, 8> weight;
  [&]<int... Steps>(std::integer_sequence<int, Steps...>) {
    (ten_operations<10 + Steps>(weight), ...);
  }(std::make_integer_sequence<int, SHAPES>{});
}
"""

INCLUDE = f"-I{BENCH.parent}/include"
SEPARATE = "-DTINYGRAD_SEPARATE_COMPILATION"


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


def milliseconds_per_pair(compiler: Command, folder: Path) -> float:
    source = folder / "shapes.cpp"
    source.write_text(SHAPES_PROGRAM)
    command: Command = [*compiler, SEPARATE, INCLUDE, "-c", source, "-o", folder / "shapes.o"]
    one = cpu_seconds([*command, "-DSHAPES=1"])
    many = cpu_seconds([*command, f"-DSHAPES={1 + FURTHER_SHAPES}"])
    return 1000 * (many - one) / (FURTHER_SHAPES * OPERATIONS_PER_SHAPE)


def median_and_range(samples: list[float]) -> list[str]:
    return [f"{statistics.median(samples):.1f}", f"{min(samples):.1f} to {max(samples):.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run build_time", description=__doc__)
    parser.add_argument("--compiler", default="g++", help="for both sides (default: g++)")
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 10), metavar="N", help="default: 3")
    parser.add_argument("--source", type=Path, default=BENCH / "line_fit.cpp", help="our side")
    parser.add_argument("--python", type=Path, help="an interpreter that has PyTorch already")
    options = parser.parse_args()

    compiler: Command = [options.compiler, "-std=c++20"]
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "program"
        ours: Command = [INCLUDE, options.source]
        builds: dict[str, Command] = {
            "LibTorch, -O2": ["-O2", *torch_arguments(options.python or peer_python(), Path(folder))],
            "header-only, no -O": ours,
            "header-only, -O2": ["-O2", *ours],
            "tinygrad::compiled, -O2": ["-O2", SEPARATE, *ours, BUILD / "libtinygrad_compiled.a"],
        }
        levels: dict[str, Command] = {"no -O": [], "-O2": ["-O2"]}
        seconds: dict[str, list[float]] = {name: [] for name in builds}
        milliseconds: dict[str, list[float]] = {name: [] for name in levels}
        for _ in range(options.rounds):
            for name, arguments in builds.items():
                seconds[name].append(cpu_seconds([*compiler, *arguments, "-o", program]))
                output_of([program])
            for name, flags in levels.items():
                milliseconds[name].append(milliseconds_per_pair([*compiler, *flags], Path(folder)))

    theirs = statistics.median(seconds["LibTorch, -O2"])
    rows = [
        [name, *median_and_range(times), f"{statistics.median(times) / theirs:.3f}"] for name, times in seconds.items()
    ]
    print(markdown_table(["build", "CPU seconds", "range", "of LibTorch's"], rows))
    print()
    rows = [[name, *median_and_range(times)] for name, times in milliseconds.items()]
    print(markdown_table(["each further pair of operation and shape", "CPU milliseconds", "range"], rows))


if __name__ == "__main__":
    try:
        main()
    except (OSError, RunError) as error:
        sys.exit(f"error: {error}")

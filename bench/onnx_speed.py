"""Time ONNX files in this library and in ONNX Runtime, in turns, and compare their results.

docs/benchmarks.md gives the method.
"""

import argparse
import re
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
from processes import BENCH, Command, RunError, add_program_option, output_of, report_of, user_cache
from tables import markdown_table
from timing import positive

FLOAT_MODELS = ("resnet50", "vit_base", "minilm", "mobilenet_v2", "mobilenet_v3")
MODELS = (*FLOAT_MODELS, "minilm_int8", "piper")


@dataclass
class Comparison:
    ours_ms: float = np.inf
    theirs_ms: float = np.inf
    first_result_s: float = np.inf
    difference: float = 0


def file_of(model: str, exporter: str) -> Path:
    if model not in MODELS:
        return Path(model)
    path = user_cache() / "tinygrad-models" / "onnx" / exporter / f"{model}.onnx"
    if not path.with_suffix(".safetensors").exists():
        output_of([sys.executable, "-B", BENCH / "onnx_files.py", model, path.parent, "--exporter", exporter])
    return path


def compare(path: Path, program: Path, threads: int, rounds: int) -> Comparison:
    found = Comparison()
    files = [path, path.with_suffix(".safetensors")]
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "ours"), Path(folder, "theirs")
        for _ in range(rounds):
            text = output_of(
                [program, *files, "--output", ours, "--seconds", "1.5"], {"TINYGRAD_THREADS": str(threads)}
            )
            first, median = map(float, re.findall(r"^(?:first result after|median) ([\d.]+)", text, re.MULTILINE))
            peer: Command = [sys.executable, "-B", BENCH / "peer_onnx_file.py", "--threads", str(threads)]
            found.theirs_ms = min(found.theirs_ms, report_of([*peer, *files, "--output", theirs], ["ms"])[0]["ms"])
            found.ours_ms, found.first_result_s = min(found.ours_ms, median), min(found.first_result_s, first)
        results = safetensors.numpy.load_file(ours)
        for name, expected in safetensors.numpy.load_file(theirs).items():
            if results[name].shape != expected.shape:
                raise RunError(f"{path}: {name} has the shape {results[name].shape}, not {expected.shape}")
            found.difference = np.max(np.abs(results[name].astype(float) - expected), initial=found.difference)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run onnx", description=__doc__)
    names = f"of {', '.join(MODELS)}; or NAME.onnx, with its inputs in NAME.safetensors"
    parser.add_argument("models", nargs="*", default=MODELS, metavar="MODEL", help=names)
    parser.add_argument("--exporter", choices=("dynamo", "torchscript"), default="dynamo", help="of the image models")
    parser.add_argument("--threads", type=positive, default=2, help="for both sides (default: %(default)s)")
    parser.add_argument("--rounds", type=positive, default=5, help="(default: %(default)s)")
    add_program_option(parser, "examples/onnx")
    options = parser.parse_args()
    paths = {model: file_of(model, options.exporter) for model in options.models}
    rows, ratios = [], {}
    for model, path in paths.items():
        found = compare(path, options.program, options.threads, options.rounds)
        ratios[model] = found.theirs_ms / found.ours_ms
        times = [f"{found.ours_ms:.2f}", f"{found.theirs_ms:.2f}", f"{ratios[model]:.2f}x"]
        rows.append([path.stem, *times, f"{found.first_result_s:.2f}", f"{found.difference:.1e}"])
    print(markdown_table(["model", "ms", "ONNX Runtime", "ratio", "first result, s", "largest difference"], rows))
    if set(FLOAT_MODELS) <= set(ratios):
        mean = statistics.geometric_mean(ratios[model] for model in FLOAT_MODELS)
        print(f"\nGeometric mean of {', '.join(FLOAT_MODELS)}: {mean:.2f}x")


if __name__ == "__main__":
    try:
        main()
    except RunError as error:
        sys.exit(f"error: {error}")

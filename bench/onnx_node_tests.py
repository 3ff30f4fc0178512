"""Run the node tests of the onnx wheel through `examples/run onnx`, and write the manual's table of operators.

It fails if a test crashes, or gives a wrong value where ONNX Runtime gives the stored one.
"""

import argparse
import collections
import concurrent.futures
import enum
import os
import re
import subprocess
import sys
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import safetensors.numpy
from onnx import numpy_helper
from processes import BENCH, add_program_option, output_of, user_cache

WHEEL = "onnx==1.20.1"  # Later ones carry no tests.
TABLE = BENCH.parent / "docs" / "onnx-operators.md"
RANDOM = re.compile(r"test_(bernoulli|training_dropout)(?!_zero_ratio)")
NARROW_TYPE = re.compile(r"the type (float[48]|u?int[24]$).*")
FILE_TYPES = {"BOOL": "bool", "BF16": "bfloat16"} | {
    f"{kind[0].upper()}{bits}": f"{kind}{bits}" for kind in ("float", "int", "uint") for bits in (8, 16, 32, 64)
}


class Outcome(enum.Enum):
    PASSED = "pass"
    REFUSED = "are refused"
    RANDOM = "draw other random numbers"
    DISPUTED = "differ from a stored answer that ONNX Runtime misses too"
    WRONG = "give a wrong value"
    CRASHED = "crash"


@dataclass
class Result:
    name: str
    operator: str  # Empty for a graph of several.
    outcome: Outcome
    detail: str = ""


def test_folders() -> list[Path]:
    folder = user_cache() / "tinygrad-onnx-tests"
    if not folder.exists():
        output_of([sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder, WHEEL])
    return sorted((folder / "onnx" / "backend" / "test" / "data" / "node").iterdir())


def stored(folder: Path, role: str, names: list[str]) -> dict[str, np.ndarray]:
    paths = (folder / "test_data_set_0" / f"{role}_{position}.pb" for position in range(len(names)))
    return {name: numpy_helper.to_array(onnx.load_tensor(path)) for name, path in zip(names, paths, strict=True)}


def read_results(path: Path) -> dict[str, np.ndarray]:
    """safetensors.numpy does not read bfloat16."""
    return {
        name: np.frombuffer(tensor["data"], FILE_TYPES[tensor["dtype"]]).reshape(tensor["shape"])
        for name, tensor in safetensors.deserialize(path.read_bytes())
    }


def difference(got: dict[str, np.ndarray], expected: dict[str, np.ndarray]) -> str:
    """With the tolerances of onnx's own runner."""
    for name, wanted in expected.items():
        given = got[name]
        if (given.dtype, given.shape) != (wanted.dtype, wanted.shape):
            return f"{name} is {given.dtype}{given.shape}, not {wanted.dtype}{wanted.shape}"
        if wanted.dtype.kind in "biu":
            agree = given == wanted
        else:
            relative = 2**-6 if wanted.dtype.name == "bfloat16" else 1e-3
            agree = np.isclose(given.astype(float), wanted.astype(float), relative, 1e-7, equal_nan=True)
        if not np.all(agree):
            return f"{name} has {given[~agree][:4]} for {wanted[~agree][:4]}"
    return ""


def peer_misses(model: Path, inputs: dict[str, np.ndarray], expected: dict[str, np.ndarray]) -> bool:
    try:
        results = onnxruntime.InferenceSession(model).run(None, inputs)
    except Exception:  # Its errors have no common base.
        return False
    return bool(difference(dict(zip(expected, results, strict=True)), expected))


def run_test(program: Path, folder: Path) -> Result:
    model = folder / "model.onnx"
    graph = onnx.load(model).graph
    is_single = len({node.op_type for node in graph.node} - {"Constant"} or {"Constant"}) == 1
    operator = graph.node[-1].op_type if is_single and "_expanded" not in folder.name else ""

    def failure(*arguments: str | Path) -> Result | None:
        ran = subprocess.run([program, model, *arguments], capture_output=True, text=True, check=False)
        outcome = Outcome.REFUSED if ran.returncode == 1 and "internal error" not in ran.stderr else Outcome.CRASHED
        message = ran.stderr.partition("model.onnx")[2] or ran.stderr
        return Result(folder.name, operator, outcome, message.strip(": \n")) if ran.returncode != 0 else None

    if refusal := failure():
        return refusal
    inputs = stored(folder, "input", [value.name for value in graph.input])
    expected = stored(folder, "output", [value.name for value in graph.output])
    with tempfile.TemporaryDirectory() as temporary:
        given, taken = Path(temporary, "inputs.safetensors"), Path(temporary, "results.safetensors")
        safetensors.numpy.save_file(inputs, given)
        if refusal := failure(given, "--output", taken, "--seconds", "0"):
            return refusal
        detail = difference(read_results(taken), expected)
    if not detail:
        return Result(folder.name, operator, Outcome.PASSED)
    if RANDOM.match(folder.name):
        return Result(folder.name, operator, Outcome.RANDOM)
    return Result(
        folder.name, operator, Outcome.DISPUTED if peer_misses(model, inputs, expected) else Outcome.WRONG, detail
    )


def causes(results: list[Result]) -> str:
    found = set()
    for result in results:
        listed = result.detail.splitlines()[1:] or [result.detail.partition('": ')[2] or result.detail]
        if result.outcome is Outcome.REFUSED:
            found |= {NARROW_TYPE.sub("8-bit floats, and types of fewer bits", line.strip()) for line in listed}
        elif result.outcome is not Outcome.PASSED:
            found.add(f"they {result.outcome.value}")
    return "; ".join(sorted(found))


def manual_page(results: list[Result], summary: str) -> str:
    by_operator = collections.defaultdict(list)
    for result in results:
        by_operator[result.operator].append(result)
    del by_operator[""]
    whole, missing, rows = [], [], []
    for operator, own in sorted(by_operator.items()):
        passed = sum(result.outcome is Outcome.PASSED for result in own)
        if passed == len(own):
            whole.append(operator)
        elif all(re.search(rf"the operator (\S+\.)?{operator}\b", result.detail) for result in own):
            missing.append(operator)
        else:
            rows.append(f"| {operator} | {passed} of {len(own)} | {causes(own)} |")
    return "\n\n".join(
        [
            "# ONNX operators",
            textwrap.fill(f"`bench/run onnx_nodes` writes this page from the node tests of `{WHEEL}`. {summary}", 120),
            "## All tests pass",
            textwrap.fill(", ".join(whole) + ".", 120),
            "## Supported in part",
            "\n".join(["| operator | tests that pass | the others |", "|---|--:|---|", *rows]),
            "## Not supported",
            textwrap.fill(", ".join(missing) + ".", 120) + "\n",
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run onnx_nodes", description=__doc__)
    parser.add_argument("pattern", nargs="?", help="runs only the tests whose names match, and writes no table")
    add_program_option(parser, "examples/onnx")
    options = parser.parse_args()
    onnxruntime.set_default_logger_severity(4)
    folders = [folder for folder in test_folders() if re.search(options.pattern or "", folder.name)]
    with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = []
        for result in pool.map(lambda folder: run_test(options.program, folder), folders):
            if result.outcome is not Outcome.PASSED:
                print(f"{result.name}: {result.outcome.name.lower()}: {' '.join(result.detail.split())}", flush=True)
            results.append(result)
    counts = collections.Counter(result.outcome for result in results)
    shares = ", ".join(f"{counts[outcome]:,} {outcome.value}" for outcome in Outcome if counts[outcome])
    summary = f"Of {len(results):,}, {shares}."
    print(summary)
    if counts[Outcome.WRONG] or counts[Outcome.CRASHED]:
        sys.exit(1)
    if not options.pattern:
        TABLE.write_text(manual_page(results, summary))


if __name__ == "__main__":
    main()

"""Time a workload in ONNX Runtime, with its graph optimisations, and print the result as one JSON line.

The model is exported by another process, so PyTorch takes none of this one's memory. If the variable PEER_ONNX_MODELS
names a folder, the model is kept there for later runs.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from timing import add_timing_options, measure

Request = dict[str, np.ndarray]  # The model's inputs, by name.


class Draws:
    """The numbers of C++'s std::minstd_rand, so that sequence_workloads.cpp makes the same requests."""

    def __init__(self) -> None:
        self.state = 1

    def between(self, least: int, most: int) -> int:
        self.state = self.state * 48271 % (2**31 - 1)
        return least + self.state % (most - least + 1)


def sentences(draws: Draws) -> Request:
    batch, longest = draws.between(1, 20), draws.between(5, 256)
    tokens = np.zeros((batch, longest), np.int64)
    for row in range(batch):
        length = draws.between(5, longest) if row else longest
        tokens[row, :length] = [draws.between(1, 30521) for _ in range(length)]
    return {"tokens": tokens, "mask": (tokens != 0).astype(np.int64)}


def minilm_stream() -> list[Request]:
    draws = Draws()
    return [sentences(draws) for _ in range(12)]


def whisper_encoder() -> list[Request]:
    return [{"spectrogram": np.random.default_rng(0).standard_normal((1, 80, 3000), np.float32)}]


WORKLOADS = {"minilm_stream": minilm_stream, "whisper_encoder": whisper_encoder}


def session_for(workload: str, folder: Path) -> onnxruntime.InferenceSession:
    path = folder / f"{workload}.onnx"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        exporter = Path(__file__).with_name("onnx_models.py")
        subprocess.run([sys.executable, "-B", exporter, workload, path], stdout=sys.stderr, check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))  # By default it would count the whole machine's cores.
    # The published export of MiniLM does not get this fusion, and is the faster for it.
    slower = ["SkipLayerNormFusion"]
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"], disabled_optimizers=slower)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    add_timing_options(parser)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        session = session_for(args.workload, Path(os.environ.get("PEER_ONNX_MODELS", temporary)))
    requests = WORKLOADS[args.workload]()

    def serve(count: int = len(requests)) -> None:
        for request in requests[:count]:
            session.run(None, request)

    figures = measure(serve, None, args.steps, args.seconds, first_step=lambda: serve(1))
    print(json.dumps({"workload": args.workload, **figures}))


if __name__ == "__main__":
    main()

"""Time an ONNX file in ONNX Runtime with all its optimisations, save its results, and print one JSON line."""

import argparse
import json
from pathlib import Path

import onnxruntime
import safetensors.numpy
from timing import add_timing_options, measure, positive


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("inputs", type=Path)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--threads", type=positive, default=2)
    add_timing_options(parser)
    args = parser.parse_args()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = args.threads
    session = onnxruntime.InferenceSession(args.model, options, ["CPUExecutionProvider"])
    inputs = safetensors.numpy.load_file(args.inputs)
    names = [output.name for output in session.get_outputs()]
    safetensors.numpy.save_file(dict(zip(names, session.run(None, inputs), strict=True)), args.output)
    print(json.dumps(measure(lambda: session.run(None, inputs), None, args.steps, args.seconds)))


if __name__ == "__main__":
    main()

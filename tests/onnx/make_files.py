"""Write files/: small ONNX models, and for each NAME.safetensors with cases of inputs and what ONNX Runtime gives.

A tensor's name there is CASE.in.INPUT or CASE.out.OUTPUT. Needs onnx, onnxruntime, onnxscript, safetensors and torch.
The tests read the files, and need no Python.
"""

import shutil
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import torch
import torch.nn.functional as F
from onnx import numpy_helper
from safetensors.numpy import save_file
from torch import nn

HERE = Path(__file__).parent
FILES = HERE / "files"
random = np.random.default_rng(0)


def floats(*shape):
    return random.standard_normal(shape).astype(np.float32)


def integers(low, high, *shape, dtype=np.int64):
    return random.integers(low, high, shape).astype(dtype)


def answer(name, *cases, extra=None):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(FILES / f"{name}.onnx", options)
    tensors = dict(extra or {})
    for number, inputs in enumerate(cases):
        tensors |= {f"{number}.in.{key}": value for key, value in inputs.items()}
        results = zip(session.get_outputs(), session.run(None, inputs), strict=True)
        tensors |= {f"{number}.out.{output.name}": value for output, value in results}
    save_file(tensors, FILES / f"{name}.safetensors")


def written(name, *cases, weights=None, **saving):
    """From graphs/NAME.txt. Without outputs of its own, it gives each value whose name starts with a capital."""
    model = onnx.parser.parse_model((HERE / "graphs" / f"{name}.txt").read_text())
    model.graph.initializer.extend(numpy_helper.from_array(value, key) for key, value in (weights or {}).items())
    if not model.graph.output:
        names = [output for node in model.graph.node for output in node.output if output[:1].isupper()]
        model.graph.output.extend(onnx.ValueInfoProto(name=output) for output in names)
    onnx.save(model, FILES / f"{name}.onnx", **saving)
    if cases:
        answer(name, *cases)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.positions = nn.Embedding(20, 16), nn.Embedding(12, 16)
        self.norm, self.qkv, self.mlp = nn.LayerNorm(16), nn.Linear(16, 48), nn.Linear(16, 16)

    def forward(self, tokens, mask):
        x = self.norm(self.words(tokens) + self.positions(torch.arange(tokens.shape[1])))
        q, k, v = (part.view(*tokens.shape, 2, 8).transpose(1, 2) for part in self.qkv(x).split(16, -1))
        mixed = F.scaled_dot_product_attention(q, k, v, mask[:, None, None])
        return F.gelu(self.mlp(mixed.transpose(1, 2).flatten(2)))


def export(model, name, inputs, **options):
    path = FILES / f"{name}.onnx"
    torch.onnx.export(
        model.eval(),
        tuple(map(torch.tensor, inputs.values())),
        path,
        input_names=[*inputs],
        output_names=["y"],
        **options,
    )
    exported = onnx.load(path)
    graph = exported.graph
    for part in (graph, *graph.node, *graph.value_info, *graph.input, *graph.output, *graph.initializer):
        del part.metadata_props[:]  # They hold the paths of Python's files.
    onnx.save(exported, path)


def encoders():
    def sentences(batch, length):
        mask = random.random((batch, length)) < 0.7
        mask[0, 0] = True
        mask[1:2] = False
        return {"tokens": integers(0, 20, batch, length), "mask": mask}

    model = Encoder()
    nn.init.normal_(model.norm.weight)
    nn.init.normal_(model.norm.bias)
    cases = [sentences(3, 7), sentences(1, 1), sentences(4, 12), sentences(2, 5)]
    axes = dict.fromkeys(cases[0], {0: "batch", 1: "length"})  # noqa: RUF024 - Nothing changes it.
    export(model, "encoder_torchscript", cases[0], dynamo=False, opset_version=14, dynamic_axes=axes)
    export(model, "encoder_dynamo", cases[0], dynamic_shapes=axes, external_data=False, verbose=False)
    for name in ("encoder_torchscript", "encoder_dynamo"):
        answer(name, *cases)


def classifier():
    """With the losses of five steps of SGD, and the first gradient of the images."""
    model = nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1),
        nn.BatchNorm2d(4),
        nn.ReLU6(),
        nn.MaxPool2d(2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(4, 3),
    )
    model(torch.randn(8, 2, 6, 6))
    cases = [{"images": floats(*shape)} for shape in ((4, 2, 6, 6), (2, 2, 6, 6), (3, 2, 8, 6))]
    axes = {"images": {0: "batch", 2: "height"}}
    export(model, "classifier", cases[0], dynamo=False, do_constant_folding=False, dynamic_axes=axes)
    np.save(FILES / "images.npy", cases[0]["images"])
    images, labels = torch.tensor(cases[0]["images"], requires_grad=True), torch.tensor([0, 2, 1, 2])
    gradient = torch.autograd.grad(F.cross_entropy(model(images), labels), images)[0]
    sgd, losses = torch.optim.SGD(model.parameters(), lr=0.3), []
    for _ in range(5):
        sgd.zero_grad()
        loss = F.cross_entropy(model(images), labels)
        loss.backward()
        sgd.step()
        losses.append(loss.item())
    answer("classifier", *cases, extra={"losses": np.float32(losses), "gradient": gradient.numpy()})


def main():
    shutil.rmtree(FILES, ignore_errors=True)
    FILES.mkdir()
    torch.manual_seed(0)
    encoders()
    classifier()
    image, rows = floats(2, 4, 5, 6), floats(3, 2, 4)
    recurrent = {
        f"{kind}_{part}": floats(2, gates * 3, size)
        for kind, gates in (("lstm", 4), ("gru", 3))
        for part, size in (("w", 4), ("r", 3))
    }
    written(
        "operators",
        {"x": rows, "image": image, "places": integers(-3, 3, 3, 2), "grid": floats(2, 3, 3, 2)},
        weights={"w": floats(4), "filter": floats(4, 2, 3, 3), "matrix": floats(5, 4)} | recurrent,
    )
    written("opset_9", {"x": rows, "image": image})
    masks = np.where(random.random((2, 1, 5, 5)) < 0.6, 0, -np.inf).astype(np.float32)
    masks[0, 0, 1], masks[1, 0, 2] = -np.inf, np.finfo(np.float32).min
    written("pieces", {"x": floats(2, 2, 5, 8), "mask": masks}, weights={"scale": floats(8), "shift": floats(8)})
    written(
        "quantized",
        {"x": floats(5, 24), "image": integers(0, 256, 1, 4, 5, 5, dtype=np.uint8)},
        weights={
            "matrix": integers(-64, 64, 24, 6, dtype=np.int8),  # Beyond 7 bits ONNX Runtime's sums saturate with AVX2.
            "scales": np.abs(floats(6)) / 50,
            "zeros": integers(-5, 5, 6, dtype=np.int8),
            "filter": integers(0, 256, 6, 2, 3, 3, dtype=np.uint8),
            "bias": floats(6),
        },
    )
    written("stages", *({"x": floats(2, 6), "shape": np.array(shape)} for shape in ([3, 4], [4, 3], [3, 4])))
    written("control", *({"x": floats(3, 2), "choice": np.array(choice)} for choice in (True, False)))
    sizes = ((2, 3), (1, 2), (4, 5))
    written(
        "joined",
        *({"x": floats(*size, 6), "places": np.array([1, -1, -2])} for size in sizes),
        weights={"matrix": floats(6, 6)},
    )
    beside = {"save_as_external_data": True, "location": "external.data", "size_threshold": 0}
    written("external", {"x": floats(2, 3)}, weights={"w": floats(3, 3), "b": floats(3)}, **beside)
    for name in ("unsupported", "cycle", "absurd", "recursive", "noise"):
        written(name)


if __name__ == "__main__":
    main()

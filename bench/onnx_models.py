"""Export a model with random weights from PyTorch to ONNX, for peer_onnx.py.

The models are written so that the graph holds only what they compute: ONNX Runtime then finds its usual fusions.
"""

import argparse
import logging
import warnings
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WIDTH, HIDDEN = 384, 1536  # Of both models.
OPSET = 20  # The first with Gelu. ONNX Runtime does not recognise the parts that the exporter writes before that.


class Attention(nn.Module):
    def __init__(self, heads: int, *, key_bias: bool) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.value, self.merge = (nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.key = nn.Linear(WIDTH, WIDTH, bias=key_bias)

    def forward(self, x: Tensor, penalty: Tensor | None = None) -> Tensor:
        q, k, v = (layer(x).unflatten(2, (self.heads, -1)) for layer in (self.query, self.key, self.value))
        scores = q.transpose(1, 2) @ k.permute(0, 2, 3, 1) / (WIDTH // self.heads) ** 0.5
        weights = (scores if penalty is None else scores + penalty).softmax(-1)
        return self.merge((weights @ v.transpose(1, 2)).transpose(1, 2).flatten(2))


def feed_forward() -> nn.Module:
    return nn.Sequential(nn.Linear(WIDTH, HIDDEN), nn.GELU(), nn.Linear(HIDDEN, WIDTH))


class BERTLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention, self.mlp = Attention(12, key_bias=True), feed_forward()
        self.attention_norm, self.mlp_norm = (nn.LayerNorm(WIDTH, eps=1e-12) for _ in range(2))

    def forward(self, x: Tensor, penalty: Tensor) -> Tensor:
        x = self.attention_norm(self.attention(x, penalty) + x)
        return self.mlp_norm(self.mlp(x) + x)


class MiniLM(nn.Module):
    """From tokens to each sentence's normalised mean state."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.positions, self.types = (nn.Embedding(count, WIDTH) for count in (30522, 512, 2))
        self.norm = nn.LayerNorm(WIDTH, eps=1e-12)
        self.layers = nn.ModuleList(BERTLayer() for _ in range(6))

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        x = self.norm(self.words(tokens) + self.types.weight[0] + self.positions(torch.arange(tokens.shape[1])))
        kept = mask.float()
        penalty = (1 - kept[:, None, None]) * -10000
        for layer in self.layers:
            x = layer(x, penalty)
        return F.normalize((x * kept[..., None]).sum(1) / kept.sum(1, keepdim=True))


class WhisperLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention = nn.Sequential(nn.LayerNorm(WIDTH), Attention(6, key_bias=False))
        self.mlp = nn.Sequential(nn.LayerNorm(WIDTH), feed_forward())

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(x)
        return x + self.mlp(x)


class WhisperEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv1d(80, WIDTH, 3, 1, 1), nn.GELU(), nn.Conv1d(WIDTH, WIDTH, 3, 2, 1), nn.GELU())
        self.positions = nn.Parameter(torch.randn(1500, WIDTH))
        self.layers = nn.Sequential(*(WhisperLayer() for _ in range(4)), nn.LayerNorm(WIDTH))

    def forward(self, spectrogram: Tensor) -> Tensor:
        return self.layers(self.stem(spectrogram).transpose(1, 2) + self.positions)


def export(model: nn.Module, inputs: dict[str, Tensor], path: Path, varying_axes: dict[int, str] | None = None) -> None:
    for parameter in model.parameters():  # Else the exporter would merge the norms' equal weights, or drop them.
        parameter.data += 0.01 * torch.randn_like(parameter)
    shapes = dict.fromkeys(inputs, varying_axes) if varying_axes else None
    torch.onnx.export(
        model.eval(),
        (),
        path,
        kwargs=inputs,
        dynamic_shapes=shapes,
        opset_version=OPSET,
        external_data=False,
        verbose=False,
    )


def minilm_stream(path: Path) -> None:
    inputs = {name: torch.ones(3, 7, dtype=torch.int64) for name in ("tokens", "mask")}
    export(MiniLM(), inputs, path, {0: "batch", 1: "length"})


def whisper_encoder(path: Path) -> None:
    export(WhisperEncoder(), {"spectrogram": torch.randn(1, 80, 3000)}, path)


EXPORTS = {"minilm_stream": minilm_stream, "whisper_encoder": whisper_encoder}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=EXPORTS)
    parser.add_argument("path", type=Path)
    args = parser.parse_args()
    torch.manual_seed(0)
    # The exporter reports that torchvision is missing, and that two inputs share their axes.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", message=".*The axis name")
    EXPORTS[args.workload](args.path)


if __name__ == "__main__":
    main()

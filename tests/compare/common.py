"""What the comparisons share: running our programs, and stating a result."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file


@dataclass(frozen=True)
class Result:
    """A measured difference, and the most that it may be."""

    what: str
    difference: float
    limit: float

    @property
    def holds(self) -> bool:
        return self.difference <= self.limit


@dataclass(frozen=True)
class Ours:
    """The built programs, and an empty folder to exchange files in."""

    build: Path
    folder: Path

    def example(self, name: str, *arguments: object) -> str:
        command = [str(word) for word in (self.build / "examples" / name, *arguments)]
        return subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.decode()

    def job(self, name: str) -> bytes:
        return subprocess.run(
            [self.build / "tests/compare/ours", name, self.folder], stdout=subprocess.PIPE, check=True
        ).stdout

    def tensors(self, job: str, **inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        save_file(inputs, self.folder / "inputs")
        self.job(job)
        return dict(load_file(self.folder / "outputs"))


def largest_difference(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    """A NaN counts as infinite, so that it cannot hide in a maximum."""
    if ours.shape != theirs.shape:
        raise ValueError(f"our shape is {ours.shape}, but theirs is {theirs.shape}")
    return float((ours - theirs.detach()).abs().nan_to_num(nan=torch.inf).max())

"""Writes values.safetensors from the cases in the other Python files here. Needs safetensors and torch."""

import importlib
from pathlib import Path

import safetensors.torch
import torch
from store import VALUES

folder = Path(__file__).parent
for cases in sorted(folder.glob("*.py")):
    if cases.stem != "make":
        importlib.import_module(cases.stem)
safetensors.torch.save_file(VALUES, folder / "values.safetensors", {"torch": torch.__version__})

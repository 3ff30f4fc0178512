"""Compare the models and the examples with Hugging Face's transformers, timm and torchvision.

Prints a table of the largest differences, and fails if one is beyond its limit.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path

import language
import sentences
import torch
import vision
from common import Ours, Result

COMPARISONS: dict[str, Callable[[Ours], Iterator[Result]]] = {
    "tokenizer": language.tokenizer,
    "gpt2": language.gpt2,
    "finetune": language.finetune,
    "word_pieces": sentences.word_pieces,
    "minilm": sentences.minilm,
    "resnet50": vision.resnet50,
    "efficientnet": vision.efficientnet,
    "shapes": vision.shapes,
}


def row_of(result: Result) -> str:
    return f"| {result.what} | {result.difference:.2g} | {result.limit:g}{'' if result.holds else ' **exceeded**'} |"


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/compare/run", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="COMPARISON", help=f"{', '.join(COMPARISONS)} (default: all)")
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    args = parser.parse_args()
    for name in args.names:
        if name not in COMPARISONS:
            parser.error(f"there is no comparison {name}; choose from {', '.join(COMPARISONS)}")

    packages = "torch", "torchvision", "transformers", "tokenizers", "timm", "pillow"
    print(", ".join(f"{package} {version(package)}" for package in packages))
    print("\n| Comparison | Largest difference | Limit |\n|---|---:|---:|", flush=True)
    all_hold = True
    for name in args.names or COMPARISONS:
        print(f"Comparing: {name}", file=sys.stderr)
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory(dir=args.build) as folder:  # Checkpoints can outgrow a /tmp held in memory.
            for result in COMPARISONS[name](Ours(args.build, Path(folder))):
                print(row_of(result), flush=True)
                all_hold &= result.holds
    return 0 if all_hold else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")

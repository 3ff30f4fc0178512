"""Run the programs that a comparison times, and install the Python libraries that they need."""

import argparse
import json
import os
import shlex
import signal
import subprocess
import sys
import venv
from collections.abc import Mapping, Sequence
from pathlib import Path

BENCH = Path(__file__).resolve().parent
BUILD = BENCH.parent / "build"

TORCH_LAYOUTS = ("eager", "channels_last")

# Keeps glibc from returning freed tensors to the system, which would cost PyTorch page faults in every step.
TORCH_ENVIRONMENT = {"GLIBC_TUNABLES": "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184"}

TINYGRAD_VERSION = "0.14.0"  # Its API changes from release to release.
LLAMA_CPP_VERSION = "0.3.38"  # Likewise.

Command = Sequence[str | Path]


class RunError(Exception):
    """A program did not give what was asked of it. The message says which, and why."""


def quoted(command: Command) -> str:
    return f"`{shlex.join(map(str, command))}`"


def output_of(command: Command, environment: Mapping[str, str] | None = None) -> str:
    """The program's standard output. Its standard error goes to ours."""
    try:
        result = subprocess.run(
            command, env={**os.environ, **(environment or {})}, stdout=subprocess.PIPE, text=True, check=False
        )
    except OSError as error:
        raise RunError(f"{quoted(command)} could not start: {error.strerror}") from error
    if result.returncode < 0:
        raise RunError(f"{quoted(command)} was ended by a signal: {signal.strsignal(-result.returncode)}")
    if result.returncode > 0:
        raise RunError(f"{quoted(command)} exited with status {result.returncode}")
    return result.stdout


def report_of(
    command: Command, names: Sequence[str], environment: Mapping[str, str] | None = None, optional: Sequence[str] = ()
) -> tuple[dict[str, float], str]:
    """The figures `names`, and any of `optional`, from the JSON line that ends the output, and the text before it."""
    text, _, last_line = output_of(command, environment).rstrip().rpartition("\n")
    try:
        report = json.loads(last_line)
        return {name: float(report[name]) for name in (*names, *(name for name in optional if name in report))}, text
    except (ValueError, KeyError, TypeError) as error:
        raise RunError(f"{quoted(command)} did not end with a JSON line that has {', '.join(names)}") from error


def installed_version(python: Path, package: str) -> str | None:
    if not python.exists():
        return None
    query = f"from importlib.metadata import version; print(version({package!r}))"
    result = subprocess.run([python, "-c", query], capture_output=True, text=True, check=False)
    return result.stdout.strip() if result.returncode == 0 else None


def add_program_option(parser: argparse.ArgumentParser, usual: str) -> None:
    """`usual` is the path of our side's program within the build folder."""
    description = f"another build of this library's program (default: build/{usual})"
    parser.add_argument("--program", type=Path, default=BUILD / usual, metavar="FILE", help=description)


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")


def peer_python(
    *, with_tinygrad: bool = False, with_onnx: bool = False, with_onnx_files: bool = False, with_llama: bool = False
) -> Path:
    """The interpreter of a virtual environment in the user's cache folder, after installing what it lacks."""
    folder = user_cache() / "tinygrad-peer"
    python = folder / "bin" / "python"
    packages = ["torch", "numpy", *(["onnx", "onnxscript", "onnxruntime"] if with_onnx or with_onnx_files else [])]
    packages += ["huggingface_hub", "safetensors", "torchvision", "transformers"] if with_onnx_files else []
    packages += ["gguf", "huggingface_hub", "safetensors"] if with_llama else []
    missing = [package for package in packages if installed_version(python, package) is None]
    if with_tinygrad and installed_version(python, "tinygrad") != TINYGRAD_VERSION:
        missing.append(f"tinygrad=={TINYGRAD_VERSION}")
    if with_llama and installed_version(python, "llama-cpp-python") != LLAMA_CPP_VERSION:
        missing.append(f"llama-cpp-python=={LLAMA_CPP_VERSION}")
    if missing:
        print(f"Installing {', '.join(missing)} into {folder}", file=sys.stderr)
        if installed_version(python, "pip") is None:
            venv.create(folder, with_pip=True, symlinks=True)
        output_of([python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *missing])
    return python

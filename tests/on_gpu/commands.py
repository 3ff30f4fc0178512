"""Run a command in the repository's root, until a deadline."""

import os
import shlex
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CORES = len(os.sched_getaffinity(0))

Command = Sequence[str | Path]


@dataclass
class Process:
    """A command that has ended."""

    command: str
    output: str
    problem: str | None
    seconds: float
    stdout: str = ""


def run(
    command: Command, deadline: float, environment: Mapping[str, str] | None = None, *, keep_stdout: bool = False
) -> Process:
    """`timeout` ends the command's children too."""
    words, start = list(map(str, command)), time.monotonic()
    if deadline - start < 1:
        return Process(shlex.join(words), "", "no time was left", 0)
    result = subprocess.run(
        ["timeout", "--kill-after=2", f"{deadline - start:.1f}", *words],
        cwd=ROOT,
        env={**os.environ, **(environment or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE if keep_stdout else subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )
    problem = {0: None, 124: "out of time"}.get(result.returncode, f"exit status {result.returncode}")
    output = (result.stderr or "") + result.stdout
    return Process(shlex.join(words), output, problem, time.monotonic() - start, result.stdout)

"""Split the cases of doctest programs over processes, and run those on all cores."""

import math
import re
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from commands import CORES, Command, Process, run


@dataclass(frozen=True)
class Shards:
    commands: list[Command]
    note: str

    def through(self, wrapper: Command) -> "Shards":
        return Shards([[*wrapper, *command] for command in self.commands], self.note)


def split(command: Command, most: int, sample: int | None, deadline: float) -> Shards:
    """At most `most` commands that run each case once; or one for each of `sample` cases, evenly spread."""
    counted = re.search(r"filters: (\d+)", run([*command, "--count"], deadline).output)
    count = int(counted[1]) if counted else 0
    if sample is not None and sample < count:
        size, starts = 1, [index * count // sample for index in range(sample)]
        note = f"{sample} of {count} test cases"
    else:
        size = max(math.ceil(count / most), 1)
        starts, note = list(range(0, count, size)), f"{count} test cases"
    ranges = [[f"--first={start + 1}", f"--last={start + size}"] for start in starts]
    return Shards([[*command, "--duration", *cases] for cases in ranges or [[]]], note)


def problem_in(output: str) -> str | None:
    """For a process that exited with 0."""
    if not re.search(r"test cases: +[1-9]", output):
        return "no test case ran"
    # racecheck counts some hazards as mere warnings.
    return "the sanitizer found something" if re.search(r"SUMMARY: [1-9]", output) else None


def run_shards(
    parts: Mapping[str, Shards], deadline: float, environment: Mapping[str, str]
) -> Iterator[tuple[str, list[Process]]]:
    """Gives each part's processes as soon as they have ended."""
    with ThreadPoolExecutor(CORES) as pool:
        started = {
            part: [pool.submit(run, command, deadline, environment) for command in shards.commands]
            for part, shards in parts.items()
        }
        for part, futures in started.items():
            processes = [future.result() for future in futures]
            for each in processes:
                each.problem = each.problem or problem_in(each.output)
            yield part, processes

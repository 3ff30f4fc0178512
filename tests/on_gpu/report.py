"""The report of a run. It ends with a short summary, since only the end of a remote command's output may be kept."""

import re
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from commands import Process

EXCERPT_LINES = 20
MOST_EXCERPTS = 3  # for each part
MOST_NAMED_CASES = 8


def excerpt_of(output: str) -> str:
    """From just before the first error that doctest, a compiler or the sanitizer printed; otherwise the end."""
    lines = output.splitlines()
    errors = (number for number, line in enumerate(lines) if re.search(r"ERROR:|error:|^=+ (Invalid|Error)", line))
    first = max(next(errors, len(lines) - EXCERPT_LINES + 4) - 4, 0)
    return "\n".join(line[:200] for line in lines[first : first + EXCERPT_LINES])


def failed_cases_in(output: str) -> list[str]:
    """doctest also names a case that has merely printed a message."""
    return [case.partition("\n")[0].strip()[:100] for case in output.split("TEST CASE:")[1:] if "ERROR:" in case]


@dataclass
class Report:
    """Rewritten after each part, so that a run which is cut short leaves what it finished."""

    path: Path
    heading: str
    rows: list[str] = field(default_factory=list)
    sections: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    failed_cases: list[str] = field(default_factory=list)
    ending: str = "Unfinished."

    def __post_init__(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.log.write_text("")

    @property
    def log(self) -> Path:
        return self.path.with_suffix(".log")

    def add(self, part: str, processes: list[Process], note: str = "") -> None:
        self.add_to_log(part, processes)
        failed = [each for each in processes if each.problem]
        for each in failed[:MOST_EXCERPTS]:
            self.failures.append(
                f"## {part}: {each.problem}\n\n`{each.command}`\n\n```\n{excerpt_of(each.output)}\n```"
            )
        self.failed_cases += [f"{part}: {case}" for each in failed for case in failed_cases_in(each.output)]
        if failed:
            problems = sorted({each.problem for each in failed if each.problem})
            note = f"{len(failed)} of {len(processes)} processes: {', '.join(problems)}"
        longest = max(each.seconds for each in processes)
        self.add_row(part, "**failed**" if failed else "passed", f"{longest:.0f}", note)

    def add_to_log(self, part: str, processes: list[Process]) -> None:
        with self.log.open("a") as log:
            for each in processes:
                log.write(f"==== {part}, {each.seconds:.0f} s, {each.problem or 'passed'}: {each.command}\n")
                log.write(f"{each.output}\n")

    def skip(self, part: str, reason: str) -> None:
        self.add_row(part, "skipped", "", reason)

    def add_row(self, *cells: str) -> None:
        self.rows.append(f"| {' | '.join(cells)} |")
        print(time.strftime("%X"), self.rows[-1], file=sys.stderr, flush=True)
        self.path.write_text(self.text())

    def finish(self, seconds: float) -> None:
        self.ending = f"{'Failed' if self.failures else 'Passed'} in {seconds:.0f} s. All output is in {self.log.name}."
        self.path.write_text(self.text())

    def summary(self) -> list[str]:
        table = "\n".join(["| part | result | longest process, s | |", "|---|---|---:|---|", *self.rows])
        cases = list(dict.fromkeys(self.failed_cases))
        named = [f"- {case}" for case in cases[:MOST_NAMED_CASES]]
        if len(cases) > len(named):
            named.append(f"- and {len(cases) - len(named)} more")
        listed = ["Failed cases:", "\n".join(named)] if named else []
        return ["## Summary", self.heading, table, *listed, self.ending]

    def text(self) -> str:
        return "\n\n".join(["# GPU report", *self.failures, *self.sections, *self.summary()]) + "\n"

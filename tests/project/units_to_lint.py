"""Chooses translation units so that clang-tidy sees every file that differs from a commit.

Usage: units_to_lint.py COMMIT COMPILE_COMMANDS, with the units on standard input. The chosen ones go to standard
output; all of them if git does not know the commit.
"""

import json
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def git(*arguments: str) -> list[str]:
    output = subprocess.run(["git", "-C", ROOT, *arguments], capture_output=True, text=True, check=True).stdout
    return output.splitlines()


def changed_since(commit: str) -> set[Path]:
    names = git("diff", "--name-only", commit) + git("ls-files", "--others", "--exclude-standard")
    return {ROOT / name for name in names}


def files_of(unit: Path, command: dict[str, str] | None) -> set[Path]:
    """The unit and what it includes, but for system headers."""
    if command is None:
        return {unit}
    words = shlex.split(command["command"])
    del words[words.index("-o") : words.index("-o") + 2]
    rule = subprocess.run([*words, "-MM"], cwd=command["directory"], stdout=subprocess.PIPE, text=True, check=True)
    names = shlex.split(rule.stdout.replace("\\\n", " "))[1:]
    return {(Path(command["directory"]) / name).resolve() for name in names}


def covering(changed: set[Path], files: dict[Path, set[Path]]) -> list[Path]:
    """Takes the unit that sees the most of what is left, until no unit sees any."""
    chosen = []
    left = set(changed)
    while left & files[best := max(files, key=lambda unit: len(left & files[unit]))]:
        chosen.append(best)
        left -= files[best]
    return chosen


def main() -> None:
    commit, database = sys.argv[1:]
    units = [Path(line).resolve() for line in sys.stdin.read().splitlines()]
    try:
        changed = changed_since(commit)
    except (subprocess.CalledProcessError, FileNotFoundError):
        changed = set(units)
    commands = {Path(entry["file"]).resolve(): entry for entry in json.loads(Path(database).read_text())}
    with ThreadPoolExecutor() as pool:
        files = dict(zip(units, pool.map(lambda unit: files_of(unit, commands.get(unit)), units), strict=True))
    print(*covering(changed, files), sep="\n")


if __name__ == "__main__":
    main()

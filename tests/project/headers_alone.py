"""Check that each header compiles with nothing included before it. Usage: headers_alone.py COMPILER [FLAG...]

A header sees the same declarations after one that it includes anyway as it does alone. So one translation unit checks
a whole chain of headers, each of which includes the one before.
"""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

INCLUDE = Path(__file__).resolve().parents[2] / "include"


@cache
def always_included_by(header: str) -> frozenset[str]:
    text = re.sub(r"^#if.*?^#endif", "", (INCLUDE / header).read_text(), flags=re.MULTILINE | re.DOTALL)
    direct = re.findall(r'^#include ["<](tinygrad[^">]+)', text, flags=re.MULTILINE)
    return frozenset(direct).union(*map(always_included_by, direct))


def chains_of(headers: list[str]) -> list[list[str]]:
    left = sorted(headers, key=lambda header: -len(always_included_by(header)))
    chains = []
    while left:
        chain = [left[0]]
        for header in left:
            if header in always_included_by(chain[0]):
                chain.insert(0, header)
        left = [header for header in left if header not in chain]
        chains.append(chain)
    return chains


def compiles(chain: list[str]) -> bool:
    source = "".join(f"#include <{header}>\n" for header in chain)
    # Header-only, a part of the library would declare inline functions that only the whole defines.
    flags = ["-std=c++20", "-fsyntax-only", "-DTINYGRAD_SEPARATE_COMPILATION", f"-I{INCLUDE}"]
    return subprocess.run([*sys.argv[1:], *flags, "-xc++", "-"], input=source, text=True, check=False).returncode == 0


def main() -> None:
    headers = sorted(path.relative_to(INCLUDE).as_posix() for path in INCLUDE.rglob("*.hpp"))
    chains = chains_of(headers)
    with ThreadPoolExecutor(int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or len(os.sched_getaffinity(0)))) as pool:
        failures = list(pool.map(compiles, chains)).count(False)
    print(f"{len(headers)} headers in {len(chains)} translation units, of which {failures} failed")
    sys.exit(failures > 0 or not headers)


if __name__ == "__main__":
    main()

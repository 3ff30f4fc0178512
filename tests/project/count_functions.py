"""Fail if an object file defines more functions than a limit. Usage: count_functions.py OBJECT LIMIT

Without optimisation, build time follows the number of functions, which unlike a time does not depend on the load.
"""

import re
import subprocess
import sys
from collections import Counter

LISTED = 25


def functions_in(path: str) -> set[str]:
    """A set, because a constructor has two symbols with one name."""
    symbols = subprocess.check_output(["nm", "--demangle", "--defined-only", path], text=True)
    return set(re.findall(r"^\w+ [TtWw] (.*)$", symbols, flags=re.MULTILINE))


def family_of(function: str) -> str:
    """The class, or else the function, without arguments: `int* std::vector<int>::data()` is of `std::vector`."""
    name = re.sub(r"\boperator(\(\)|[^\w (]+| [^(]+)", "operator", function)
    name = re.sub(r"\(anonymous namespace\)::|\b(__cxx11|__detail|detail)::|\[abi:\w+\]", "", name)
    while (simpler := re.sub(r"<[^<>]*>|\([^()]*\)", "", name)) != name:
        name = simpler
    qualified = [word for word in name.split() if "::" in word] or [name]
    scopes = qualified[-1].split("::")
    return "::".join(scopes[: 3 if scopes[0] == "boost" or scopes[1:2] in (["ranges"], ["ops"], ["nn"]) else 2])


def main() -> None:
    path, limit = sys.argv[1], int(sys.argv[2])
    functions = functions_in(path)
    print(f"{len(functions)} functions; the limit is {limit}.")
    if not functions:
        sys.exit("That cannot be: nm did not understand the file.")
    if len(functions) > limit:
        print("These make the most:")
        for family, count in Counter(map(family_of, functions)).most_common(LISTED):
            print(f"{count:7}  {family}")
        sys.exit(1)


if __name__ == "__main__":
    main()

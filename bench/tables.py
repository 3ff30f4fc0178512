"""Format figures as Markdown."""

from collections.abc import Sequence


def markdown_table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Names on the left and figures on the right, padded so that it reads well in a terminal too."""
    widths = [max(3, *map(len, column)) for column in zip(heading, *rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in (heading, rule, *rows))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)

"""What `bench/run peer` measures, and the tables and JSON that it makes of it."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field

from processes import TORCH_LAYOUTS
from tables import markdown_table

OURS = "tinygrad.hpp"
PYTHON_TINYGRAD = "Python tinygrad"
ONNX_RUNTIME = "ONNX Runtime"
SHORT_CACHE = "a cache of 64"


def torch_side(mode: str) -> str:
    return f"PyTorch {mode}"


UNCOMPILED_TORCH = tuple(map(torch_side, TORCH_LAYOUTS))
COMPILED_TORCH = torch_side("compile")


@dataclass(frozen=True)
class Timing:
    """What one process reports."""

    ms: float
    min_ms: float
    first_step_s: float
    peak_rss_mb: float
    # Only this library counts its kernels: those that a step runs, and those compiled in and after the first step.
    kernels: float | None = None
    first_compiles: float | None = None
    later_compiles: float | None = None


@dataclass
class Runs:
    """One side's processes for one workload."""

    empty_cache: Timing | None = None  # For a side that compiles kernels: the run that filled its cache.
    rounds: list[Timing] = field(default_factory=list)
    failure: str | None = None


COSTS = (("peak_rss_mb", "MiB", "{:.0f}"), ("first_step_s", "s", "{:.3g}"))  # Figure, unit and format.

Comparison = dict[str, Runs]  # By side.
Results = dict[str, Comparison]  # By workload.


def lowest(figure: str, sides: Iterable[Runs], *, empty_cache: bool = False) -> float | None:
    """None if any side failed, since the best of the others would flatter their opponent."""
    timings: list[Timing | None] = []
    for runs in sides:
        if runs.failure:
            return None
        timings += [runs.empty_cache] if empty_cache else runs.rounds
    return min((getattr(timing, figure) for timing in timings if timing), default=None)


def ratio(numerator: float | None, denominator: float | None) -> float | None:
    return None if numerator is None or not denominator else numerator / denominator


def speedup(comparison: Comparison, opponents: Iterable[str] = (*UNCOMPILED_TORCH, COMPILED_TORCH)) -> float | None:
    """The best step of those `opponents` that ran, over ours: above 1, we are faster."""
    theirs = lowest("min_ms", (comparison[side] for side in opponents if side in comparison))
    return ratio(theirs, lowest("min_ms", [comparison[OURS]]))


def cell(value: float | None, form: str) -> str:
    return "failed" if value is None else form.format(value)


def table_of(rows: dict[str, dict[str, str]]) -> str:
    """`rows` holds each workload's cells by heading."""
    headings = next(iter(rows.values()))
    return markdown_table(["workload", *headings], [[workload, *cells.values()] for workload, cells in rows.items()])


def step_cells(comparison: Comparison) -> dict[str, str]:
    steps = {side: cell(lowest("min_ms", [runs]), "{:.5g}") for side, runs in comparison.items()}
    cells = {f"{side} ms": text for side, text in steps.items() if side != PYTHON_TINYGRAD}
    cells["speed-up"] = cell(speedup(comparison), "{:.2f}x")
    if PYTHON_TINYGRAD in comparison:
        cells[f"{PYTHON_TINYGRAD} ms"] = steps[PYTHON_TINYGRAD]
        cells["speed-up over it"] = cell(speedup(comparison, [PYTHON_TINYGRAD]), "{:.2f}x")
    return cells


def cost_cells(comparison: Comparison) -> dict[str, str]:
    """Peak memory, then the first step. PyTorch gets the lower figure of its two layouts."""
    torch = [comparison[side] for side in UNCOMPILED_TORCH]
    cells = {}
    for figure, unit, form in COSTS:
        for side, runs in comparison.items():
            if side in UNCOMPILED_TORCH:
                cells[f"PyTorch {unit}"] = cell(lowest(figure, torch), form)
            else:
                cells[f"{side} {unit}, empty"] = cell(lowest(figure, [runs], empty_cache=True), form)
                cells[f"{side} {unit}, warm"] = cell(lowest(figure, [runs]), form)
    return cells


def markdown_report(results: Results) -> str:
    paragraphs = [
        f"Best step. The speed-up is PyTorch's best step over that of {OURS}.",
        table_of({workload: step_cells(comparison) for workload, comparison in results.items()}),
        "Peak resident memory (MiB) and first step (s), with an empty and with a warm kernel cache.",
        table_of({workload: cost_cells(comparison) for workload, comparison in results.items()}),
    ]
    return "\n\n".join(paragraphs)


def peers_in(comparison: Comparison) -> list[str]:
    return [side for side in comparison if side not in (OURS, PYTHON_TINYGRAD)]


def sequence_cells(comparison: Comparison) -> dict[str, str]:
    """These workloads have one peer each, but not all the same."""
    [peer] = peers_in(comparison)
    ours, theirs = [comparison[OURS]], [comparison[peer]]
    return {
        "peer": peer,
        "ours ms": cell(lowest("min_ms", ours), "{:.5g}"),
        "peer ms": cell(lowest("min_ms", theirs), "{:.5g}"),
        "speed-up": cell(speedup(comparison, [peer]), "{:.2f}x"),
        "kernels run": cell(lowest("kernels", ours), "{:.0f}"),
        "compiled first": cell(lowest("first_compiles", ours, empty_cache=True), "{:.0f}"),
        "compiled later": cell(lowest("later_compiles", ours, empty_cache=True), "{:.0f}"),
    }


def sequence_cost_cells(comparison: Comparison) -> dict[str, str]:
    ours, theirs = [comparison[OURS]], [comparison[side] for side in peers_in(comparison)]
    cells = {}
    for figure, unit, form in COSTS:
        cells[f"ours {unit}, empty"] = cell(lowest(figure, ours, empty_cache=True), form)
        cells[f"ours {unit}, warm"] = cell(lowest(figure, ours), form)
        cells[f"peer {unit}"] = cell(lowest(figure, theirs), form)
    return cells


def sequence_report(results: Results) -> str:
    paragraphs = [
        "Sequences: best step, our kernels in a step, and those compiled in the first step and after it.",
        table_of({workload: sequence_cells(comparison) for workload, comparison in results.items()}),
        "Sequences: peak resident memory (MiB) and first step (s).",
        table_of({workload: sequence_cost_cells(comparison) for workload, comparison in results.items()}),
    ]
    return "\n\n".join(paragraphs)


def json_report(results: Results) -> dict[str, object]:
    return {
        workload: {
            "speedup": speedup(comparison, peers_in(comparison)),
            "sides": {side: asdict(runs) for side, runs in comparison.items()},
        }
        for workload, comparison in results.items()
    }

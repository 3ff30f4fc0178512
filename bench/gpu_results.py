"""What `bench/run gpu` measures, and the tables that it makes of it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from peer_results import OURS, cell, ratio, table_of

OURS_TF32 = f"{OURS} TF32"
TORCH = "PyTorch"
COPY = "stream_copy"


@dataclass(frozen=True)
class Run:
    """One JSON line of one side."""

    side: str
    workload: str
    error: str | None = None
    ms: float = 0
    flops: float = 0
    bytes: float = 0
    mode: str = ""
    precision: str = ""


@dataclass(frozen=True)
class Results:
    runs: list[Run]

    def best(self, side: str, workload: str, precision: str | None = None) -> Run | None:
        """None if any of its runs failed, since the best of the others would flatter the opponent."""
        runs = [run for run in self.runs if (run.side, run.workload) == (side, name_for(side, workload))]
        if any(run.error for run in runs):
            return None
        return min((run for run in runs if precision in (None, run.precision)), key=lambda run: run.ms, default=None)

    def has(self, side: str) -> bool:
        return any(run.side == side for run in self.runs)

    def step_cells(self, workload: str) -> dict[str, str]:
        ours = milliseconds(self.best(OURS, workload))
        cells = {f"{OURS} ms": cell(ours, "{:.4g}")}
        if self.has(OURS_TF32):
            cells[f"{OURS_TF32} ms"] = cell(milliseconds(self.best(OURS_TF32, workload)), "{:.4g}")
        if self.has(TORCH):
            for label, precision in (("float32", "float32"), ("default", None)):
                theirs = milliseconds(self.best(TORCH, workload, precision))
                cells[f"{TORCH} {label} ms"] = cell(theirs, "{:.4g}")
                cells[f"speed-up over {label}"] = cell(ratio(theirs, ours), "{:.2f}x")
        return cells

    def large_step_cells(self, workload: str) -> dict[str, str]:
        ours, theirs = (milliseconds(self.best(side, workload)) for side in (OURS, TORCH))
        cells = {f"{OURS} ms": cell(ours, "{:.4g}")}
        if self.has(TORCH):
            cells |= {f"{TORCH} ms": cell(theirs, "{:.4g}"), "speed-up": cell(ratio(theirs, ours), "{:.3g}x")}
        return cells

    def product_cells(self, workload: str) -> dict[str, str]:
        ours, theirs = (teraflops(self.best(side, workload)) for side in (OURS, TORCH))
        cells = {f"{OURS} TFLOP/s": cell(ours, "{:.4g}")}
        if self.has(TORCH):
            cells |= {f"{TORCH} TFLOP/s": cell(theirs, "{:.4g}"), "share": cell(ratio(ours, theirs), "{:.0%}")}
        return cells

    def stream_cells(self, workload: str) -> dict[str, str]:
        sides = [side for side in (OURS, TORCH) if self.has(side)]
        rates = {side: gigabytes(self.best(side, workload)) for side in sides}
        cells = {f"{side} GB/s": cell(rate, "{:.4g}") for side, rate in rates.items()}
        copies = [gigabytes(self.best(side, COPY)) for side in sides]
        ceiling = None if None in copies else max(filter(None, copies))
        return cells | {"share of copy": cell(ratio(rates[OURS], ceiling), "{:.0%}")}

    def failures(self) -> list[str]:
        """One for each side and cause, as the time limit or a lost device fails many workloads at once."""
        failed: dict[tuple[str, str], list[str]] = {}
        for run in self.runs:
            if run.error and run.workload not in failed.setdefault((run.side, run.error), []):
                failed[run.side, run.error].append(run.workload)
        return [f"{side} failed on {', '.join(names)}: {error}" for (side, error), names in failed.items()]


def name_for(side: str, workload: str) -> str:
    return workload.removesuffix("_zero_grad") if side == TORCH else workload  # Only our side has that variant.


def milliseconds(run: Run | None) -> float | None:
    return run.ms if run else None


def teraflops(run: Run | None) -> float | None:
    return run.flops / run.ms / 1e9 if run else None


def gigabytes(run: Run | None) -> float | None:
    return run.bytes / run.ms / 1e6 if run else None


def is_stream(workload: str) -> bool:
    return workload.startswith("stream_")


def is_product(workload: str) -> bool:
    return workload.startswith("matmul_")


def large_steps(large: list[str]) -> list[str]:
    """Those that are judged by their time alone."""
    return [workload for workload in large if not is_stream(workload) and not is_product(workload)]


def section(caption: str, workloads: Iterable[str], cells: Callable[[str], dict[str, str]]) -> list[str]:
    rows = {workload: cells(workload) for workload in workloads}
    return [caption, table_of(rows)] if rows else []


def markdown_report(results: Results, steps: list[str], large: list[str]) -> str:
    paragraphs = [
        *section(
            "Median step. PyTorch has the faster of its layouts, and by default its convolutions may use TF32.",
            steps,
            results.step_cells,
        ),
        *section(
            "Median step of attention, scatters and mixed precision.",
            large_steps(large),
            results.large_step_cells,
        ),
        *section(
            "Matrix products. On CUDA, PyTorch's are those of cuBLAS.",
            filter(is_product, large),
            results.product_cells,
        ),
        *section(
            "Memory-bound kernels, counting each input and output once. The share is ours, of the faster copy.",
            filter(is_stream, large),
            results.stream_cells,
        ),
        *(f"**Failed.** {failure}" for failure in results.failures()),
    ]
    return "\n\n".join(paragraphs)

"""Time a step the way support/measure.hpp does."""

import argparse
import resource
import statistics
import time
from collections.abc import Callable

Step = Callable[[], object]

WARMUP_STEPS = 3  # The first of these is reported as first_step_s. TinyJit records the second and replays the third.
MIN_STEPS, MIN_SECONDS = 5, 1.5  # How long to measure when --steps is not given.


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def add_timing_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--steps", type=positive, help=f"timed steps (default: {MIN_STEPS} or more, for --seconds)")
    parser.add_argument("--seconds", type=float, default=MIN_SECONDS, help="how long to measure (default: %(default)s)")


def measure(
    step: Step, wait: Step | None, steps: int | None, least_seconds: float, first_step: Step | None = None
) -> dict[str, float]:
    """`wait` returns when the device is idle. It is None if `step` leaves nothing running."""

    def seconds(action: Step = step) -> float:
        start = time.perf_counter()
        action()
        if wait:
            wait()
        return time.perf_counter() - start

    if wait:
        wait()
    warmup = [seconds(first_step or step), *(seconds() for _ in range(WARMUP_STEPS - 1))]
    deadline = time.perf_counter() + (0 if steps else least_seconds)
    times = [seconds() for _ in range(steps or MIN_STEPS)]
    while time.perf_counter() < deadline:
        times.append(seconds())
    return {
        "ms": round(statistics.median(times) * 1e3, 5),
        "min_ms": round(min(times) * 1e3, 5),
        "first_step_s": round(warmup[0], 4),
        "peak_rss_mb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024),  # Linux counts KiB.
    }

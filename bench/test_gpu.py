"""Check the processes and tables of `bench/run gpu` against stand-in programs. It needs no GPU and no PyTorch."""

import contextlib
import io
import sys
import time
import unittest

from gpu import OUT_OF_TIME, Side, take_turns
from gpu_results import COPY, TORCH, Results, Run, markdown_report
from peer_results import OURS

# Each workload does what its name says.
STAND_IN = """
import json, os, sys, time
for name in sys.argv[3:]:
    if name == "crash":
        os._exit(3)
    if name == "hang":
        time.sleep(60)
    figures = {"error": "no room"} if name == "refuse" else {"ms": 2, "min_ms": 1}
    print("other output", json.dumps({"workload": name, **figures}), sep="\\n", flush=True)
sys.exit(4 if "spoil_exit" in sys.argv else 0)
"""


def errors_of(*workloads: str, limit: float = 60) -> list[str | None]:
    runs = Side(OURS, [sys.executable, "-c", STAND_IN]).time(list(workloads), 0, time.monotonic() + limit)
    return [run.error for run in runs]


class GpuTest(unittest.TestCase):
    def test_a_failure_costs_one_workload(self) -> None:
        errors = errors_of("first", "refuse", "crash", "last")
        self.assertEqual(errors, [None, "no room", "the process ended with status 3", None])

    def test_a_bad_exit_after_the_last_result_is_a_failure(self) -> None:
        self.assertEqual(errors_of("spoil_exit"), [None, "the process ended with status 4"])

    def test_the_time_limit_keeps_what_has_finished(self) -> None:
        self.assertEqual(errors_of("first", "hang", "last", limit=2), [None, OUT_OF_TIME, OUT_OF_TIME])

    def test_a_side_that_hangs_leaves_the_other_its_turn(self) -> None:
        command = [sys.executable, "-c", STAND_IN]
        turns = [(Side(OURS, command), ["hang", "last"]), (Side(TORCH, command), ["last"])]
        with contextlib.redirect_stderr(io.StringIO()):
            results = take_turns(turns, 1, 0, time.monotonic() + 6)
        self.assertEqual(results.failures(), [f"{OURS} failed on hang, last: {OUT_OF_TIME}"])
        self.assertIsNotNone(results.best(TORCH, "last"))

    def test_a_large_step_is_judged_by_its_time(self) -> None:
        runs = [Run(OURS, "scatter_rows", ms=400), Run(TORCH, "scatter_rows", ms=2)]
        report = markdown_report(Results(runs), [], ["scatter_rows"])
        self.assertEqual(report.splitlines()[-1].replace("|", " ").split(), ["scatter_rows", "400", "2", "0.005x"])

    def test_a_step_meets_the_best_layout_in_each_precision(self) -> None:
        variants = [("float32", 8), ("float32", 6), ("default", 3), ("default", 5)]
        runs = [Run(OURS, "step_zero_grad", ms=2), *(Run(TORCH, "step", ms=ms, precision=p) for p, ms in variants)]
        cells = Results(runs).step_cells("step_zero_grad")
        self.assertEqual((cells["speed-up over float32"], cells["speed-up over default"]), ("3.00x", "1.50x"))
        cells = Results([*runs, Run(TORCH, "step", "no room")]).step_cells("step_zero_grad")
        self.assertEqual((cells[f"{OURS} ms"], cells["speed-up over default"]), ("2", "failed"))

    def test_a_product_is_a_share_of_pytorchs(self) -> None:
        runs = [Run(OURS, "product", ms=5, flops=2e11), Run(TORCH, "product", ms=4, flops=2e11)]
        self.assertEqual(list(Results(runs).product_cells("product").values()), ["40", "50", "80%"])

    def test_bandwidth_is_a_share_of_the_faster_copy(self) -> None:
        runs = [Run(OURS, COPY, ms=4, bytes=6e9), Run(TORCH, COPY, ms=2, bytes=6e9)]
        runs += [Run(OURS, "stream_sum", ms=2, bytes=3e9), Run(TORCH, "stream_sum", ms=3, bytes=3e9)]
        self.assertEqual(list(Results(runs).stream_cells("stream_sum").values()), ["1500", "1000", "50%"])


if __name__ == "__main__":
    unittest.main()

"""Check the turns, failures and tables of `bench/run peer` against stand-in programs. It needs no PyTorch."""

import contextlib
import io
import json
import sys
import unittest
from dataclasses import replace
from pathlib import Path

from peer import Side, compare, sequence_sides
from peer_results import (
    COMPILED_TORCH,
    ONNX_RUNTIME,
    OURS,
    PYTHON_TINYGRAD,
    SHORT_CACHE,
    UNCOMPILED_TORCH,
    Comparison,
    cost_cells,
    sequence_cells,
    sequence_cost_cells,
    step_cells,
)

EAGER, CHANNELS_LAST = UNCOMPILED_TORCH

# Its first step takes 9 s with an empty cache and 1 s otherwise, and it knows only the workloads that it is given.
STAND_IN = """
import json, os, pathlib, sys
ms, known = json.loads(sys.argv[1])
assert sys.argv[2] in known
first_step_s = 1
if "STAND_IN_CACHE" in os.environ and not (cache := pathlib.Path(os.environ["STAND_IN_CACHE"])).exists():
    cache.touch()
    first_step_s = 9
print("other output")
counts = {"kernels": 40, "first_compiles": 7, "later_compiles": 0} if "STAND_IN_CACHE" in os.environ else {}
print(json.dumps({"ms": 2 * ms, "min_ms": ms, "first_step_s": first_step_s, "peak_rss_mb": 100 * ms} | counts))
"""


def side(name: str, ms: float, workload: str = "work") -> Side:
    command = [sys.executable, "-c", STAND_IN, json.dumps([ms, [workload]])]
    return Side(name, command, "STAND_IN_CACHE" if name == OURS else None)


def compared(*sides: Side, workload: str = "work") -> Comparison:
    with contextlib.redirect_stderr(io.StringIO()):
        return compare(workload, list(sides), rounds=2)


class PeerTest(unittest.TestCase):
    def test_speedup_is_against_the_fastest_mode_of_pytorch(self) -> None:
        sides = [side(OURS, 2), side(EAGER, 5), side(CHANNELS_LAST, 4)]
        self.assertEqual(step_cells(compared(*sides))["speed-up"], "2.00x")
        cells = step_cells(compared(*sides, side(COMPILED_TORCH, 3), side(PYTHON_TINYGRAD, 1)))
        self.assertEqual((cells["speed-up"], cells["speed-up over it"]), ("1.50x", "0.50x"))

    def test_only_the_first_run_has_an_empty_cache(self) -> None:
        comparison = compared(side(OURS, 2), side(EAGER, 5), side(CHANNELS_LAST, 4))
        self.assertEqual([len(runs.rounds) for runs in comparison.values()], [2, 2, 2])
        cells = cost_cells(comparison)
        self.assertEqual((cells[f"{OURS} s, empty"], cells[f"{OURS} s, warm"]), ("9", "1"))
        self.assertEqual(cells["PyTorch MiB"], "400")

    def test_a_variant_meets_the_plain_workload(self) -> None:
        sides = [side(OURS, 2, "work_zero_grad"), side(EAGER, 5), side(CHANNELS_LAST, 4)]
        self.assertEqual(step_cells(compared(*sides, workload="work_zero_grad"))["speed-up"], "2.00x")

    def test_a_sequence_workload_has_one_peer_and_counts_our_kernels(self) -> None:
        peers = {"minilm_stream": ONNX_RUNTIME, "lstm_loop": EAGER, "cache_8192": SHORT_CACHE}
        for workload, peer in peers.items():
            self.assertEqual([chosen.name for chosen in sequence_sides(workload, Path(), Path())], [OURS, peer])
        comparison = compared(side(OURS, 2), replace(side(SHORT_CACHE, 3, "short"), workload="short"))
        self.assertEqual(list(sequence_cells(comparison).values()), [SHORT_CACHE, "2", "3", "1.50x", "40", "7", "0"])
        self.assertEqual(list(sequence_cost_cells(comparison).values()), ["200", "200", "300", "9", "1", "1"])

    def test_a_failed_side_is_named_and_gives_no_speedup(self) -> None:
        failures = {
            "raise SystemExit(3)": "exited with status 3",
            "import os; os.kill(os.getpid(), 9)": "ended by a signal: Killed",
            "print('{}')": "did not end with a JSON line",
        }
        for code, message in failures.items():
            comparison = compared(side(OURS, 2), side(EAGER, 5), Side(CHANNELS_LAST, [sys.executable, "-c", code]))
            self.assertRegex(comparison[CHANNELS_LAST].failure or "", f"^{CHANNELS_LAST} failed on work: .*{message}")
            cells = step_cells(comparison)
            self.assertEqual((cells[f"{EAGER} ms"], cells["speed-up"]), ("5", "failed"))


if __name__ == "__main__":
    unittest.main()

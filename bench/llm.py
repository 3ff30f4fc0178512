"""Time language models from GGUF files in this library and in llama.cpp, in turns, and compare their best rates.

llama.cpp is built once, for this processor, which takes about ten minutes. docs/benchmarks.md gives the method.
"""

import argparse
import itertools
import sys
from collections.abc import Sequence
from pathlib import Path

from processes import BENCH, BUILD, Command, RunError, output_of, peer_python, report_of, user_cache
from tables import markdown_table
from timing import positive

FORMATS = ("Q4_0", "Q8_0", "Q4_K_M")
RATES = ("prompt", "decoding")
PEER_SETTINGS = tuple(itertools.product(((), ("--no-flash-attention",)), ((), ("--no-repacking",))))


def program_for(model: Path) -> Path:
    """Shapes are compile-time, so each size of model has a program of its own."""
    sizes = output_of([BUILD / "bench" / "llm", "sizes", model]).strip()
    script = 'source "$0" && program_for_llama bench_llm "$1"'
    return Path(output_of(["bash", "-ec", script, BENCH.parent / "cmake" / "common.sh", sizes]).strip())


def speed_row(model: Path, peer: Command, threads: int, rounds: int) -> list[str]:
    """Each of llama.cpp's settings is tried once. Later rounds repeat those that were best at either test."""
    ours: Command = [program_for(model), "time", model]
    our_runs: list[dict[str, float]] = []
    their_runs: dict[tuple[str, ...], list[dict[str, float]]] = {}

    def best(runs: Sequence[dict[str, float]], figure: str) -> float:
        return max(run[figure] for run in runs)

    def best_setting(figure: str) -> tuple[str, ...]:
        return max(their_runs, key=lambda setting: best(their_runs[setting], figure))

    settings = {(*attention, *repacking) for attention, repacking in PEER_SETTINGS}
    for _ in range(rounds):
        for setting in sorted(settings):
            our_runs.append(report_of(ours, [*RATES, "peak_rss_mb"], {"TINYGRAD_THREADS": str(threads)})[0])
            their_runs.setdefault(setting, []).append(report_of([*peer, model, *setting], RATES)[0])
            print(model.name, our_runs[-1], "llama.cpp", *setting, their_runs[setting][-1], file=sys.stderr)
        settings = {best_setting(figure) for figure in RATES}

    row = [model.stem]
    for figure in RATES:
        own, other = best(our_runs, figure), best(their_runs[best_setting(figure)], figure)
        row += [f"{own:.1f}", f"{other:.1f}", f"{own / other:.2f}x"]
    return [*row, f"{our_runs[-1]['peak_rss_mb']:.0f}", f"{model.stat().st_size / 1e6:.0f}"]


def divergence_row(model: Path, peer: Command, unquantised: Path, text: Path) -> list[str]:
    command = [*peer, model, "--unquantised", unquantised, "--text", text, "--program", program_for(model)]
    found, _ = report_of(command, ["ours", "theirs"])
    return [model.stem, f"{found['ours']:.5f}", f"{found['theirs']:.5f}", f"{found['ours'] / found['theirs']:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run llm", description=__doc__)
    parser.add_argument(
        "models", nargs="*", type=Path, metavar="FILE", help=f"(default: SmolLM2 in {', '.join(FORMATS)})"
    )
    parser.add_argument("--size", choices=("135M", "360M", "1.7B"), default="135M", help="of that SmolLM2")
    parser.add_argument("--threads", type=positive, default=2, help="for both sides (default: %(default)s)")
    parser.add_argument("--rounds", type=positive, default=3, help="(default: %(default)s)")
    parser.add_argument("--divergence", action="store_true", help="compare predictions, and time nothing")
    parser.add_argument("--unquantised", type=Path, metavar="FILE", help="what --divergence compares FILE with")
    parser.add_argument("--text", type=Path, default=BENCH.parent / "docs" / "tensors.md", help="for --divergence")
    options = parser.parse_args()
    if options.divergence and options.models and not options.unquantised:
        parser.error("--divergence needs --unquantised for files of your own")

    python = peer_python(with_llama=True)
    if not options.models:
        paths = output_of(
            [python, "-B", BENCH / "smollm_files.py", options.size, user_cache() / "tinygrad-models", *FORMATS]
        )
        options.unquantised, *options.models = map(Path, paths.splitlines())
    peer: Command = [python, "-B", BENCH / "peer_llama.py", "--threads", str(options.threads)]
    if options.divergence:
        rows = [divergence_row(model, peer, options.unquantised, options.text) for model in options.models]
        print(markdown_table(["mean KL divergence", "tinygrad.hpp", "llama.cpp", "ratio"], rows))
    else:
        rows = [speed_row(model, peer, options.threads, options.rounds) for model in options.models]
        heading = ["tokens/s", "prompt", "llama.cpp", "ratio", "new tokens", "llama.cpp", "ratio", "peak MB", "file MB"]
        print(markdown_table(heading, rows))


if __name__ == "__main__":
    try:
        main()
    except RunError as error:
        sys.exit(f"error: {error}")

"""Time the training step of examples/run browser in headless Chromium, beside its export for sse2 on one thread."""

import argparse
import random
import re
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from chromium import browser_on
from processes import BUILD, RunError, output_of
from tables import markdown_table
from timing import positive

STEPS = 200
BATCH = 32

IN_BROWSER = """
const [steps, batch, done] = arguments;
const read = async (name) => new Uint8Array(await (await fetch(name)).arrayBuffer());
Promise.all([import('./trainer.mjs').then((module) => module.instantiate()), read('images'), read('labels')])
  .then(([trainer, images, labels]) => done(Array.from({length: steps}, (_, i) => {
    const start = performance.now();
    trainer.run(images.subarray(784 * batch * i, 784 * batch * (i + 1)), labels.subarray(batch * i, batch * (i + 1)));
    return performance.now() - start;
  })));
"""


def compare(folder: Path, rounds: int) -> None:
    shutil.copytree(BUILD / "examples/page", folder, dirs_exist_ok=True)
    generator = random.Random(0)
    (folder / "images").write_bytes(generator.randbytes(784 * BATCH * STEPS))
    (folder / "labels").write_bytes(bytes(generator.choices(range(10), k=BATCH * STEPS)))
    native = folder / "native"
    output_of([BUILD / "examples/browser", "--trainer", native, "--target", "sse2"])
    output_of(["clang", "-O2", f"{native}.c", "-lm", "-o", native])

    rows = []
    with browser_on(folder) as (browser, address):
        browser.get(f"{address}style.css")  # The page itself would train meanwhile.
        for turn in range(rounds):
            printed = output_of([native, "--load", f"{native}.safetensors", folder / "images", folder / "labels"])
            sse2 = statistics.median(map(float, re.findall(r"^step \d+ +(\S+) ms", printed, re.MULTILINE)))
            wasm = statistics.median(browser.execute_async_script(IN_BROWSER, STEPS, BATCH))
            rows.append([str(turn + 1), f"{sse2:.2f}", f"{wasm:.2f}", f"{wasm / sse2:.2f}x"])
        print(f"Chromium {browser.capabilities['browserVersion']}")
    print(markdown_table(["round", "sse2 ms", "wasm ms", "ratio"], rows))
    for file in sorted([*folder.glob("*er.wasm"), folder / "trainer.mjs", folder / "classifier.mjs"]):
        print(f"{file.name}: {file.stat().st_size} bytes")


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run wasm", description=__doc__)
    parser.add_argument("--rounds", type=positive, default=5, help="turns that each side gets (default: %(default)s)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        compare(Path(folder), options.rounds)


if __name__ == "__main__":
    try:
        main()
    except (OSError, RunError) as error:
        sys.exit(f"error: {error}")

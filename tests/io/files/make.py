"""Writes the fixtures in this folder with the real libraries. Needs numpy, safetensors and torch.

Most arrays count up from 0, so that the tests can state their values without a second file.
"""

from __future__ import annotations

import argparse
import collections
import zipfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import safetensors.torch
import torch

HERE = Path(__file__).resolve().parent
INTEGERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
NUMPY_TYPES = ["bool", *INTEGERS, "float16", "float32", "float64"]


def count(*shape: int) -> torch.Tensor:
    return torch.arange(float(np.prod(shape))).reshape(shape)


def every_type() -> dict[str, torch.Tensor]:
    return {name: count(2, 3).to(getattr(torch, name)) for name in [*NUMPY_TYPES, "bfloat16"]}


def make_safetensors() -> None:
    safetensors.torch.save_file(every_type(), HERE / "types.safetensors")
    unusual = {"scalar": torch.tensor(2.5), "empty": torch.zeros(0, 3), 'a "b"\\\n\u00e4\U0001f600': count(2)}
    safetensors.torch.save_file(unusual, HERE / "unusual.safetensors", metadata={"note": '{"shape": [1]}'})
    safetensors.torch.save_file({"w": count(2).to(torch.float8_e5m2)}, HERE / "float8.safetensors")


def make_numpy() -> None:
    def save(name: str, array: Any, version: tuple[int, int] = (1, 0)) -> None:
        with (HERE / name).open("wb") as file:
            np.lib.format.write_array(file, array, version)

    save("matrix.npy", count(2, 3).numpy())
    save("vector.npy", np.arange(3, dtype="u1"))
    save("scalar.npy", np.array(2.5))
    save("empty.npy", np.zeros((0, 3), "f4"))
    save("version2.npy", count(2, 3).numpy(), (2, 0))
    save("version3.npy", count(2, 3).numpy(), (3, 0))
    save("fortran_big_endian.npy", np.asfortranarray(count(2, 3, 4).numpy().astype(">f8")))
    save("complex.npy", np.zeros(1, "c8"))
    save("structured.npy", np.zeros(1, [("x", "f4")]))

    arrays: dict[str, Any] = {name: count(2, 3).numpy().astype(name) for name in NUMPY_TYPES}
    np.savez(HERE / "types.npz", **arrays)
    np.savez_compressed(HERE / "compressed.npz", counting=count(10, 10).numpy(), zeros=np.zeros(100_000, "u1"))
    np.savez(HERE / "nothing.npz")


def repack(source: str, name: str, replaced: dict[str, bytes], compression: int = zipfile.ZIP_STORED) -> None:
    """Copies an archive, with new contents for the entries whose names end as the keys of `replaced` do."""
    with zipfile.ZipFile(HERE / source) as old, zipfile.ZipFile(HERE / name, "w") as new:
        for entry in old.namelist():
            content = next((data for end, data in replaced.items() if entry.endswith(end)), old.read(entry))
            new.writestr(zipfile.ZipInfo(entry), content, compression)


def training_run() -> dict[str, Any]:
    model = torch.nn.Linear(3, 2)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [5])
    model(torch.ones(3)).sum().backward()
    optimizer.step()
    model.load_state_dict({"weight": count(2, 3), "bias": count(2)})
    plain = [None, True, 0.25, -70_000, 2**40, 2**70, "text", torch.Size([2]), torch.device("cpu"), torch.float16]
    return {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "schedule": schedule.state_dict(),
        "plain": plain,
        "history": [count(1), (7, count(2)), collections.OrderedDict({-3: count(3)})],
    }


def views() -> dict[str, torch.Tensor]:
    base = count(3, 4)
    tagged = torch.nn.Parameter(base[0])
    vars(tagged)["tag"] = "kept by torch.save"
    return {
        "base": base,
        "tied": base,
        "transposed": base.t(),
        "strided": base[1:, 1::2],
        "columns": base[:, 1:3],
        "element": base[2, 3],
        "expanded": base[1].expand(2, 4),
        "empty": base[3:, 4:],
        "parameter": torch.nn.Parameter(base[0]),
        "tagged": tagged,
        "buffer": torch.nn.Buffer(base[0]),
    }


def make_checkpoints() -> None:
    torch.save(every_type(), HERE / "types.pt")
    torch.save(views(), HERE / "views.pt")
    torch.save(views(), HERE / "protocol4.pt", pickle_protocol=4)
    torch.save(training_run(), HERE / "training.pt")
    torch.save(count(2, 3), HERE / "tensor.pt")
    repack("tensor.pt", "big_endian.pt", {"byteorder": b"big", "data/0": np.arange(6, dtype=">f4").tobytes()})
    with mock.patch.object(zipfile, "ZIP64_LIMIT", 0):
        repack("views.pt", "zip64_deflated.pt", {}, zipfile.ZIP_DEFLATED)
    torch.serialization.set_crc32_options(False)
    torch.save(count(2, 3), HERE / "no_checksums.pt")
    torch.serialization.set_crc32_options(True)


def make_refused_checkpoints() -> None:
    torch.save({"w": count(1)}, HERE / "legacy.pt", _use_new_zipfile_serialization=False)
    torch.save({"w": count(1), "arguments": argparse.Namespace(rate=0.1)}, HERE / "namespace.pt")
    torch.save({"w": torch.zeros(1, dtype=torch.complex64)}, HERE / "complex.pt")
    torch.save({"w": torch._neg_view(count(1))}, HERE / "negated.pt")
    torch.save({"w": count(1).expand(2**20, 2**20)}, HERE / "terabytes.pt")


def make_fuzzer_seeds() -> None:
    for name in ("types", "views", "protocol4", "training"):
        with zipfile.ZipFile(HERE / f"{name}.pt") as archive:
            (HERE / f"{name}.pkl").write_bytes(archive.read(f"{name}/data.pkl"))


if __name__ == "__main__":
    make_safetensors()
    make_numpy()
    make_checkpoints()
    make_refused_checkpoints()
    make_fuzzer_seeds()

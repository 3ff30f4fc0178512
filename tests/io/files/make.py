"""Writes the fixtures in this folder with the real libraries. Needs numpy, safetensors and torch.

Most arrays count up from 0, so that the tests can state their values without a second file.
"""

from __future__ import annotations

import argparse
import collections
import datetime
import enum
import io
import json
import pickle
import struct
import tarfile
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import safetensors.torch
import torch

HERE = Path(__file__).resolve().parent
INTEGERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
NUMPY_TYPES = ["bool", *INTEGERS, "float16", "float32", "float64"]
FLOAT8_TYPES = [f"float8_{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")]


def count(*shape: int) -> torch.Tensor:
    return torch.arange(float(np.prod(shape))).reshape(shape)


def every_type() -> dict[str, torch.Tensor]:
    return {name: count(2, 3).to(getattr(torch, name)) for name in [*NUMPY_TYPES, "bfloat16"]}


def make_safetensors() -> None:
    safetensors.torch.save_file(every_type(), HERE / "types.safetensors")
    unusual = {"scalar": torch.tensor(2.5), "empty": torch.zeros(0, 3), 'a "b"\\\n\u00e4\U0001f600': count(2)}
    safetensors.torch.save_file(unusual, HERE / "unusual.safetensors", metadata={"note": '{"shape": [1]}'})
    mixed = {"w": count(2), "phase": torch.zeros(2, dtype=torch.complex64)}
    safetensors.torch.save_file(mixed, HERE / "complex.safetensors")


def make_float8() -> None:
    """Every code of every type, and under NAME.wide what PyTorch takes them to mean."""
    tensors = {name: torch.arange(256).to(torch.uint8).view(getattr(torch, name)) for name in FLOAT8_TYPES}
    tensors |= {f"{name}.wide": codes.float() for name, codes in tensors.items()}
    safetensors.torch.save_file(tensors, HERE / "float8.safetensors")
    torch.save(tensors | {"transposed": count(2, 3).to(torch.float8_e4m3fn).t()}, HERE / "float8.pt")


def make_shards() -> None:
    shards = [{"a.weight": count(2, 3), "a.bias": count(2)}, {"b.weight": count(4)}]
    for suffix, save in (("safetensors", safetensors.torch.save_file), ("bin", torch.save)):
        files = {f"sharded-{i + 1}-of-2.{suffix}": shard for i, shard in enumerate(shards)}
        for file, shard in files.items():
            save(shard, HERE / file)
        places = {name: file for file, shard in files.items() for name in shard}
        index = {"metadata": {"total_size": 48}, "weight_map": places}
        (HERE / f"sharded.{suffix}.index.json").write_text(json.dumps(index, indent=2) + "\n")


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
    np.savez_compressed(
        HERE / "mixed.npz",
        labels=np.array(["cat", "dog"]),
        settings=np.array({"rate": 0.1}),
        w=count(2, 3).numpy(),
        phase=np.zeros(1, "c16"),
        day=np.zeros(1, "M8[D]"),
        records=np.zeros(1, [("x", "f4"), ("name", "S3")]),
    )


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


def save_old(value: Any, name: str, protocol: int = 2) -> None:
    torch.save(value, HERE / name, pickle_protocol=protocol, _use_new_zipfile_serialization=False)


class Rebuilt:
    """Is pickled as the given call, as an older version of Python or PyTorch would have done."""

    def __init__(self, *call: Any) -> None:
        self.call = call

    def __reduce__(self) -> Any:
        return self.call


def make_old_checkpoints() -> None:
    for protocol in (1, 2, 4):
        save_old(views(), f"old_protocol{protocol}.pt", protocol)
    typed = {name: x for name, x in every_type().items() if name not in ("uint16", "uint32", "uint64")}
    quantized = torch.quantize_per_tensor(count(3), 1.0, 0, torch.qint32)
    save_old({"complex": torch.ones(3, dtype=torch.complex128), "quantized": quantized} | typed, "old_types.pt")

    storage = count(6)._typed_storage()
    matrix = Rebuilt(torch._utils._rebuild_tensor, (storage, 0, (2, 3), (3, 1)))
    members = [
        ["matrix", matrix],
        ["parameter", Rebuilt(torch.nn.Parameter, (matrix, True))],
        ["variable", Rebuilt(torch.nn.Parameter, (), (matrix, None, None, True, False))],
        ["by_class", Rebuilt(torch.FloatTensor, (), (storage, 2, (2,), (3,)))],
    ]
    save_old(Rebuilt(collections.OrderedDict, (members,)), "old_spellings.pt")
    loaded = torch.load(HERE / "old_spellings.pt", weights_only=False)
    assert all(torch.equal(loaded[name], count(2, 3)) for name in ("matrix", "parameter", "variable"))
    assert loaded["by_class"].tolist() == [2, 5]


def make_tar_checkpoint(protocol: int) -> None:
    """PyTorch no longer writes this format, but it still reads it, and so checks what is written here."""

    def pickles(*values: Any) -> bytes:
        return b"".join(pickle.dumps(value, protocol) for value in values)

    def numbers(*values: int) -> bytes:
        return struct.pack(f"<{len(values)}q", *values)

    class KeyPickler(pickle.Pickler):
        def persistent_id(self, obj: Any) -> str | None:
            return str(int(obj)) if isinstance(obj, torch.Tensor) else None

    keys = {"matrix": 11, "columns": 12, "from_part": 13, "steps\u00e4\u91cd": 14}
    saved = io.BytesIO()
    state = collections.OrderedDict({name: torch.tensor(key) for name, key in keys.items()})
    KeyPickler(saved, protocol).dump({"model": state} | settings())
    storages = pickles(2, (1, "cuda:0", torch.FloatStorage)) + numbers(6) + count(6).numpy().tobytes()
    storages += pickles((2, "cpu", torch.LongStorage)) + numbers(2, 7, 8) + pickles([(3, 1, 2, 4)])
    tensors = pickles(4, (11, 1, torch.FloatTensor)) + numbers(2, 2, 3, 3, 1, 0)
    tensors += pickles((12, 1, torch.FloatTensor)) + numbers(2, 2, 2, 3, 1, 1)
    tensors += pickles((13, 3, torch.FloatTensor)) + numbers(1, 2, 1, 1)
    tensors += pickles((14, 2, torch.LongTensor)) + numbers(1, 2, 1, 0)
    members = {"sys_info": pickles({}), "pickle": saved.getvalue(), "tensors": tensors, "storages": storages}

    path = HERE / f"tar_protocol{protocol}.pt"
    with tarfile.open(path, "w", format=tarfile.PAX_FORMAT) as archive:
        for name, content in members.items():
            header = tarfile.TarInfo(name)
            header.size, header.mtime = len(content), 0.5  # A fraction takes an extended header, as in real files.
            archive.addfile(header, io.BytesIO(content))
    loaded = torch.load(path, map_location="cpu", weights_only=False)["model"]
    assert [x.tolist() for x in loaded.values()] == [[[0, 1, 2], [3, 4, 5]], [[1, 2], [4, 5]], [3, 4], [7, 8]]


class Stage(enum.Enum):
    FIT = 1


class Node:
    """As in OmegaConf, each node refers to its parent."""

    def __init__(self, parent: Node | None, depth: int) -> None:
        self.parent = parent
        self.content = {"child": Node(self, depth - 1)} if depth > 0 else {}


class Keywords:
    def __new__(cls, *arguments: int, **named: int) -> Keywords:
        return super().__new__(cls)

    def __getnewargs_ex__(self) -> tuple[tuple[int], dict[str, int]]:
        return (1,), {"size": 2}


class AttributeDict(dict[str, Any]):
    """As in EasyDict, each item is an attribute too."""

    def __init__(self, **items: Any) -> None:
        super().__init__(items)
        vars(self).update(items)


class Ordered(collections.OrderedDict[str, Any]):
    pass


class Batch(collections.UserDict[str, Any]):
    pass


class History(list[Any]):
    pass


class Pair(NamedTuple):
    first: Any
    second: Any


def settings() -> dict[str, Any]:
    circular: list[Any] = []
    circular.append((circular,))
    return {
        "epoch": 3,
        "arguments": argparse.Namespace(rate=0.1, folder=PurePosixPath("/data"), stage=Stage.FIT),
        "config": Node(None, 3),
        "best": np.float64(0.5),
        "generator": np.arange(3),
        "others": [{1, 2}, frozenset("a"), b"\xff", bytearray(2), 2**3000, 1j, range(3), len, Keywords(), circular[0]],
        "started": datetime.date(2020, 1, 1),
        "by_pair": {(1, 2): 0.5, None: True},
    }


def make_framework_checkpoints() -> None:
    containers = {
        "state_dict": Ordered(w=count(2, 3)),
        "attributes": AttributeDict(w=count(1), inner=AttributeDict(w=count(2))),
        "default": collections.defaultdict(list, {7: [count(3)]}),
        "counter": collections.Counter({"w": count(4)}),
        "user": Batch(w=count(5)),
        "history": History([count(6)]),
        "queue": collections.deque([count(7)]),
        "pair": Pair(0, count(8)),
    }
    for protocol in range(1, 6):
        torch.save(settings() | containers, HERE / f"framework{protocol}.pt", pickle_protocol=protocol)


def make_partly_readable_checkpoints() -> None:
    tagged = torch.nn.Parameter(count(2))
    vars(tagged)["master"] = count(2)
    annotated = Ordered(w=count(2))
    vars(annotated)["extra"] = count(2)
    shared = count(2, 3)
    entries = {
        "w": shared,
        "complex": torch.zeros(1, dtype=torch.complex64),
        "bits": torch.zeros(1, dtype=torch.uint8).view(torch.bits8),
        "negated": torch._neg_view(count(1)),
        "sparse": count(2, 2).to_sparse(),
        "quantized": torch.quantize_per_tensor(count(3), 1.0, 0, torch.qint8),
        "meta": torch.nn.Parameter(torch.empty(2, device="meta")),
        "storage": count(2).untyped_storage(),
        "ema": torch.nn.Linear(1, 1),
        "statistics": argparse.Namespace(mean=count(3)),
        "alias": argparse.Namespace(w=shared),
        "by_pair": {(1, 2): count(1)},
        "by_tensor": {count(1): 0},
        "twice": {1: count(1), "1": count(2)},
        "tagged": tagged,
        "annotated": annotated,
    }
    torch.save(entries, HERE / "partly.pt")


def make_refused_checkpoints() -> None:
    torch.save(torch.nn.Linear(1, 1), HERE / "module.pt")
    with mock.patch("torch.serialization.get_source_lines_and_file", return_value=(["# source"], 1, "linear.py")):
        save_old({"epoch": 3, "model": torch.nn.Linear(1, 1)}, "old_module.pt")
    torch.save({"w": np.zeros(2)}, HERE / "numpy.pt")
    torch.save({"w": count(1).expand(2**20, 2**20)}, HERE / "terabytes.pt")


def make_fuzzer_seeds() -> None:
    for name in ("types", "views", "protocol4", "training", "framework1", "framework4", "partly"):
        with zipfile.ZipFile(HERE / f"{name}.pt") as archive:
            (HERE / f"{name}.pkl").write_bytes(archive.read(f"{name}/data.pkl"))


if __name__ == "__main__":
    make_safetensors()
    make_float8()
    make_shards()
    make_numpy()
    make_checkpoints()
    make_old_checkpoints()
    make_tar_checkpoint(0)
    make_tar_checkpoint(2)
    make_framework_checkpoints()
    make_partly_readable_checkpoints()
    make_refused_checkpoints()
    make_fuzzer_seeds()

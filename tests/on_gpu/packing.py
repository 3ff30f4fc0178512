"""The folder that travels with the repository: finished programs, and the headers that building them again needs."""

import hashlib
import json
import lzma
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from building import OPENCL_MODULE, PORTABLE_OPTIONS, WORKLOADS, Build, Programs
from commands import CORES, ROOT, Command, run

PACK = ROOT / ".on-gpu"
MANIFEST = PACK / "manifest.json"
OPENCL_LOADER = "libOpenCL.so.1"

NEEDED_HEADERS = ("boost/hana", "doctest", "dlpack")
OPTIONAL_HEADERS = ("CLI", "nlohmann", "CL")

SOURCE_FOLDERS = ("bench", "cmake", "examples/support", "include", "tests")
SOURCE_SUFFIXES = (".cpp", ".hpp", ".h", ".cmake")


class UnusablePackError(Exception):
    """The message says why."""


def digest_of_sources() -> str:
    """Of contents, as copying changes dates. Scripts and data files are read at run time, so they may change."""
    files = [path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*") if path.is_file()]
    sources = [path for path in files if path.suffix in SOURCE_SUFFIXES or path.name == "CMakeLists.txt"]
    digest = hashlib.sha256()
    for path in sorted([ROOT / "CMakeLists.txt", *sources]):
        digest.update(bytes(path.relative_to(ROOT)) + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


def copy_headers() -> None:
    folders = [*filter(None, os.environ.get("CMAKE_INCLUDE_PATH", "").split(":")), "/usr/local/include", "/usr/include"]
    for name in NEEDED_HEADERS + OPTIONAL_HEADERS:
        found = [path for folder in folders if (path := Path(folder, name)).is_dir()]
        if found:
            shutil.copytree(found[0], PACK / name)
        elif name in NEEDED_HEADERS:
            sys.exit(f"error: the headers {name}/ are not installed; tests/run installs them")


def run_or_exit(command: Command) -> None:
    if subprocess.run(command, check=False).returncode != 0:
        sys.exit(f"error: {command[0]} failed, so {PACK.name}/ has no programs")


def archive_of(name: str) -> Path:
    return PACK / f"{name}.xz"


def compress(name: str, program: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        stripped = Path(folder, name)
        run_or_exit(["strip", "-o", stripped, program])
        archive_of(name).write_bytes(lzma.compress(stripped.read_bytes(), preset=2))


def pack(build: Build, targets: list[str]) -> None:
    """The manifest comes last, so a pack that was cut short has none."""
    sources = digest_of_sources()
    shutil.rmtree(PACK, ignore_errors=True)
    copy_headers()
    run_or_exit(build.configure_command(*PORTABLE_OPTIONS))
    configured = build.configured(targets)
    run_or_exit(build.make_command(configured))
    programs = {target: build.path_of(target) for target in configured}
    if OPENCL_MODULE in programs and (loader := build.opencl_loader()):
        programs[OPENCL_LOADER] = loader
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(compress, programs, programs.values()))
    manifest = {"sources": sources, "machine": platform.machine(), "targets": targets, "programs": list(programs)}
    MANIFEST.write_text(json.dumps(manifest, indent=2) + "\n")

    if left_out := [target for target in targets if target not in programs]:
        print(f"Left out for lack of headers, which tests/run installs: {', '.join(left_out)}")
    size = sum(path.stat().st_size for path in PACK.rglob("*") if path.is_file())
    print(f"Take {PACK} ({size / 2**20:.1f} MiB) along with the repository")


def programs_in_pack(targets: list[str]) -> list[str]:
    manifest = json.loads(MANIFEST.read_text())
    if manifest["sources"] != digest_of_sources():
        raise UnusablePackError("it is stale, as the sources have changed since")
    if manifest["machine"] != platform.machine():
        raise UnusablePackError(f"it is for {manifest['machine']}")
    if missing := [target for target in targets if target not in manifest["targets"]]:
        raise UnusablePackError(f"it lacks {', '.join(missing)}")
    wanted = [*targets, OPENCL_LOADER] if OPENCL_MODULE in targets else targets
    return [name for name in wanted if name in manifest["programs"]]


def require_start(programs: Programs) -> None:
    """They need this system's C and C++ libraries to be as new as those that they were built with."""
    for name, path in programs.items():
        if name in (OPENCL_MODULE, OPENCL_LOADER):
            continue
        started = run([path, "--list" if name == WORKLOADS else "--count"], time.monotonic() + 30)
        if started.problem:
            reason = started.output.strip().partition("\n")[0][-200:] or started.problem
            raise UnusablePackError(f"{name} does not start here: {reason}")


def unpack(targets: list[str], folder: Path) -> Programs:
    def expand(name: str) -> Path:
        path = folder / name
        path.write_bytes(lzma.decompress(archive_of(name).read_bytes()))
        path.chmod(0o755)
        return path

    if not MANIFEST.exists():
        raise UnusablePackError("there is none")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        names = programs_in_pack(targets)
        with ThreadPoolExecutor(CORES) as pool:
            programs = dict(zip(names, pool.map(expand, names), strict=True))
    except (OSError, ValueError, KeyError, lzma.LZMAError) as error:
        raise UnusablePackError(f"it is damaged: {error}") from error
    require_start(programs)
    return programs

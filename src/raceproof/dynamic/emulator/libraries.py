"""Builds the runtime and a host copy of libdevice with the bundled clang, once for each user, and loads them."""

import ctypes
import fcntl
import os
import platform
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path

from raceproof.core.cache_folder import cache_folder
from raceproof.dynamic.emulator import abi
from raceproof.frontend.cuda.toolchain import clang_command, libdevice_path, system_folders

SOURCES = Path(__file__).parent / "runtime"
MAX_KEPT = 8
_CHECKSUM_BYTES = 4

Builder = Callable[[Path], list[Path]]


class UnavailableError(Exception):
    """This machine cannot build or load the libraries. The message says why."""


@cache
def runtime() -> ctypes.CDLL:
    if platform.machine() != "x86_64":
        raise UnavailableError(f"it needs an x86-64 processor, and this is {platform.machine()}")
    library = _library("runtime", _build_runtime, [])
    library.rp_run.restype = ctypes.c_void_p
    return library


@cache
def libdevice() -> ctypes.CDLL:
    return _library("libdevice", _build_libdevice, [libdevice_path(), Path(__file__).with_name("libdevice.py")])


def _build_runtime(folder: Path) -> list[Path]:
    (folder / "abi.h").write_text(abi.header())
    return [_compile_c(SOURCES / "runtime.c", folder, "-fvisibility=hidden")]


def _build_libdevice(folder: Path) -> list[Path]:
    from raceproof.dynamic.emulator.libdevice import host_text

    (folder / "libdevice.ll").write_text(host_text())
    return [
        _compile(folder / "libdevice.ll", folder, "-O1"),
        _compile_c(SOURCES / "nvvm.c", folder, "-ffp-model=strict"),
    ]


def _compile_c(source: Path, folder: Path, *flags: str) -> Path:
    headers = [path for path in system_folders() if "/libc/include/" in path or path.endswith("resource/include")]
    configuration = ("-std=gnu17", "-nostdinc", "-D_GNU_SOURCE", "-D__GLIBC_MINOR__=17", "-fno-strict-aliasing")
    return _compile(source, folder, "-O2", *configuration, f"-I{folder}", *(f"-isystem{p}" for p in headers), *flags)


def _compile(source: Path, folder: Path, *flags: str) -> Path:
    output = folder / f"{source.stem}.o"
    _run([*clang_command(), "--target=x86_64-linux-gnu", "-c", "-fPIC", "-w", *flags, str(source), "-o", str(output)])
    return output


def _run(command: list[str]) -> None:
    import subprocess

    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", env={})
    if done.returncode:
        raise UnavailableError(f"its runtime could not be built: {done.stderr.strip()[:2000]}")


def _build(builder: Builder) -> bytes:
    """The library's bytes. The C and maths libraries are left for the loader to find in this process."""
    import tempfile

    with tempfile.TemporaryDirectory(prefix="raceproof-") as name:
        output = Path(name) / "library.so"
        objects = map(str, builder(Path(name)))
        _run([clang_command()[0], "ld.lld", "-shared", "-z", "now", "-Bsymbolic", *objects, "-o", str(output)])
        return output.read_bytes()


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)


def _read_intact(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes()
    except FileNotFoundError:
        return None
    content = stored[:-_CHECKSUM_BYTES]
    return content if content and stored[-_CHECKSUM_BYTES:] == _checksum(content) else None


def _cached(path: Path, builder: Builder) -> bytes:
    if content := _read_intact(path):
        return content
    path.parent.mkdir(parents=True, exist_ok=True)
    with (path.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if content := _read_intact(path):
            return content
        content, partial = _build(builder), path.with_name("partial")
        partial.write_bytes(content + _checksum(content))
        partial.replace(path)
        for old in sorted(path.parent.glob("*.so"), key=os.path.getmtime)[:-MAX_KEPT]:
            old.unlink()
        return content


def _library(name: str, builder: Builder, inputs: list[Path]) -> ctypes.CDLL:
    key = zlib.crc32(abi.header().encode())
    for source in [*sorted(SOURCES.glob("*.[ch]")), Path(__file__), *inputs]:
        key = zlib.crc32(source.read_bytes(), key)
    try:
        try:
            content = _cached(cache_folder() / "emulator" / f"{name}-{key:08x}.so", builder)
        except OSError:
            content = _build(builder)
        ctypes.CDLL("libm.so.6", mode=ctypes.RTLD_GLOBAL)
        # Loading from memory works where the cache is read-only or may not hold programs. The descriptor stays
        # open, since the loader knows a library by its path.
        descriptor = os.memfd_create(name)
        with open(descriptor, "wb", closefd=False) as file:
            file.write(content)
        return ctypes.CDLL(f"/proc/self/fd/{descriptor}")
    except OSError as problem:
        raise UnavailableError(f"its runtime could not be loaded: {problem}") from problem

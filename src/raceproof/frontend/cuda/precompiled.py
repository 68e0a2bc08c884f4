"""Keeps precompiled copies of the prelude: CUDA's own headers, which every file implicitly includes.

Parsing them takes most of the time that a small file needs. There is one copy for each architecture, standard and set
of preloaded libraries. Processes share the folder, so a copy is built under a lock and checked before each use.
"""

import contextlib
import fcntl
import os
import zlib
from functools import cache
from pathlib import Path

from raceproof.core.cache_folder import cache_folder
from raceproof.frontend.cuda.clang import run_clang
from raceproof.frontend.cuda.options import CompileOptions
from raceproof.frontend.cuda.toolchain import OWN_HEADERS, clang_command, language_arguments, prelude, system_folders

MAX_KEPT = 48


@cache
def _installation() -> str:
    """Changes whenever a wheel is replaced or one of our headers is edited."""
    paths = [clang_command()[0], *system_folders()[1:], *sorted(map(str, OWN_HEADERS.rglob("*.h")))]
    return repr([(path, os.stat(path).st_mtime_ns) for path in paths])


def precompiled_prelude(options: CompileOptions) -> Path | None:
    """Builds it if need be. None if the cache cannot hold it."""
    arguments = [*language_arguments(options), str(prelude(options))]
    if options.preloaded:
        headers = (arguments.pop(), *options.preloaded)
        arguments += [*(f"-include{header}" for header in headers), str(OWN_HEADERS / "raceproof/empty.h")]
        arguments += ["-Xclang", "-fpch-instantiate-templates"]
    own = [header for header in options.preloaded if not header.startswith(system_folders())]
    stamps = [each.stat().st_mtime_ns for header in own for each in sorted(Path(header).parent.glob("*.h"))]
    key = zlib.crc32(os.fsencode(repr([*arguments, *stamps]) + _installation()))
    path = cache_folder() / "preludes" / f"{'host' if options.host else options.arch}-{options.std}-{key:08x}.pch"
    try:
        if not _is_intact(path):
            _build(path, arguments)
        with contextlib.suppress(OSError):
            os.utime(path)  # so that another process does not evict one that is in use
        return path if _was_built(path) else None
    except OSError:
        return None


def _checksum(path: Path) -> bytes:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 18):
            checksum = zlib.crc32(chunk, checksum)
    return b"%08x" % checksum


def _was_built(path: Path) -> bool:
    return path.with_suffix(".crc").exists()


def _is_intact(path: Path) -> bool:
    """Clang trusts the file, and a damaged one could change what a kernel means."""
    try:
        return path.with_suffix(".crc").read_bytes() == _checksum(path)
    except FileNotFoundError:
        return False


def _build(path: Path, arguments: list[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with (path.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if _is_intact(path):
            return
        path.with_suffix(".crc").unlink(missing_ok=True)
        # Clang writes to a temporary name and renames.
        if run_clang([*arguments, "-S", "-Xclang", "-emit-pch", "-o", str(path)]).succeeded:
            path.with_suffix(".crc").write_bytes(_checksum(path))
        for unfinished in path.parent.glob("*.tmp"):
            unfinished.unlink()
        for old in sorted(path.parent.glob("*.pch"), key=os.path.getmtime)[:-MAX_KEPT]:
            with contextlib.suppress(OSError):
                old.with_suffix(".crc").unlink(missing_ok=True)
                old.unlink()

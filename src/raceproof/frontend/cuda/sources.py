"""Reads a source file, and refuses with a clear message what is not one."""

import os
import stat

from raceproof.core.errors import InputError
from raceproof.core.observations import digest

MAX_SOURCE_BYTES = 16 << 20


def read_source(path: str | os.PathLike[str]) -> bytes:
    digest(os.fspath(path))
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{path} is not a regular file")
        if status.st_size > MAX_SOURCE_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_SOURCE_BYTES >> 20} MB")
        with open(path, "rb") as file:
            contents = file.read()
    except OSError as problem:
        raise InputError(f"cannot read {path}: {problem.strerror}") from problem
    if contents.count(0, 0, 8192) > 4:  # clang forgives a stray one
        raise InputError(f"{path} holds zero bytes: it is a binary file, or UTF-16 that must be saved as UTF-8")
    return contents


def contents_if_readable(path: str) -> bytes:
    """For a look at a file, whose faults are reported when its own turn comes."""
    try:
        return read_source(path)
    except InputError:
        return b""

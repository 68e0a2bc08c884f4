"""The files of the caches: results behind a checksum. One that is missing, damaged or foreign reads as None."""

import contextlib
import dataclasses
import hashlib
import io
import pickle
from pathlib import Path
from typing import Any

from raceproof.core.files import write_atomically

_DIGEST_BYTES = 32
_STORED_MODULES = (
    *("results", "core.source", "pipeline.cache", "pipeline.checking", "pipeline.identity"),
    *("pipeline.kernel_cache", "pipeline.tasks", "pipeline.workers"),
)


def read_stored(path: Path) -> object:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    if hashlib.sha256(content[_DIGEST_BYTES:]).digest() != content[:_DIGEST_BYTES]:
        return None
    with contextlib.suppress(OSError):
        path.touch()  # entries that go unused are dropped
    try:
        return _ResultUnpickler(io.BytesIO(content[_DIGEST_BYTES:])).load()
    except pickle.UnpicklingError:
        return None


def write_stored(path: Path, value: object) -> None:
    content = pickle.dumps(value)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, hashlib.sha256(content).digest() + content)


class _ResultUnpickler(pickle.Unpickler):
    """Builds result types only, since CI services restore caches that others have written."""

    def find_class(self, module: str, name: str) -> Any:
        if module in [f"raceproof.{stored}" for stored in _STORED_MODULES] and "." not in name:
            found = super().find_class(module, name)
            if isinstance(found, type) and (issubclass(found, tuple) or dataclasses.is_dataclass(found)):
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is no result type")

"""Results kept between commands, one file for each unit.

The name of the file is a digest of the request, the unit with its settings, and the installed code. Inside are the
answers and the evidence that they still hold: the digest of each file that was read, and each place where a header
would have been taken had it been there. A file that is damaged or cannot be written is only a miss.
"""

import contextlib
import dataclasses
import hashlib
import io
import os
import pickle
import re
import time
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from raceproof.core.cache_folder import cache_folder
from raceproof.files import write_atomically
from raceproof.pipeline.installation import code_digest, installed_packages
from raceproof.pipeline.tasks import Answer, UnitAnswers
from raceproof.project import Prepared, Unit
from raceproof.project.tree import Tree

MAX_UNUSED_SECONDS = 30 * 24 * 3600
_DIGEST_BYTES = 32
_INCLUDE = re.compile(rb'include(?:_next)?\s*\(?\s*[<"]([^<>"\n\0]{1,200})[>"]')
_SEARCH_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH", "CUDA_HOME", "CUDA_PATH")
_STORED_MODULES = ("results", "source", "pipeline.cache", "pipeline.checking", "pipeline.tasks", "pipeline.workers")


class _Entry(NamedTuple):
    answers: UnitAnswers
    digests: dict[str, str | None]  # None: no such file
    headers: dict[str, bool]  # whether each exists
    namesakes: dict[str, list[str]]  # for headers that were sought in the whole tree, the files of each name


class ResultCache:
    def __init__(self, question: object, lasts: Callable[[Answer[Any]], bool]) -> None:
        """`question` is all that the answers depend on besides the unit; `lasts` tells which may be kept."""
        self._folder = cache_folder() / "results"
        self._lasts = lasts
        self._started = time.time()
        variables = [os.environ.get(name) for name in _SEARCH_VARIABLES]
        self._context = repr((code_digest(), installed_packages(), os.getcwd(), variables, _canonical(question)))
        # Many units share headers.
        self._digest = cache(_file_digest)
        self._exists = cache(os.path.isfile)
        self._includes = cache(_included_names)
        self._tree = cache(Tree)
        self._tidy = cache(self._drop_unused)

    def load(self, unit: Unit) -> UnitAnswers | None:
        path = self._path(unit)
        try:
            content = path.read_bytes()
        except OSError:
            return None
        if hashlib.sha256(content[_DIGEST_BYTES:]).digest() != content[:_DIGEST_BYTES]:
            return None
        try:
            entry: _Entry = _ResultUnpickler(io.BytesIO(content[_DIGEST_BYTES:])).load()
        except pickle.UnpicklingError:
            return None
        if (
            any(self._digest(file) != digest for file, digest in entry.digests.items())
            or any(self._exists(file) != exists for file, exists in entry.headers.items())
            or any(self._tree(unit.root).named(name) != files for name, files in entry.namesakes.items())
        ):
            return None
        with contextlib.suppress(OSError):
            path.touch()
        return entry.answers

    def store(self, unit: Unit, prepared: Prepared, answers: UnitAnswers) -> None:
        kernels = [each if each and all(map(self._lasts, each.answers)) else None for each in answers.kernels]
        sources = [os.fspath(unit.source.path), *prepared.dependencies]
        read = [*sources, *(file for kernel in kernels if kernel for file in kernel.arrays)]
        with contextlib.suppress(OSError):
            headers = {file: self._exists(file) for file in self._header_candidates(sources, prepared)}
            sought = prepared.missing_headers or prepared.options != unit.options
            names = {os.path.basename(file) for file in (*sources, *prepared.missing_headers)} if sought else set()
            namesakes = {name: self._tree(unit.root).named(name) for name in names}
            digests = {file: self._digest(file) for file in read}
            present = [*read, *headers, *(file for files in namesakes.values() for file in files)]
            # A file that changed while we worked may not be the one that was compiled.
            if any(os.path.exists(file) and os.stat(file).st_ctime >= self._started for file in present):
                return
            content = pickle.dumps(_Entry(dataclasses.replace(answers, kernels=kernels), digests, headers, namesakes))
            self._folder.mkdir(parents=True, exist_ok=True)
            write_atomically(self._path(unit), hashlib.sha256(content).digest() + content)
            self._tidy()

    def _header_candidates(self, sources: list[str], prepared: Prepared) -> set[str]:
        folders = [*prepared.options.include_dirs, *prepared.options.library_dirs]
        # A macro may name a header, so that only the list of files read shows it.
        names = {*prepared.missing_headers, *prepared.options.forced_includes}
        names.update(os.path.relpath(file, folder) for file in sources for folder in folders if file.startswith(folder))
        candidates = {os.path.join(os.path.dirname(sources[0]), name) for name in names}
        for file in sources:
            names.update(self._includes(file))
            candidates.update(os.path.join(os.path.dirname(file), name) for name in self._includes(file))
        return candidates | {os.path.join(folder, name) for folder in folders for name in names}

    def _path(self, unit: Unit) -> Path:
        return self._folder / hashlib.sha256(os.fsencode(self._context + repr(_canonical(unit)))).hexdigest()

    def _drop_unused(self) -> None:
        """At most once a day."""
        stamp = self._folder / "tidied"
        if not stamp.exists() or stamp.stat().st_mtime < self._started - 24 * 3600:
            stamp.touch()
            for path in self._folder.iterdir():
                if path.stat().st_mtime < self._started - MAX_UNUSED_SECONDS:
                    path.unlink()


class _ResultUnpickler(pickle.Unpickler):
    """Builds result types only, since CI services restore caches that others have written."""

    def find_class(self, module: str, name: str) -> Any:
        if module in [f"raceproof.{stored}" for stored in _STORED_MODULES] and "." not in name:
            found = super().find_class(module, name)
            if isinstance(found, type) and (issubclass(found, tuple) or dataclasses.is_dataclass(found)):
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is no result type")


def _canonical(value: Any) -> object:
    """A value whose `repr` is complete, and the same in every process."""
    if dataclasses.is_dataclass(value):
        return [_canonical(getattr(value, field.name)) for field in dataclasses.fields(value)]
    if isinstance(value, Mapping):
        return [(key, _canonical(item)) for key, item in value.items()]
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, tuple | list):
        return [type(value).__name__, *map(_canonical, value)]
    if hasattr(value, "tobytes"):
        return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    return value


def _file_digest(path: str) -> str | None:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return None
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _included_names(path: str) -> list[str]:
    return list(map(os.fsdecode, _INCLUDE.findall(Path(path).read_bytes()))) if os.path.isfile(path) else []

"""Keeps results between commands, in one file for each unit, so that an unchanged one is not even compiled.

The file's name is a digest of the request, the unit with its flags and settings, and the installed code. Inside are
the results, and every question that was asked of the file system on the way to them (see `core.observations`). They
are used only if each question still has the same answer. A file that is damaged or cannot be written is only a miss.
"""

import contextlib
import dataclasses
import hashlib
import os
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from raceproof.core.cache_folder import cache_folder
from raceproof.core.observations import Question, Record, digest, note_change_since_start, recording, still_hold
from raceproof.pipeline.installation import code_digest, installed_packages
from raceproof.pipeline.stored import read_stored, write_stored
from raceproof.pipeline.tasks import TaskAnswer, UnitAnswers
from raceproof.project import Unit

MAX_UNUSED_SECONDS = 30 * 24 * 3600


class _Entry(NamedTuple):
    answers: UnitAnswers
    observations: Mapping[Question, object]


class ResultCache:
    def __init__(self, question: object, may_be_cached: Callable[[TaskAnswer[Any]], bool]) -> None:
        """`question` is all that the answers depend on besides the unit."""
        self.folder = cache_folder() / "results"
        self._may_be_cached = may_be_cached
        self._record = Record()  # one for all units, since many share headers
        self.installation = repr((code_digest(), installed_packages()))
        self._context = repr((self.installation, os.getcwd(), _canonical(question)))
        self._tidy = cache(self._drop_unused)

    def load(self, unit: Unit) -> UnitAnswers | None:
        entry = read_stored(self._path(unit))
        with recording(self._record):
            return entry.answers if isinstance(entry, _Entry) and still_hold(entry.observations) else None

    def store(self, unit: Unit, observations: Mapping[Question, object] | None, answers: UnitAnswers) -> None:
        kernels = [each if each and all(map(self._may_be_cached, each.answers)) else None for each in answers.kernels]
        with contextlib.suppress(OSError), recording(Record(started=self._record.started)) as arrays:
            for file in (file for kernel in kernels if kernel for file in kernel.arrays):
                digest(file)
                note_change_since_start(file)
            if observations is None or not arrays.is_repeatable:
                return
            entry = _Entry(dataclasses.replace(answers, kernels=kernels), {**observations, **arrays.answers})
            write_stored(self._path(unit), entry)
            self._tidy()

    def _path(self, unit: Unit) -> Path:
        return self.folder / hashlib.sha256(os.fsencode(self._context + repr(_canonical(unit)))).hexdigest()

    def _drop_unused(self) -> None:
        """At most once a day."""
        stamp = self.folder / "tidied"
        if not stamp.exists() or stamp.stat().st_mtime < self._record.started - 24 * 3600:
            stamp.touch()
            for path in self.folder.iterdir():
                if path.stat().st_mtime < self._record.started - MAX_UNUSED_SECONDS:
                    path.unlink()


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

"""Records every question that a piece of work asks of the file system, so that its result can be cached safely.

A result depends on more than the files that were read: a header that was sought and not found, a folder that was
searched for callers, a library that was not installed. Each such question is a function marked `@observed`. Its answers
are stored with the result, which holds for as long as asking again gives the same answers.
"""

import contextlib
import hashlib
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, TypeVar, TypeVarTuple

MAX_HASHED_BYTES = 1 << 30

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")
Question = tuple[str, tuple[Any, ...]]  # the name of an observed function, and its arguments


@dataclass
class Record:
    """Within one record each question is asked once."""

    answers: dict[Question, object] = field(default_factory=dict)
    is_repeatable: bool = True  # the same answers would give the same result
    started: float = field(default_factory=time.time)
    scratch: dict[object, Any] = field(default_factory=dict)  # for observed functions, such as an index of a tree


_current: ContextVar[Record | None] = ContextVar("record", default=None)
_QUESTIONS: dict[str, Callable[..., object]] = {}


@contextlib.contextmanager
def recording(record: Record) -> Iterator[Record]:
    token = _current.set(record)
    try:
        yield record
    finally:
        _current.reset(token)


def current() -> Record:
    """Outside `recording`, one that is thrown away."""
    return _current.get() or Record()


def observed(ask: Callable[[*Arguments], Result]) -> Callable[[*Arguments], Result]:
    """The arguments and the result must be strings, booleans, None, or tuples of them."""
    name = f"{ask.__module__}.{ask.__name__}"

    @wraps(ask)
    def ask_once(*arguments: *Arguments) -> Result:
        answers: dict[Question, Any] = current().answers
        if (name, arguments) not in answers:
            answers[name, arguments] = ask(*arguments)
        answer: Result = answers[name, arguments]
        return answer

    _QUESTIONS[name] = ask_once
    return ask_once


def still_hold(answers: Mapping[Question, object]) -> bool:
    return all(name in _QUESTIONS and _QUESTIONS[name](*given) == answer for (name, given), answer in answers.items())


def note_change_since_start(path: str) -> None:
    """For a file that is observed only after another process has used it. If it is new, that may have seen another."""
    with contextlib.suppress(OSError):
        current().is_repeatable &= os.stat(path).st_ctime < current().started


@observed
def is_file(path: str) -> bool:
    return os.path.isfile(path)


@observed
def digest(path: str) -> str | None:
    """None if there is no such file, or it cannot be read. A huge file is known by its size and time."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return None
    if (status := os.stat(path)).st_size > MAX_HASHED_BYTES:
        return f"{status.st_size} {status.st_ctime_ns}"
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()

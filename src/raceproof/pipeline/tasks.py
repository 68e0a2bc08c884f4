"""What a worker does with one kernel: loads it, lists its launches, and applies a task to each.

The answers are plain values, because they go back through a pipe and into the cache.
"""

import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from raceproof.core import progress
from raceproof.core.progress import time_allowed
from raceproof.core.source import Location
from raceproof.frontend import CompileOptions
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Launch, Rules
from raceproof.pipeline.workers import Failure, attempt, run_isolated
from raceproof.project import Prepared, Request, Selected, Unit, plan
from raceproof.results import FileError, KernelResult

T = TypeVar("T")

NEAR_THE_LIMIT = 0.9  # of the timeout
_TURN_SECONDS = 5.0  # after so long a worker hands in what it has, and the kernel's other launches wait their turn


class Subject(NamedTuple):
    """One kernel under one launch."""

    unit: Unit
    options: CompileOptions  # as compiled
    kernel: Kernel
    launch: Launch
    rules: Rules
    notes: tuple[str, ...] = ()


Task = Callable[[Subject], T]


@dataclass(frozen=True)
class TaskAnswer(Generic[T]):
    name: str
    location: Location
    value: T | Failure
    launch: str | None = None
    seconds: float = 0.0
    timeout: float = Rules().timeout
    architecture: str | None = None  # of this version, if the file was compiled for several

    @property
    def repeatable(self) -> bool:
        """False after a crash, or if the time limit was near: a faster machine might then give another answer."""
        failed = isinstance(self.value, Failure) and not self.value.repeatable
        return not failed and self.seconds < NEAR_THE_LIMIT * self.timeout


@dataclass(frozen=True)
class KernelAnswers:
    answers: tuple[TaskAnswer[Any], ...]  # one for each launch
    unfit: dict[str, str] | None = None  # as in `Plan`; None if the kernel could not be loaded
    arrays: tuple[str, ...] = ()  # the .npy files that its launches name
    pending: tuple[str | None, ...] = ()  # the origins of the launches that are still to be examined


@dataclass(frozen=True)
class UnitAnswers:
    """All that is kept of a unit, in memory and in the cache. The first fields are those of `Prepared`."""

    unchecked: tuple[KernelResult, ...] = ()
    errors: tuple[FileError, ...] = ()
    notes: tuple[str, ...] = ()
    used_patterns: frozenset[str] = frozenset()
    names: tuple[str, ...] = ()
    dependencies: tuple[str, ...] = ()
    kernels: list[KernelAnswers | None] = field(default_factory=list)  # None: not examined yet

    @classmethod
    def of(cls, prepared: Prepared) -> "UnitAnswers":
        return cls(
            prepared.unchecked,
            prepared.errors,
            prepared.notes,
            prepared.used_patterns,
            prepared.names,
            prepared.dependencies,
            [None] * len(prepared.kernels),
        )


def examine(
    prepared: Prepared, selected: Selected, request: Request, task: Task[Any], memory: int, skipped: int
) -> KernelAnswers:
    """`skipped` launches have their answers already."""
    planned = plan(prepared, selected, request)
    checks = planned.checks[skipped:]
    options = (selected.variant or prepared).options
    architecture = options.arch if selected.architectures else None
    answers: list[TaskAnswer[Any]] = []
    for kernel, launch, rules, notes in checks:
        if sum(answer.seconds for answer in answers) > _TURN_SECONDS:
            break
        work = partial(task, Subject(prepared.unit, options, kernel, launch, rules, notes))
        started, allowed = time.monotonic(), time_allowed(rules.timeout)
        if len(checks) == 1:
            progress.allow(allowed)
            value = attempt(work)
        else:
            # A fault under one launch must not lose what another has found.
            progress.report((skipped + len(answers)) / len(planned.checks))
            progress.allow(math.inf)  # the inner worker has the limit, which it extends for each further check
            value = run_isolated(work, allowed, memory)
            progress.allow(allowed)
        seconds = time.monotonic() - started
        answers.append(
            TaskAnswer(selected.name, selected.location, value, launch.origin, seconds, rules.timeout, architecture)
        )
    arrays = [array for check in planned.checks for array in check.launch.arrays.values()]
    files = tuple(os.fspath(array) for array in arrays if isinstance(array, Path))
    pending = tuple(check.launch.origin for check in checks[len(answers) :])
    return KernelAnswers(tuple(answers), dict(planned.unfit), files, pending)

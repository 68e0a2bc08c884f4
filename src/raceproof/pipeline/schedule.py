"""Keeps the workers busy, breadth first, until all is done or the command has to stop.

Each file is compiled in one worker, and each of its kernels is then examined in another, so a large file uses all
cores and a crash loses one kernel. One instance of every function comes before any second instance, so
a command that is stopped early has seen the most code. What it has not reached by then is `unknown`.
"""

import os
import pickle
import re
import time
import zlib
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from raceproof.core.progress import COMPILE_SECONDS, time_allowed
from raceproof.core.source import Location
from raceproof.frontend.cuda.diagnostics import abridged
from raceproof.frontend.cuda.sources import contents_if_readable
from raceproof.ir.launch import Rules
from raceproof.pipeline.execution import ExecutionOptions
from raceproof.pipeline.tasks import KernelAnswers, Task, TaskAnswer, UnitAnswers, examine
from raceproof.pipeline.workers import Failure, Job, Workers, preload
from raceproof.project import Prepared, Request, Unit, prepare
from raceproof.project.merging import NOT_CHECKED
from raceproof.project.units import kernels_in_text
from raceproof.results import FileError, KernelResult

if TYPE_CHECKING:
    from raceproof.pipeline.cache import ResultCache
    from raceproof.pipeline.cluster import Cluster

LEAST_LOAD_SECONDS = 10.0
_NAMING_SECONDS = 2.0  # after a stop, for finding the kernels in the text of the files that were not reached
# Modules to import before forking, so that workers inherit them. The engine is imported while the first clang runs.
_FRONT_END = ("raceproof.frontend.llvm.program", "raceproof.frontend.llvm.reader")
_STATIC_ENGINE = ("raceproof.checker.verdict", "raceproof.static")
_OWN_KERNEL = re.compile(rb"(?<!template )__global__")


class _Turn(NamedTuple):
    """A kernel to examine, from the first of its launches that has no answer."""

    unit: int
    position: int


class _Compiled:
    """A unit with kernels that have no answer yet. While only later turns wait for it, it is kept compressed."""

    def __init__(self, prepared: Prepared, missing: int) -> None:
        self.kernels = [(each.name, each.location) for each in prepared.kernels]
        self.observations = prepared.observations
        self.share = 1 / max(missing, 1)  # of one kernel in the file's progress
        self.begun: dict[int, KernelAnswers] = {}  # the kernels that have answers for some of their launches
        self._held: Prepared | bytes = prepared

    @property
    def prepared(self) -> Prepared:
        if isinstance(self._held, bytes):
            unpacked: Prepared = pickle.loads(zlib.decompress(self._held))
            self._held = unpacked
        return self._held

    def compress(self) -> None:
        if not isinstance(self._held, bytes):
            self._held = zlib.compress(pickle.dumps(self._held), 1)


@dataclass
class WorkSchedule:
    units: list[Unit]
    request: Request
    task: Task[Any]
    execution: ExecutionOptions
    started: float
    cache: "ResultCache | None"
    workers: Workers
    cluster: "Cluster | None"
    on_answer: Callable[[TaskAnswer[Any]], None]
    stopped: str | None = None  # why the work was left unfinished
    _answers: dict[int, UnitAnswers] = field(default_factory=dict)
    _compiled: dict[int, _Compiled] = field(default_factory=dict)
    _uncompiled: deque[int] = field(default_factory=deque)
    _first_turns: deque[_Turn] = field(default_factory=deque)
    _later_turns: deque[_Turn] = field(default_factory=deque)
    # Those that have had a first turn, with whether it was launched. Many files may instantiate one header's kernel.
    _functions: set[tuple[Location, bool]] = field(default_factory=set)
    _namings: deque[Job] = field(default_factory=deque)
    _files_done: float = 0.0

    def run(self) -> list[UnitAnswers]:
        self._uncompiled.extend(self._broadest_first([n for n in range(len(self.units)) if not self._is_cached(n)]))
        preload(_FRONT_END if self._uncompiled else ())
        while self._is_waiting or self.workers.busy or (self.cluster and self.cluster.busy):
            if self._must_stop():
                self._give_up()
                break
            while self.workers.has_room and self._is_waiting:
                self.workers.start(self._next_job(), is_last=not self._is_waiting)
            preload(_STATIC_ENGINE)
            self.workers.wait()
            if self.cluster:
                self.cluster.collect()
            self._show(min(self._files_done + self.workers.partial_progress, len(self.units) - 0.01))
        self._show(len(self.units))
        return [self._answers[number] for number in range(len(self.units))]

    def _broadest_first(self, numbers: list[int]) -> list[int]:
        """Files with no kernel of their own mostly instantiate one header, so the folders take turns with them."""
        waiting, ranks = Counter[str](), dict.fromkeys(numbers, 0)
        for number in numbers:
            path = os.fspath(self.units[number].source.path)
            if path.endswith(".cu") and not _OWN_KERNEL.search(contents_if_readable(path)):
                ranks[number] = waiting[os.path.dirname(path)]
                waiting[os.path.dirname(path)] += 1
        return sorted(numbers, key=ranks.__getitem__)

    @property
    def _is_waiting(self) -> bool:
        return bool(self._namings or self._first_turns or self._uncompiled or self._later_turns)

    def _next_job(self) -> Job:
        if self._namings:
            return self._namings.popleft()
        if self._first_turns or not self._uncompiled:
            return self._examination((self._first_turns or self._later_turns).popleft())
        for compiled in self._compiled.values():
            compiled.compress()
        number = self._uncompiled.popleft()
        work = partial(prepare, self.units[number], self.request)
        return Job(work, COMPILE_SECONDS, partial(self._was_compiled, number))

    def _show(self, files_done: float) -> None:
        if self.execution.on_progress:
            self.execution.on_progress(files_done, len(self.units))

    def _is_cached(self, number: int) -> bool:
        known = self.cache.load(self.units[number]) if self.cache else None
        if known is None:
            return False
        self._answers[number] = known
        for answer in (answer for kernel in known.kernels if kernel for answer in kernel.answers):
            self.on_answer(answer)
        self._files_done += all(known.kernels)
        return all(known.kernels)

    def _was_compiled(self, number: int, prepared: Prepared | Failure) -> None:
        if isinstance(prepared, Failure):
            self._failed(number, prepared, [])
            self._files_done += 1
            naming = partial(kernels_in_text, self.units[number], self.request)
            self._namings.append(Job(naming, LEAST_LOAD_SECONDS, partial(self._failed, number, prepared)))
            return
        known = self._answers.get(number)
        if known is None or len(known.kernels) != len(prepared.kernels):
            known = self._answers[number] = UnitAnswers.of(prepared)
        self._compiled[number] = _Compiled(prepared, known.kernels.count(None))
        for position, selected in enumerate(prepared.kernels):
            function = (selected.location, bool(selected.launches.covering))
            if known.kernels[position] is None:
                turns = self._later_turns if function in self._functions else self._first_turns
                turns.append(_Turn(number, position))
            self._functions.add(function)
        if all(known.kernels):
            self._files_done += 1
            self._store(number)

    def _failed(self, number: int, failure: Failure, kernels: list[tuple[str, Location]] | Failure) -> None:
        message = abridged(failure.message)
        if kernels and not isinstance(kernels, Failure):
            message += f"\n{NOT_CHECKED} {', '.join(dict.fromkeys(name for name, _ in kernels))}"
        self._answers[number] = UnitAnswers(errors=(FileError(str(self.units[number].source.path), message),))

    def _examination(self, turn: _Turn) -> Job:
        compiled = self._compiled[turn.unit]
        prepared, begun = compiled.prepared, compiled.begun.get(turn.position)
        task = self.cluster.pack if self.cluster else self.task
        timeout = {**prepared.unit.rules, **self.request.rules}.get("timeout", Rules().timeout)
        selected, skipped = prepared.kernels[turn.position], len(begun.answers) if begun else 0
        work = partial(examine, prepared, selected, self.request, task, self.execution.memory_bytes, skipped)
        done: Callable[[Any], None] = partial(self._examined, turn)
        if self.cluster:
            done = partial(self.cluster.submit, done=done)
        return Job(work, time_allowed(max(timeout, LEAST_LOAD_SECONDS)), done, compiled.share)

    def _examined(self, turn: _Turn, new: KernelAnswers | Failure) -> None:
        compiled = self._compiled[turn.unit]
        begun = compiled.begun.pop(turn.position, KernelAnswers((), pending=(None,)))
        if isinstance(new, Failure):
            new = _unanswered(*compiled.kernels[turn.position], begun, new)
        for answer in new.answers:
            self.on_answer(answer)
        answers = replace(new, answers=begun.answers + new.answers)
        if answers.pending:
            compiled.begun[turn.position] = answers
            self._later_turns.append(turn)
            return
        self._answers[turn.unit].kernels[turn.position] = answers
        self._files_done += compiled.share
        if all(self._answers[turn.unit].kernels):
            self._store(turn.unit)

    def _store(self, number: int) -> None:
        observations = self._compiled.pop(number).observations
        if self.cache:
            self.cache.store(self.units[number], observations, self._answers[number])

    def _must_stop(self) -> bool:
        limit, is_interrupted = self.execution.time_limit, self.execution.is_interrupted
        if is_interrupted and is_interrupted():
            self.stopped = "the command was interrupted"
        elif limit is not None and time.monotonic() > self.started + limit:
            self.stopped = f"the time limit of {limit:g} s was reached (--time-limit)"
        return self.stopped is not None

    def _give_up(self) -> None:
        self.workers.stop()
        failure = Failure(f"{self.stopped} before this was checked")
        for number, compiled in list(self._compiled.items()):
            self._store(number)
            kernels = self._answers[number].kernels
            for position in (position for position, answers in enumerate(kernels) if answers is None):
                begun = compiled.begun.get(position, KernelAnswers((), pending=(None,)))
                rest = _unanswered(*compiled.kernels[position], begun, failure)
                kernels[position] = replace(rest, answers=begun.answers + rest.answers)
        unread = [n for n in range(len(self.units)) if n not in self._answers or not all(self._answers[n].kernels)]
        for number, named in zip(unread, self._kernels_in_text(unread), strict=True):
            known = self._answers.get(number, UnitAnswers())
            rest_of_file = (KernelResult(*each, "unknown", reason=f"{each[1]}: {failure.message}") for each in named)
            self._answers[number] = replace(known, unchecked=(*known.unchecked, *rest_of_file))

    def _kernels_in_text(self, numbers: list[int]) -> list[list[tuple[str, Location]]]:
        """For each unit. One that shows no kernel in the time allowed stands as a whole, under its file's name."""
        deadline, found = time.monotonic() + _NAMING_SECONDS, dict[int, Any]()
        for number in numbers:
            if (seconds := deadline - time.monotonic()) > 0:
                naming = partial(kernels_in_text, self.units[number], self.request)
                self.workers.start(Job(naming, seconds, partial(found.__setitem__, number)))
                while self.workers.busy:
                    self.workers.wait()
        paths = {number: str(self.units[number].source.path) for number in numbers}
        return [
            named if isinstance(named := found.get(number), list) and named else [(path, Location(path, 1))]
            for number, path in paths.items()
        ]


def _unanswered(name: str, location: Location, begun: KernelAnswers, failure: Failure) -> KernelAnswers:
    """The answers for the launches that are still pending."""
    answers = tuple(TaskAnswer[Any](name, location, failure, launch) for launch in begun.pending)
    return replace(begun, answers=answers, pending=())

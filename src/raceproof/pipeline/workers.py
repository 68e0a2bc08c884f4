"""Runs each job in a child process of its own, within limits on time and memory.

A hang, a crash or a flood of memory then costs only that job, whose answer becomes a `Failure` that says why.
"""

import contextlib
import gc
import importlib
import os
import pickle
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple, TypeVar

from raceproof.core.child import Child, ChildDiedError, wait_for_any
from raceproof.core.errors import InputError, UndecidedError
from raceproof.core.progress import Gauge

T = TypeVar("T")

GIB = 2**30
TICK_SECONDS = 0.1


class Failure(NamedTuple):
    """A job gave no answer."""

    message: str
    bad_input: bool = False  # the user's to mend
    repeatable: bool = False  # the same input would fail in the same way


class Job(NamedTuple):
    work: Callable[[], Any]
    seconds: float
    done: Callable[[Any], None]  # called in the parent, with the answer or a Failure
    weight: float = 0.0  # its share of the progress bar


class _Worker(NamedTuple):
    job: Job
    child: Child
    gauge: Gauge


class Workers:
    def __init__(self, count: int, memory_bytes: int) -> None:
        self._count = count
        self._memory_bytes = memory_bytes
        self._running: list[_Worker] = []
        self._next_inspection = time.monotonic() + TICK_SECONDS
        self._scratch: tempfile.TemporaryDirectory[str] | None = None  # a killed worker cannot tidy up
        self._imported_by_workers: list[str] = []

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        if self._scratch:
            self._scratch.cleanup()

    def stop(self) -> None:
        """Ends the running jobs, which then give no answer."""
        while self._running:
            self._running.pop().child.end()

    @property
    def busy(self) -> bool:
        return bool(self._running)

    @property
    def has_room(self) -> bool:
        return len(self._running) < self._count

    @property
    def partial_progress(self) -> float:
        return sum(worker.gauge.fraction * worker.job.weight for worker in self._running)

    def start(self, job: Job, is_last: bool = False) -> None:
        # What one worker had to import, the later ones inherit. A last one imports only what it needs.
        preload(() if is_last else self._imported_by_workers)
        self._imported_by_workers.clear()
        gauge = Gauge(job.seconds)
        try:
            if not self._scratch:
                self._scratch = tempfile.TemporaryDirectory(prefix="raceproof-", ignore_cleanup_errors=True)
            self._running.append(_Worker(job, Child(partial(_serve, job.work, gauge, self._scratch.name)), gauge))
        except OSError as problem:
            job.done(Failure(f"cannot start a worker: {problem.strerror}"))

    def wait(self) -> None:
        """Waits for at most one tick, and hands over the answers that have come."""
        wait_for_any([worker.child for worker in self._running], TICK_SECONDS)
        is_inspecting = time.monotonic() >= self._next_inspection
        if is_inspecting:
            self._next_inspection = time.monotonic() + TICK_SECONDS
        for worker in list(self._running):
            try:
                payload = worker.child.answer()
            except ChildDiedError as death:
                self._finish(worker, Failure(f"the worker process ended without an answer ({death})"))
                continue
            if payload is not None:
                answer, imported = pickle.loads(payload)
                self._imported_by_workers += imported
                self._finish(worker, answer)
            elif is_inspecting and (failure := self._broken_limit(worker)):
                self._finish(worker, failure)

    def _broken_limit(self, worker: _Worker) -> Failure | None:
        if worker.gauge.overdue:
            return Failure(f"timeout: stopped after {worker.gauge.allowance:g} s")
        if _resident_bytes(worker.child.pid) > self._memory_bytes:
            return Failure(f"stopped at the memory limit of {self._memory_bytes / GIB:g} GiB (--max-memory)")
        return None

    def _finish(self, worker: _Worker, answer: Any) -> None:
        worker.child.end()
        self._running.remove(worker)
        worker.job.done(answer)


def run_isolated(work: Callable[[], Any], seconds: float, memory_bytes: int) -> Any:
    """The answer of one job, or a Failure."""
    answers: list[Any] = []
    with Workers(1, memory_bytes) as workers:
        workers.start(Job(work, seconds, answers.append))
        while workers.busy:
            workers.wait()
    return answers[0]


def preload(modules: Iterable[str]) -> None:
    for name in modules:
        # A module that cannot be imported fails again in the worker that needs it, which reports that.
        with contextlib.suppress(Exception):
            importlib.import_module(name)


def _serve(work: Callable[[], Any], gauge: Gauge, scratch: str) -> bytes:
    """Runs in the child. Gives the answer, with the modules that had to be imported for it."""
    tempfile.tempdir = scratch
    gauge.attach()
    # The collector would copy every inherited page that it visits.
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()
    inherited = set(sys.modules)
    try:
        answer = work()
        return pickle.dumps((answer, [name for name in sys.modules if name not in inherited]))
    except Exception as problem:
        return pickle.dumps((failure_from(problem), []))


def attempt(work: Callable[[], T]) -> T | Failure:
    """The answer, or a Failure in place of an exception."""
    try:
        return work()
    except Exception as problem:
        return failure_from(problem)


def failure_from(problem: Exception) -> Failure:
    match problem:
        case InputError():
            return Failure(str(problem), bad_input=True)
        case UndecidedError():
            return Failure(str(problem), repeatable=True)
        case MemoryError():
            return Failure("out of memory")
        case OSError():
            return Failure(str(problem))
    return Failure(_internal_error(problem))


def _internal_error(problem: Exception) -> str:
    import traceback

    if os.environ.get("RACEPROOF_DEBUG"):
        traceback.print_exception(problem)
    frame = traceback.extract_tb(problem.__traceback__)[-1]
    return f"internal error in {os.path.basename(frame.filename)}:{frame.lineno}: {type(problem).__name__}: {problem}"


def _resident_bytes(pid: int) -> int:
    """The most that a process or a descendant holds. An rlimit would count the emulator's sparse maps in full."""
    try:
        with open(f"/proc/{pid}/statm") as statm:
            resident = int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except OSError:
        return 0
    with contextlib.suppress(OSError), open(f"/proc/{pid}/task/{pid}/children") as children:
        return max([resident, *(_resident_bytes(int(child)) for child in children.read().split())])
    return resident

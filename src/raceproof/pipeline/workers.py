"""Runs each job in a forked process of its own, so that a hang, a crash or a flood of memory costs only that job.

A fork inherits what the parent has imported and compiled, so only the answer is pickled. Each worker leads a process
group, which holds whatever it starts (clang, the emulator), and the whole group ends with the job.
"""

import contextlib
import fcntl
import gc
import importlib
import os
import pickle
import select
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn, TypeVar

from raceproof.errors import InputError, UndecidedError
from raceproof.progress import Gauge

T = TypeVar("T")

GIB = 2**30
TICK_SECONDS = 0.1
_HEADER_BYTES = 8
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

# The parent's ends of all pipes. A worker must not hold its siblings' open, even those of another thread's pool.
_parent_ends: set[int] = set()
_forking = threading.Lock()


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


@dataclass(eq=False)
class _Worker:
    job: Job
    pid: int
    answer_pipe: int
    lifeline: int
    gauge: Gauge
    received: bytearray = field(default_factory=bytearray)

    def has_answered(self) -> bool:
        return len(self.received) == _HEADER_BYTES + int.from_bytes(self.received[:_HEADER_BYTES])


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
        for worker in list(self._running):
            self._end(worker)
        if self._scratch:
            self._scratch.cleanup()

    @property
    def busy(self) -> bool:
        return bool(self._running)

    @property
    def has_room(self) -> bool:
        return len(self._running) < self._count

    @property
    def partial_progress(self) -> float:
        return sum(worker.gauge.fraction * worker.job.weight for worker in self._running)

    def start(self, job: Job) -> None:
        # What one worker had to import, the later ones inherit.
        preload(self._imported_by_workers)
        self._imported_by_workers.clear()
        try:
            with _forking, _interrupts_held():
                if not self._scratch:
                    self._scratch = tempfile.TemporaryDirectory(prefix="raceproof-", ignore_cleanup_errors=True)
                self._running.append(_fork(job, self._scratch.name))
        except OSError as problem:
            job.done(Failure(f"cannot start a worker: {problem.strerror}"))

    def wait(self) -> None:
        """Waits for at most one tick, and hands over the answers that have come."""
        poller = select.poll()
        for worker in self._running:
            poller.register(worker.answer_pipe, select.POLLIN)
        readable = {pipe for pipe, _ in poller.poll(TICK_SECONDS * 1000)}
        inspecting = time.monotonic() >= self._next_inspection
        if inspecting:
            self._next_inspection = time.monotonic() + TICK_SECONDS
        for worker in list(self._running):
            if worker.answer_pipe in readable:
                self._receive(worker)
            elif inspecting:
                self._inspect(worker)

    def _receive(self, worker: _Worker) -> None:
        chunk = os.read(worker.answer_pipe, 2**20)
        worker.received += chunk
        if worker.has_answered():
            self._end(worker)
            answer, imported = pickle.loads(worker.received[_HEADER_BYTES:])
            self._imported_by_workers += imported
            worker.job.done(answer)
        elif not chunk:
            worker.job.done(_death(self._end(worker)))

    def _inspect(self, worker: _Worker) -> None:
        # A dead worker's pipe stays open for as long as a child of its own holds it.
        if os.waitid(os.P_PID, worker.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if not select.select([worker.answer_pipe], [], [], 0)[0]:
                worker.job.done(_death(self._end(worker)))
        elif worker.gauge.overdue:
            self._end(worker)
            worker.job.done(Failure(f"timeout: stopped after {worker.gauge.allowance:g} s"))
        elif _resident_bytes(worker.pid) > self._memory_bytes:
            self._end(worker)
            worker.job.done(Failure(f"stopped at the memory limit of {self._memory_bytes / GIB:g} GiB (--max-memory)"))

    def _end(self, worker: _Worker) -> int:
        with _forking, _interrupts_held():
            self._running.remove(worker)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(worker.pid, signal.SIGKILL)
            for pipe in (worker.answer_pipe, worker.lifeline):
                _parent_ends.remove(pipe)
                os.close(pipe)
            return os.waitstatus_to_exitcode(os.waitpid(worker.pid, 0)[1])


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


@contextlib.contextmanager
def _interrupts_held() -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _fork(job: Job, scratch: str) -> _Worker:
    gauge = Gauge(job.seconds)
    with contextlib.ExitStack() as child_ends, contextlib.ExitStack() as unless_started:
        answers_in, answers_out = os.pipe()
        child_ends.callback(os.close, answers_out)
        unless_started.callback(os.close, answers_in)
        lifeline_in, lifeline_out = os.pipe()
        child_ends.callback(os.close, lifeline_in)
        unless_started.callback(os.close, lifeline_out)
        pid = os.fork()
        if pid == 0:
            tempfile.tempdir = scratch
            _serve(job, gauge, answers_out, lifeline_in, {answers_in, lifeline_out, *_parent_ends})
        unless_started.pop_all()
    # Both sides do this, so that the group exists whichever runs first.
    with contextlib.suppress(OSError):
        os.setpgid(pid, pid)
    _parent_ends.update((answers_in, lifeline_out))
    return _Worker(job, pid, answers_in, lifeline_out, gauge)


def _serve(job: Job, gauge: Gauge, answers: int, lifeline: int, inherited: set[int]) -> NoReturn:
    try:
        os.setpgid(0, 0)
        _die_with_parent(lifeline)
        for pipe in inherited:
            os.close(pipe)
        _parent_ends.clear()
        _forking.release()
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, set())
        with contextlib.suppress(OSError):
            os.dup2(2, 1)  # standard output belongs to the report
        gauge.attach()
        # The collector would copy every inherited page that it visits.
        gc.freeze()
        gc.set_threshold(50_000)
        gc.enable()
        payload = _answer(job.work)
        with open(answers, "wb", closefd=False) as stream:
            stream.write(len(payload).to_bytes(_HEADER_BYTES))
            stream.write(payload)
    finally:
        os._exit(1)


def _die_with_parent(lifeline: int) -> None:
    """Has Linux kill this whole process group when the pipe's other end closes, even if the parent was killed."""
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _answer(work: Callable[[], Any]) -> bytes:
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


def _death(exit_code: int) -> Failure:
    cause = signal.strsignal(-exit_code) if exit_code < 0 else f"exit code {exit_code}"
    return Failure(f"the worker process ended without an answer ({cause})")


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

"""Spreads kernels over a Dask cluster.

Files are compiled on this machine and only the IR travels, so the cluster's workers need neither the project nor its
headers. A worker with another version of raceproof is refused, and a lost cluster gives `unknown`, never a hang.
"""

import io
import logging
import pickle
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from raceproof.core.errors import InputError
from raceproof.core.progress import time_allowed
from raceproof.ir.instructions import Block
from raceproof.ir.launch import validate
from raceproof.pipeline.installation import code_digest
from raceproof.pipeline.tasks import KernelAnswers, Subject, Task, TaskAnswer
from raceproof.pipeline.workers import Failure, preload, run_isolated

CONNECT_SECONDS = 10
WORKERLESS_SECONDS = 60.0  # after so long with no worker, the kernels still waiting are `unknown`
_LOOK_SECONDS = 1.0
_ENGINES = ("raceproof.checker.verdict", "raceproof.static", "raceproof.dynamic.emulator")


class _Waiting(NamedTuple):
    answers: KernelAnswers
    futures: list[Any]  # None where an answer has failed already
    done: Callable[[KernelAnswers], None]


class Cluster:
    def __init__(self, address: str, task: Task[Any], memory_bytes: int) -> None:
        try:
            import distributed
        except ImportError as problem:
            raise InputError("--scheduler needs Dask: install raceproof with its extra, [dask]") from problem
        # Dask logs a lost connection with tracebacks, and the report already says what that cost.
        for name in ("distributed", "distributed.client", "distributed.comm", "tornado", "asyncio"):
            logging.getLogger(name).setLevel(logging.CRITICAL + 1)
        try:
            self._client: Any = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
        except (OSError, ValueError) as problem:
            raise InputError(f"cannot reach the Dask scheduler at {address}: {problem}") from problem
        self.pack = partial(_pack, task)
        self._memory_bytes = memory_bytes
        self._waiting: list[_Waiting] = []
        self._looked = self._saw_workers = time.monotonic()

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close(timeout=CONNECT_SECONDS)

    @property
    def busy(self) -> bool:
        return bool(self._waiting)

    def submit(self, answers: KernelAnswers | Failure, done: Callable[[KernelAnswers | Failure], None]) -> None:
        """Takes the answers that `pack` gave, and has `done` called with the real ones."""
        if isinstance(answers, Failure):
            return done(answers)
        if self._client.status != "running":
            return done(Failure("the Dask scheduler is gone"))
        send = partial(self._client.submit, _serve, memory_bytes=self._memory_bytes, digest=code_digest(), pure=False)
        futures = [
            send(each.value, each.timeout) if isinstance(each.value, bytes) else None for each in answers.answers
        ]
        self._waiting.append(_Waiting(answers, futures, done))

    def collect(self) -> None:
        """Dask itself gives the work of a lost worker to another."""
        trouble = self._trouble()
        for waiting in list(self._waiting):
            if trouble or all(future.done() for future in waiting.futures if future):
                self._waiting.remove(waiting)
                pairs = zip(waiting.answers.answers, waiting.futures, strict=True)
                answers = tuple(_resolve(answer, future, trouble) if future else answer for answer, future in pairs)
                waiting.done(replace(waiting.answers, answers=answers))

    def _trouble(self) -> str | None:
        now = time.monotonic()
        if self._client.status != "running":
            return "the Dask scheduler is gone"
        if now > self._looked + _LOOK_SECONDS:
            self._looked = now
            try:
                if self._client.sync(self._client.scheduler.ncores, callback_timeout=CONNECT_SECONDS):
                    self._saw_workers = now
            except (OSError, AttributeError):
                return "the Dask scheduler is gone"
        return "the Dask cluster has no worker" if now > self._saw_workers + WORKERLESS_SECONDS else None


def _resolve(answer: TaskAnswer[Any], future: Any, trouble: str | None) -> TaskAnswer[Any]:
    if not future.done():
        return replace(answer, value=Failure(str(trouble)))
    try:
        seconds, value = pickle.loads(future.result(timeout=CONNECT_SECONDS))
    except Exception as problem:
        return replace(answer, value=Failure(f"the Dask cluster gave no answer: {type(problem).__name__}: {problem}"))
    return replace(answer, value=value, seconds=seconds)


def _serve(packed: bytes, timeout: float, memory_bytes: int, digest: str) -> bytes:
    """Runs on the cluster, with the same isolation as here."""
    preload(_ENGINES)
    started = time.monotonic()
    if digest == code_digest():
        value = run_isolated(partial(_unpack_and_run, packed), time_allowed(timeout), memory_bytes)
    else:
        value = Failure("a Dask worker has another version of raceproof", bad_input=True)
    return pickle.dumps((time.monotonic() - started, value))


class _Packer(pickle.Pickler):
    """Refers to blocks by number. Following their jumps would recurse as deep as the kernel is long."""

    def __init__(self, stream: io.BytesIO, blocks: list[Block]) -> None:
        super().__init__(stream)
        self._numbers = {block: number for number, block in enumerate(blocks)}

    def persistent_id(self, held: object) -> tuple[int, str] | None:
        return (self._numbers[held], held.name) if isinstance(held, Block) else None


class _Unpacker(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self._blocks: dict[int, Block] = {}

    def persistent_load(self, key: tuple[int, str]) -> Block:
        return self._blocks.setdefault(key[0], Block(key[1]))


def _pack(task: Task[Any], subject: Subject) -> bytes:
    if subject.launch.arrays:
        from raceproof.dynamic.arrays import with_arrays_loaded

        validate(subject.launch, subject.kernel)
        subject = subject._replace(launch=with_arrays_loaded(subject.launch, subject.kernel))
    stream, blocks = io.BytesIO(), subject.kernel.blocks
    _Packer(stream, blocks).dump((task, subject, [block.instructions for block in blocks]))
    return stream.getvalue()


def _unpack_and_run(packed: bytes) -> Any:
    task, subject, instructions = _Unpacker(io.BytesIO(packed)).load()
    for block, own in zip(subject.kernel.blocks, instructions, strict=True):
        block.instructions = own
    return task(subject)

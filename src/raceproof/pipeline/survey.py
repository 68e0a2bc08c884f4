"""Applies a task to every kernel under some paths, and gathers the answers in a `Survey`.

Each file is compiled in one worker, and each of its kernels is then examined in another, so a large file uses all
cores and a crash loses one kernel. Answers come in the order of the files, whichever finished first.
"""

import contextlib
import os
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from raceproof.core.progress import COMPILE_SECONDS
from raceproof.frontend.cuda.diagnostics import abridged
from raceproof.ir.launch import Rules
from raceproof.pipeline.tasks import KernelAnswers, Task, TaskAnswer, UnitAnswers, examine, time_allowed
from raceproof.pipeline.unmatched_options import all_loaded, unfit_options, unmatched_kernels
from raceproof.pipeline.workers import GIB, Failure, Job, Workers, preload
from raceproof.project import Prepared, Request, Unit, discover, prepare
from raceproof.project.merging import NOT_CHECKED
from raceproof.project.units import kernel_names
from raceproof.results import FileError, KernelResult, Report

if TYPE_CHECKING:
    from raceproof.pipeline.cache import ResultCache
    from raceproof.pipeline.cluster import Cluster

T = TypeVar("T")

NO_KERNEL = "no kernel to check: no __global__ function was found"
LEAST_LOAD_SECONDS = 10.0
# Modules to import before forking, so that workers inherit them. The engine is imported while the first clang runs.
_FRONT_END = ("raceproof.frontend.llvm.program", "raceproof.frontend.llvm.reader")
_STATIC_ENGINE = ("raceproof.checker.verdict", "raceproof.static")


class Shard(NamedTuple):
    number: int = 1
    total: int = 1


@dataclass(frozen=True)
class ExecutionOptions:
    """How the work is done. None of it changes a verdict, short of running out of memory."""

    jobs: int = field(default_factory=lambda: len(os.sched_getaffinity(0)))
    memory_bytes: int = 8 * GIB  # for each worker
    shard: Shard = field(default_factory=Shard)
    scheduler: str | None = None  # a Dask cluster's address
    on_progress: Callable[[float, int], None] | None = None  # takes the files done and their number


@dataclass(frozen=True)
class Survey(Generic[T]):
    """The answers of one task for all kernels, with the errors and notes of their files."""

    results: tuple[TaskAnswer[T] | KernelResult, ...]  # a KernelResult is an `unknown` kernel that gave no answer
    report: Report  # with everything but the kernels
    checks: tuple[str, ...] = Rules().checks  # those that the request asks for

    @property
    def values(self) -> list[tuple[TaskAnswer[T], T]]:
        answers = [result for result in self.results if isinstance(result, TaskAnswer)]
        return [(answer, answer.value) for answer in answers if not isinstance(answer.value, Failure)]

    @property
    def unanswered(self) -> list[KernelResult]:
        return [result for result in self.results if isinstance(result, KernelResult)]


def run_task(
    paths: Sequence[str | Path] | Unit,
    request: Request,
    task: Task[T],
    execution: ExecutionOptions | None = None,
    cache: "ResultCache | None" = None,
) -> Survey[T]:
    execution = execution or ExecutionOptions()
    units = [paths] if isinstance(paths, Unit) else discover(paths, request)
    not_checked = tuple(unit.not_checked for unit in units if unit.not_checked and execution.shard.number == 1)
    units = [unit for unit in units if not unit.not_checked]
    whole = execution.shard.total == 1 or not units
    units = units[execution.shard.number - 1 :: execution.shard.total]
    with contextlib.ExitStack() as stack:
        cluster = None
        if execution.scheduler:
            from raceproof.pipeline.cluster import Cluster

            cluster = stack.enter_context(Cluster(execution.scheduler, task, execution.memory_bytes))
        workers = stack.enter_context(Workers(execution.jobs, execution.memory_bytes))
        answers = _Schedule(units, request, task, execution, cache, workers, cluster).run()
    survey = _collect(units, answers, request, whole)
    checks = request.rules.get("checks", Rules().checks)
    return Survey(survey.results, replace(survey.report, not_checked=not_checked), checks)


@dataclass
class _Schedule:
    """Keeps the workers busy. A finished compilation queues a job for each kernel that the cache does not have."""

    units: list[Unit]
    request: Request
    task: Task[Any]
    execution: ExecutionOptions
    cache: "ResultCache | None"
    workers: Workers
    cluster: "Cluster | None"
    answers: dict[int, UnitAnswers] = field(default_factory=dict)
    kernel_jobs: deque[Job] = field(default_factory=deque)
    files_done: float = 0.0

    def run(self) -> list[UnitAnswers]:
        waiting = deque(number for number in range(len(self.units)) if not self._is_cached(number))
        preload(_FRONT_END if waiting else ())
        while waiting or self.kernel_jobs or self.workers.busy or (self.cluster and self.cluster.busy):
            # Kernels go first, so that few compiled files are held at a time.
            while self.workers.has_room and (self.kernel_jobs or waiting):
                self.workers.start(self.kernel_jobs.popleft() if self.kernel_jobs else self._compile(waiting.popleft()))
            preload(_STATIC_ENGINE)
            self.workers.wait()
            if self.cluster:
                self.cluster.collect()
            self._show(min(self.files_done + self.workers.partial_progress, len(self.units) - 0.01))
        self._show(len(self.units))
        return [self.answers[number] for number in range(len(self.units))]

    def _show(self, files_done: float) -> None:
        if self.execution.on_progress:
            self.execution.on_progress(files_done, len(self.units))

    def _is_cached(self, number: int) -> bool:
        known = self.cache.load(self.units[number]) if self.cache else None
        if known is None:
            return False
        self.answers[number] = known
        self.files_done += all(known.kernels)
        return all(known.kernels)

    def _compile(self, number: int) -> Job:
        return Job(partial(prepare, self.units[number], self.request), COMPILE_SECONDS, partial(self._compiled, number))

    def _compiled(self, number: int, prepared: Prepared | Failure) -> None:
        if isinstance(prepared, Failure):
            naming = partial(kernel_names, self.units[number], self.request)
            self.kernel_jobs.append(Job(naming, LEAST_LOAD_SECONDS, partial(self._failed, number, prepared)))
            return
        known = self.answers.get(number)
        if known is None or len(known.kernels) != len(prepared.kernels):
            known = self.answers[number] = UnitAnswers.of(prepared)
        missing = [position for position, answers in enumerate(known.kernels) if answers is None]
        task = self.cluster.pack if self.cluster else self.task
        timeout = {**prepared.unit.rules, **self.request.rules}.get("timeout", Rules().timeout)
        for position in missing:
            selected = prepared.kernels[position]
            work = partial(examine, prepared, selected, self.request, task, self.execution.memory_bytes)
            share = 1 / len(missing)
            done = partial(self._examined, number, prepared, position, share)
            if self.cluster:
                done = partial(self.cluster.submit, done=done)
            self.kernel_jobs.append(Job(work, time_allowed(max(timeout, LEAST_LOAD_SECONDS)), done, share))
        if not missing:
            self.files_done += 1
            self._store(number, prepared)

    def _failed(self, number: int, failure: Failure, kernels: list[str] | Failure) -> None:
        message = abridged(failure.message)
        if kernels and not isinstance(kernels, Failure):
            message += f"\n{NOT_CHECKED} {', '.join(kernels)}"
        self.answers[number] = UnitAnswers(errors=(FileError(str(self.units[number].source.path), message),))
        self.files_done += 1

    def _examined(
        self, number: int, prepared: Prepared, position: int, share: float, answers: KernelAnswers | Failure
    ) -> None:
        if isinstance(answers, Failure):
            selected = prepared.kernels[position]
            answers = KernelAnswers((TaskAnswer(selected.name, selected.location, answers),))
        self.answers[number].kernels[position] = answers
        self.files_done += share
        if all(self.answers[number].kernels):
            self._store(number, prepared)

    def _store(self, number: int, prepared: Prepared) -> None:
        if self.cache:
            self.cache.store(self.units[number], prepared, self.answers[number])


def _collect(units: list[Unit], all_answers: list[UnitAnswers], request: Request, whole: bool) -> Survey[Any]:
    """`whole` is false for one shard of several, where an option that fits no kernel may fit one in another."""
    results: list[TaskAnswer[Any] | KernelResult] = []
    errors: list[FileError] = []
    notes: list[FileError] = []
    for unit, answers in zip(units, all_answers, strict=True):
        errors += answers.errors
        notes += [FileError(str(unit.source.path), note) for note in answers.notes]
        for answer in (answer for kernel in answers.kernels if kernel for answer in kernel.answers):
            if not isinstance(answer.value, Failure):
                results.append(answer)
            elif answer.value.bad_input:
                errors.append(
                    FileError(answer.location.file, f"{answer.location}: {answer.name}: {answer.value.message}")
                )
            else:
                results.append(_unknown(answer, answer.value))
        results += answers.unchecked
    unfit = [FileError(_only_file(units), message) for message in unfit_options(all_answers)]
    if unfit and whole and all_loaded(all_answers):
        # Those verdicts would answer another question than the one that was asked.
        results, errors = [], errors + unfit
    else:
        notes += unfit
    if whole:
        errors += [FileError(_only_file(units), message) for message in unmatched_kernels(all_answers, request)]
        if not results and not errors:
            errors.append(FileError(_only_file(units), NO_KERNEL))
    report = Report(
        errors=tuple(dict.fromkeys(errors)),
        notes=tuple(dict.fromkeys(notes)),
        files=tuple(dict.fromkeys(file for answers in all_answers for file in answers.dependencies)),
    )
    texts = {str(unit.source.path): unit.source.text for unit in units if not os.path.exists(unit.source.path)}
    return Survey(tuple(results), replace(report, sources={path: text for path, text in texts.items() if text}))


def _unknown(answer: TaskAnswer[Any], failure: Failure) -> KernelResult:
    reason = failure.message if failure.repeatable else f"{answer.location}: {failure.message}"
    return KernelResult(
        answer.name, answer.location, "unknown", seconds=answer.seconds, reason=reason, launch=answer.launch
    )


def _only_file(units: list[Unit]) -> str:
    files = {str(unit.source.path) for unit in units}
    return files.pop() if len(files) == 1 else ""

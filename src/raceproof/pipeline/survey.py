"""Applies a task to every kernel under some paths, and gathers the answers in a `Survey`.

`schedule` decides the order of the work. Answers come in the order of the files, whichever finished first.
"""

import contextlib
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from raceproof.ir.launch import Rules
from raceproof.pipeline.execution import ExecutionOptions
from raceproof.pipeline.schedule import WorkSchedule
from raceproof.pipeline.tasks import Task, TaskAnswer, UnitAnswers
from raceproof.pipeline.unmatched_options import all_loaded, unfit_options, unmatched_kernels
from raceproof.pipeline.workers import Failure, Workers
from raceproof.project import Request, Unit, discover
from raceproof.results import FileError, KernelResult, Report

if TYPE_CHECKING:
    from raceproof.pipeline.cache import ResultCache

T = TypeVar("T")

NO_KERNEL = "no kernel to check"


@dataclass(frozen=True)
class Survey(Generic[T]):
    """The answers of one task for all kernels, with the errors and notes of their files."""

    results: tuple[TaskAnswer[T] | KernelResult, ...]  # a KernelResult is an `unknown` kernel that gave no answer
    report: Report  # with everything but the kernels
    checks: tuple[str, ...] = Rules().checks  # those that the request asks for
    stopped: str | None = None  # why the work was left unfinished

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
    on_answer: Callable[[TaskAnswer[T]], None] = lambda _: None,
) -> Survey[T]:
    execution, started = execution or ExecutionOptions(), time.monotonic()
    units = [paths] if isinstance(paths, Unit) else discover(paths, request)
    not_checked = tuple({u.not_checked: None for u in units if u.not_checked and execution.shard.number == 1})
    units = [unit for unit in units if not unit.not_checked]
    whole = execution.shard.total == 1 or not units
    units = units[execution.shard.number - 1 :: execution.shard.total]
    with contextlib.ExitStack() as stack:
        cluster = None
        if execution.scheduler:
            from raceproof.pipeline.cluster import Cluster

            cluster = stack.enter_context(Cluster(execution.scheduler, task, execution.memory_bytes))
        workers = stack.enter_context(Workers(execution.jobs, execution.memory_bytes))
        schedule = WorkSchedule(units, request, task, execution, started, cache, workers, cluster, on_answer)
        answers = schedule.run()
    survey = _collect(units, answers, request, whole and not schedule.stopped)
    report = replace(survey.report, not_checked=not_checked, of_folder=not all(unit.named for unit in units))
    checks = request.rules.get("checks", Rules().checks)
    return Survey(survey.results, report, checks, schedule.stopped)


def _collect(units: list[Unit], all_answers: list[UnitAnswers], request: Request, whole: bool) -> Survey[Any]:
    """`whole` is false for a part of the work, where an option that fits no kernel may fit one in the rest."""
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

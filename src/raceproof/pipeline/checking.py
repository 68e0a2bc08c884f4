"""The task behind `raceproof check`: gives each kernel its verdict, and decides which results may be cached.

Witness files and pictures are made in the same worker, while the kernel is loaded, and only if they were asked for.
"""

import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from raceproof.core import progress
from raceproof.core.progress import time_allowed
from raceproof.ir.launch import Rules
from raceproof.pipeline.cells import report_in_cells
from raceproof.pipeline.dialects import in_language
from raceproof.pipeline.execution import ExecutionOptions
from raceproof.pipeline.kernel_cache import TRANSIENT, KernelCache, is_proved, was_cut_short
from raceproof.pipeline.libraries import Relocation
from raceproof.pipeline.survey import Survey, run_task
from raceproof.pipeline.tasks import Subject, TaskAnswer
from raceproof.pipeline.versions import ARCHITECTURE, join_versions
from raceproof.pipeline.workers import Failure, attempt
from raceproof.project import Request, Unit, merge
from raceproof.results import PROVED, RACES_NOT_CHECKED, KernelResult, MemoryResult, Notice, Report
from raceproof.wording.circumstances import with_circumstances

T = TypeVar("T")

_ON_HIP = "checked as CUDA, assuming 32 lanes a warp; an AMD GPU may have 64"


class Checked(NamedTuple):
    result: KernelResult
    witnesses: tuple[dict[str, str], ...] = ()  # for each finding, the text of its files by suffix


@dataclass(frozen=True)
class CheckTask:
    """Checks one subject. The flags say what is wanted besides the verdict."""

    witnesses: bool = False
    pictures: bool = False
    kernels: KernelCache | None = None

    def __call__(self, subject: Subject) -> Checked:
        from raceproof.checker.verdict import check_kernel

        check = partial(check_kernel, subject.kernel, subject.launch, subject.rules)
        return self.complete(subject, self.kernels.result(subject, check) if self.kernels else check())

    def complete(self, subject: Subject, result: KernelResult) -> Checked:
        notes = [*result.notes, *subject.notes]
        files: tuple[dict[str, str], ...] = ()
        result = in_language(with_circumstances(result, subject.kernel, subject.launch), subject.kernel.language)
        if self.pictures and result.findings:
            from raceproof.pipeline.pictures import with_pictures

            result = _extra("pictures", partial(with_pictures, subject, result), subject, notes) or result
        if self.witnesses and (result.findings or (result.memory and result.memory.findings)):
            from raceproof.pipeline.witnesses import witness_files

            files = _extra("witness files", partial(witness_files, subject, result), subject, notes) or ()
        launch = result.launch or subject.launch.origin
        assumptions = result.assumptions + (_premises(subject) if result.verdict in PROVED else ())
        return Checked(replace(result, assumptions=assumptions, notes=tuple(notes), launch=launch), files)


def _premises(subject: Subject) -> tuple[str, ...]:
    """What every proof rests on, whichever engine gave it."""
    pointers = sum(parameter.pointee is not None for parameter in subject.kernel.parameters)
    arrays = pointers - sum(len(group) - 1 for group in subject.launch.aliases)
    which = "other" if subject.launch.aliases or subject.kernel.displaced else "the"
    separate = (f"{which} pointer arguments point to different allocations",) if arrays > 1 else ()
    return (*subject.launch.premises, *separate, ARCHITECTURE + subject.options.arch)


def _extra(what: str, work: Callable[[], T], subject: Subject, notes: list[str]) -> T | None:
    """Runs with a time limit of its own, and turns a failure into a note, so that it cannot change the verdict."""
    progress.allow(time_allowed(subject.rules.timeout))
    made = attempt(work)
    if isinstance(made, Failure):
        notes.append(f"no {what} could be made: {made.message}")
        return None
    return made


def check_paths(
    paths: Sequence[str | Path] | Unit, request: Request, execution: ExecutionOptions | None = None
) -> Report:
    return report_of(survey_paths(paths, request, CheckTask(), execution))


def survey_paths(
    paths: Sequence[str | Path] | Unit, request: Request, task: CheckTask, execution: ExecutionOptions | None = None
) -> Survey[Checked]:
    execution, cache = execution or ExecutionOptions(), None
    if os.environ.get("RACEPROOF_NO_CACHE", "0") in ("", "0"):
        from raceproof.pipeline.cache import ResultCache

        cache = ResultCache((request, task), _may_be_cached)

    def announce(answer: TaskAnswer[Checked]) -> None:
        if execution.on_result and isinstance(answer.value, Checked):
            execution.on_result(_as_asked(_result(answer), request.rules.get("checks", Rules().checks)))

    with tempfile.TemporaryDirectory(prefix="raceproof-", ignore_cleanup_errors=True) as passing:
        if not execution.scheduler:  # a cluster's workers do not see this machine's folders
            lasting = (cache.folder, cache.installation) if cache else ()
            task = replace(task, kernels=KernelCache(Path(passing), *lasting))
        return _with_versions_joined(run_task(paths, request, task, execution, cache, announce))


def _with_versions_joined(survey: Survey[Checked]) -> Survey[Checked]:
    versions: dict[int, KernelResult] = {}
    architectures: dict[int, str] = {}
    for position, each in enumerate(survey.results):
        if isinstance(each, TaskAnswer) and each.architecture and isinstance(each.value, Checked):
            versions[position], architectures[position] = each.value.result, each.architecture
    joined = join_versions(versions, architectures, survey.unanswered)
    results: list[TaskAnswer[Checked] | KernelResult] = []
    for position, each in enumerate(survey.results):
        if position in joined and isinstance(each, TaskAnswer) and isinstance(each.value, Checked):
            results.append(replace(each, value=each.value._replace(result=joined[position])))
        elif position not in versions:
            results.append(each)
    return replace(survey, results=tuple(results))


def report_of(survey: Survey[Any]) -> Report:
    """For any task whose values have a `result`."""
    results = [_result(each) if isinstance(each, TaskAnswer) else each for each in survey.results]
    relocation = Relocation()
    kernels = tuple(relocation.of(_as_asked(result, survey.checks)) for result in merge(results))
    hip = [Notice(file, _ON_HIP) for file in survey.report.files if file.lower().endswith(".hip")]
    return report_in_cells(replace(survey.report, kernels=kernels, notes=(*survey.report.notes, *hip)))


def _as_asked(result: KernelResult, checks: Sequence[str]) -> KernelResult:
    """A kernel that gave no answer at all is `unknown` to each check, and a check that was not asked for is dropped."""
    if "memory" not in checks:
        return replace(result, memory=None)
    if result.memory is None and result.verdict == "unknown":
        result = replace(result, memory=MemoryResult("unknown", reason=result.reason))
    if "races" in checks:
        return result
    return replace(result, verdict="unknown", reason=RACES_NOT_CHECKED, conditions=(), findings=())


def _result(answer: TaskAnswer[Any]) -> KernelResult:
    result: KernelResult = answer.value.result  # type: ignore[union-attr]
    return replace(result, seconds=result.seconds or answer.seconds)


def _may_be_cached(answer: TaskAnswer[Checked]) -> bool:
    if not isinstance(answer.value, Checked):
        return answer.repeatable and not TRANSIENT.search(answer.value.message)
    result = answer.value.result
    return is_proved(result) or (answer.repeatable and not was_cut_short(result))

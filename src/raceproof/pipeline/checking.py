"""The task that gives verdicts."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from raceproof.pipeline.survey import Execution, Survey, run_task
from raceproof.pipeline.tasks import Answer, Subject
from raceproof.project import Request, Unit, merge
from raceproof.results import KernelResult, Report

_TRANSIENT = re.compile(r"time ?out|timed out|time limit|out of time|internal error|out of memory", re.IGNORECASE)


class Checked(NamedTuple):
    result: KernelResult
    witnesses: tuple[dict[str, str], ...] = ()  # for each finding, the text of its files by suffix


class CheckTask(NamedTuple):
    """Says what is wanted besides the verdict."""

    witnesses: bool = False
    pictures: bool = False

    def __call__(self, subject: Subject) -> Checked:
        from raceproof.verdict import check_kernel

        return self.complete(subject, check_kernel(subject.kernel, subject.launch, subject.rules))

    def complete(self, subject: Subject, result: KernelResult) -> Checked:
        result = replace(result, notes=result.notes + subject.notes, launch=result.launch or subject.launch.origin)
        if self.pictures and result.findings:
            from raceproof.pipeline.pictures import with_pictures

            result = with_pictures(subject, result)
        if self.witnesses and result.findings:
            from raceproof.pipeline.witnesses import witness_files

            return Checked(result, witness_files(subject, result))
        return Checked(result)


def check_paths(paths: Sequence[str | Path] | Unit, request: Request, execution: Execution | None = None) -> Report:
    return report_of(survey_paths(paths, request, CheckTask(), execution))


def survey_paths(
    paths: Sequence[str | Path] | Unit, request: Request, task: CheckTask, execution: Execution | None = None
) -> Survey[Checked]:
    cache = None
    if os.environ.get("RACEPROOF_NO_CACHE", "0") in ("", "0"):
        from raceproof.pipeline.cache import ResultCache

        cache = ResultCache((request, task), _lasts)
    return run_task(paths, request, task, execution, cache)


def report_of(survey: Survey[Any]) -> Report:
    """For any task whose values have a `result`."""
    results = [_result(each) if isinstance(each, Answer) else each for each in survey.results]
    return replace(survey.report, kernels=tuple(merge(results)))


def _result(answer: Answer[Any]) -> KernelResult:
    result: KernelResult = answer.value.result  # type: ignore[union-attr]
    return replace(result, seconds=result.seconds or answer.seconds)


def _lasts(answer: Answer[Checked]) -> bool:
    if not isinstance(answer.value, Checked):
        return answer.repeatable and not _TRANSIENT.search(answer.value.message)
    result = answer.value.result
    if result.verdict == "race-free":
        return True
    return answer.repeatable and not any(_TRANSIENT.search(text) for text in (result.reason or "", *result.notes))

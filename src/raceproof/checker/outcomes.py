"""Treats the verdict on races and the verdict on memory alike, where the launches of the source may revise either."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Literal, TypeVar

from raceproof.core.errors import InputError
from raceproof.core.expression import Expression, parse
from raceproof.ir.launch import Launch
from raceproof.results import Finding, KernelResult, MemoryResult
from raceproof.smt.solving.solver import Solver

Outcome = TypeVar("Outcome", KernelResult, MemoryResult)
# Less is cheaper: `findings` looks for no conditions, and `proof` runs nothing and stops at the first alarm.
Goal = Literal["verdict", "findings", "proof"]
Recheck = Callable[[Launch, Goal], Outcome]  # the same check of the same kernel, under a narrower launch

CONFIRMED = ("race", "divergence", "fault")
UNSETTLED = ("possible-race", "possible-fault", "unknown")
_SECONDS_FOR_QUESTIONS = 5


def launch_solver() -> Solver:
    """For questions about sizes and arguments alone."""
    return Solver(time.monotonic() + _SECONDS_FOR_QUESTIONS)


def conditions_of(outcome: Outcome) -> list[Expression]:
    parsed = []
    for condition in outcome.conditions:
        with suppress(InputError):  # it has a name that C cannot spell
            parsed.append(parse(condition))
    return parsed


def as_guess(outcome: Outcome, remark: str) -> Outcome:
    """With no finding confirmed. A verdict on memory that is conditional shows only those that are."""
    findings = tuple(_unconfirmed(each, remark) if each.confirmed else each for each in outcome.findings)
    if outcome.verdict == "conditional":
        return replace(outcome, findings=findings if isinstance(outcome, KernelResult) else ())
    if isinstance(outcome, KernelResult):
        return replace(outcome, verdict="possible-race", findings=findings)
    return replace(outcome, verdict="possible-fault", findings=findings)


def _unconfirmed(finding: Finding, remark: str) -> Finding:
    return replace(finding, confirmed=False, replayed=False, explanations=(*finding.explanations, remark))

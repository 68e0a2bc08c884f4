"""Prints verdicts, notes and errors to standard error, and gives the exit code.

It serves the commands whose standard output is something else than a report: a diff, a protocol or a list of barriers.
"""

from dataclasses import replace
from typing import Any

from raceproof.cli.output import warn
from raceproof.pipeline import Survey
from raceproof.report import exit_codes
from raceproof.report.sources import printable
from raceproof.report.text import render_messages
from raceproof.results import KernelResult


def tell(result: KernelResult, remarks: list[str]) -> None:
    lines = [f"{result.location}: {result.name}: {result.verdict}", *(f"  = {remark}" for remark in remarks)]
    warn("".join(f"{printable(line)}\n" for line in lines))


def finish(survey: Survey[Any], results: list[KernelResult]) -> int:
    """Also tells of the kernels that have no answer."""
    for kernel in survey.unanswered:
        tell(kernel, [kernel.reason or ""])
    return conclude(survey, [*results, *survey.unanswered])


def conclude(survey: Survey[Any], results: list[KernelResult]) -> int:
    warn(render_messages(survey.report.notes, "note") + render_messages(survey.report.errors, "error"))
    return exit_codes.exit_code(replace(survey.report, kernels=tuple(results)))

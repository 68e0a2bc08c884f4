"""Prints verdicts, notes and errors to standard error, and gives the exit code.

It serves the commands whose standard output is something else than a report: a diff, a protocol or a list of barriers.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from raceproof.cli.output import terminal_style, warn
from raceproof.pipeline import Survey
from raceproof.pipeline.cells import in_cells, report_in_cells
from raceproof.report import exit_codes
from raceproof.report.layout import plain
from raceproof.report.phrases import not_checked_note
from raceproof.report.sources import printable
from raceproof.report.spelling import short_name
from raceproof.report.text import render_messages
from raceproof.results import KernelResult


def tell(result: KernelResult, remarks: Sequence[str]) -> None:
    result, said = in_cells((result, tuple(remarks)), result.location.file)
    fault = "; memory: fault" if result.memory and result.memory.verdict == "fault" else ""
    style = terminal_style()._replace(paint=plain)
    lines = [printable(f"{result.location}: {short_name(result.name)}: {result.verdict}{fault}")]
    lines += [line for remark in said for line in style.paragraph("  =", "margin", remark)]
    warn("".join(f"{line}\n" for line in lines))


def finish(survey: Survey[Any], results: list[KernelResult]) -> int:
    """Also tells of the kernels that have no answer."""
    for kernel in survey.unanswered:
        tell(kernel, [kernel.reason or ""])
    return conclude(survey, [*results, *survey.unanswered])


def conclude(survey: Survey[Any], results: list[KernelResult]) -> int:
    report = report_in_cells(survey.report)
    notes = [*report.notes, *map(not_checked_note, report.not_checked)]
    warn(render_messages(notes, "note") + render_messages(report.errors, "error"))
    return exit_codes.exit_code(replace(survey.report, kernels=tuple(results)))

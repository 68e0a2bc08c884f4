"""`raceproof protocol` and `raceproof classify`: what the static engine sees, short of a verdict."""

from collections import Counter
from dataclasses import replace
from typing import Any, get_args

import click

from raceproof.cli.options import execution_options, target_options
from raceproof.cli.output import emit
from raceproof.cli.remarks import conclude
from raceproof.cli.reporting import format_option, output_option
from raceproof.pipeline import ExecutionOptions, Survey, run_task
from raceproof.pipeline.analyses import class_of, protocol_of
from raceproof.pipeline.cells import in_cells
from raceproof.project import Request, merge
from raceproof.report import json, phrases
from raceproof.report.sources import printable
from raceproof.results import ApproximationClass, KernelResult

_CLASSES: tuple[ApproximationClass, ...] = get_args(ApproximationClass)


@click.command()
@target_options
@output_option
@execution_options
def protocol(paths: tuple[str, ...], request: Request, output: str | None, execution: ExecutionOptions) -> int:
    """Print each kernel's memory accesses and barriers, as the static engine infers them."""
    survey = run_task(paths, request, protocol_of, execution)
    sections = []
    for answer, description in survey.values:
        title = f"// {answer.location}: {answer.name}" + (f", launched at {answer.launch}" if answer.launch else "")
        lines = in_cells(f"{title}\n{description}", answer.location.file).splitlines()
        sections.append("".join(f"{printable(line)}\n" for line in lines))
    for kernel in _unanswered(survey):
        sections.append(printable(f"// {kernel.location}: {kernel.name}: unknown ({kernel.reason})") + "\n")
    emit("\n".join(dict.fromkeys(sections)), output)
    return conclude(survey, _unanswered(survey))


@click.command()
@target_options
@format_option(["text", "json"])
@output_option
@execution_options
def classify(
    paths: tuple[str, ...], request: Request, format_name: str, output: str | None, execution: ExecutionOptions
) -> int:
    """Print each kernel's approximation class, and the totals.

    The class tells whether control flow (C) and addresses (D) are independent (I) of data or depend (D) on it. In a
    CIDI kernel every alarm is a true race. A template that nothing instantiates is given ordinary arguments.
    """
    survey = run_task(paths, replace(request, examples=True), class_of, execution)
    classes: dict[tuple[str, int, str], tuple[str | None, str | None]] = {}
    for answer, found in survey.values:
        where = in_cells(answer.location, answer.location.file)
        key = (where.file, where.line, answer.name)
        # D sorts before I, so over several launches each half takes its dependent form if any has it.
        before = classes.get(key, (None, None))[0] or found
        classes[key] = ("".join(map(min, found, before)), None)
    for kernel in _unanswered(survey):
        classes.setdefault((kernel.location.file, kernel.location.line, kernel.name), (None, kernel.reason))
    rows = [
        {"name": name, "file": file, "line": line, "class": found, "reason": reason}
        for (file, line, name), (found, reason) in sorted(classes.items())
    ]
    tally = Counter(found for found, _ in classes.values())
    totals = {name: tally[name] for name in _CLASSES} | {"unknown": tally[None]}
    emit(json.dumps(survey.report, rows, totals=totals) if format_name == "json" else _table(rows, totals), output)
    return conclude(survey, _unanswered(survey))


def _table(rows: list[dict[str, Any]], totals: dict[Any, int]) -> str:
    lines = []
    for row in rows:
        reason = f" ({row['reason']})" if row["reason"] else ""
        lines.append(printable(f"{row['class'] or 'unknown':8} {row['file']}:{row['line']}: {row['name']}{reason}"))
    classified = len(rows) - totals["unknown"]
    lines += ["", f"{'class':8} {'kernels':>7} {'share':>7}"]
    lines += [f"{name:8} {totals[name]:7} {totals[name] / max(classified, 1):7.1%}" for name in _CLASSES]
    lines.append(f"{'total':8} {classified:7}")
    if totals["unknown"]:
        lines.append(f"{phrases.counted(totals['unknown'], 'kernel')} could not be classified")
    return "\n".join(lines) + "\n" if rows else ""


def _unanswered(survey: Survey[Any]) -> list[KernelResult]:
    """A template that one file never instantiates may have an answer from another."""
    answered = {answer.location[:2] for answer, _ in survey.values}
    rest = (kernel for kernel in merge(survey.unanswered) if "<" in kernel.name or kernel.location[:2] not in answered)
    return [in_cells(kernel, kernel.location.file) for kernel in rest]

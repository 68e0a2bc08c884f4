"""The options that shape a report of verdicts, and the steps that `check`, `run`, `amplify` and `replay` share.

`accept` applies comments and the baseline, `save_witnesses` writes files, and `present` prints and gives the exit code.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import click

from raceproof.cli import values
from raceproof.cli.options import Decorator, option_group
from raceproof.cli.output import emit, terminal_style, warn
from raceproof.core.errors import InputError
from raceproof.pipeline.checking import Checked, CheckTask
from raceproof.project.listing import SOURCE_SUFFIXES, suffix_of
from raceproof.report import FORMATS, baseline, concise, exit_codes, render, suppressions, text
from raceproof.report.issues import Rule
from raceproof.report.layout import Style, plain
from raceproof.report.notices import notes_to_show
from raceproof.report.sections import Shown
from raceproof.report.sources import Sources
from raceproof.report.summary import summary_line
from raceproof.results import FileError, Notice, Report


class Reporting(NamedTuple):
    format_name: str = "text"
    output: str | None = None
    fail_on: tuple[Rule, ...] = exit_codes.FAILING
    known: baseline.Baseline | None = None
    write_baseline: str | None = None
    witness_folder: Path | None = None
    verbose: bool = False
    quiet: bool = False

    @property
    def style(self) -> Style:
        return terminal_style(self.output)._replace(verbose=self.verbose, fail_on=self.fail_on)

    @property
    def task(self) -> CheckTask:
        return CheckTask(witnesses=self.witness_folder is not None, pictures=self.format_name == "html")


def format_option(formats: Iterable[str]) -> Decorator:
    return click.option("--format", "format_name", type=click.Choice(formats), default="text", help="Default: text.")


def _writable(context: click.Context, parameter: click.Parameter, path: str | None) -> str | None:
    """Refuses now what would otherwise fail after all the work."""
    if path and not os.path.isdir(os.path.dirname(path) or "."):
        raise click.BadParameter(f"there is no folder {os.path.dirname(path)}")
    if path and suffix_of(path) in (*SOURCE_SUFFIXES, ".hip"):
        raise click.BadParameter(f"{path} is named like a source file, which a report must not replace")
    if path == "-" and parameter.name != "output":
        raise click.BadParameter("give a file: standard output has the report")
    return None if path == "-" else path


_FILE: dict[str, Any] = {"type": click.Path(dir_okay=False), "metavar": "FILE", "callback": _writable}
output_option = click.option("--output", "-o", **_FILE, help="Write the report to this file, whole or not at all.")

_OPTIONS: list[Decorator] = [
    format_option(FORMATS),
    output_option,
    click.option("--verbose", "-v", is_flag=True, help="Show every kernel, with its assumptions, classes and notes."),
    click.option("--quiet", "-q", is_flag=True, help="Show only the summary, and errors."),
    click.option(
        "--fail-on",
        type=values.Parsed("VERDICT,...", values.verdicts),
        help="What gives a failing exit code, or none. Default: fault, and all verdicts on races but race-free.",
    ),
    click.option("--baseline", "known", metavar="FILE", help="Fail only on findings that this file does not hold."),
    click.option("--write-baseline", **_FILE, help="Record today's findings in this file, and accept them."),
    click.option(
        "--save-witness",
        "witness_folder",
        type=click.Path(file_okay=False, path_type=Path),
        metavar="DIR",
        help="Write each finding's launch and inputs here, for `raceproof replay` and as a program for nvcc.",
    ),
]


def _reporting(given: dict[str, Any]) -> Reporting:
    chosen = {name: value for name in Reporting._fields if (value := given.pop(name)) is not None}
    if chosen["verbose"] and chosen["quiet"]:
        raise click.UsageError("--verbose and --quiet exclude each other")
    baselines = [os.path.realpath(chosen[name]) for name in ("known", "write_baseline") if name in chosen]
    if "output" in chosen and os.path.realpath(chosen["output"]) in baselines:
        raise click.UsageError("--output would replace the baseline: give the report a file of its own")
    if "known" in chosen:
        chosen["known"] = baseline.load(chosen["known"])
        if not chosen["known"].knows_memory:
            chosen["fail_on"] = tuple(rule for rule in chosen.get("fail_on", exit_codes.FAILING) if rule != "fault")
    return Reporting(**chosen)


report_options = option_group(_OPTIONS, "reporting", _reporting)


def accept(report: Report, reporting: Reporting, complete: bool) -> Report:
    """Applies comments and the baseline. `complete`: no kernel was left out by an option."""
    sources = Sources(report.sources)
    complete = complete and not report.errors
    report = suppressions.apply(report, sources, complete)
    known = reporting.known
    if reporting.write_baseline and report.errors:
        problem = FileError(reporting.write_baseline, "not written, because of the other errors")
        report = replace(report, errors=(*report.errors, problem))
    elif reporting.write_baseline:
        emit(baseline.render(report, sources, reporting.write_baseline), reporting.write_baseline)
        known = baseline.load(reporting.write_baseline)
    return baseline.apply(report, sources, known, complete) if known else report


def save_witnesses(report: Report, checks: Iterable[Checked], reporting: Reporting) -> Report:
    folder = reporting.witness_folder
    if folder is None:
        return report
    notes, seen = list(report.notes), Counter[str]()
    try:
        for checked in checks:
            name = file_name(f"{Path(checked.result.location.file).stem}-{checked.result.name}")
            for files in checked.witnesses:
                seen[name] += 1
                _make_folder(folder)
                paths = [f"{folder / name}-{seen[name]}{suffix}" for suffix in files]
                for path, content in zip(paths, files.values(), strict=True):
                    emit(content, path)
                notes.append(Notice("", f"saved a witness for {checked.result.name}: {', '.join(paths)}"))
    except InputError as problem:
        report = replace(report, errors=(*report.errors, FileError(str(folder), str(problem))))
    return replace(report, notes=tuple(notes))


def file_name(name: str) -> str:
    return re.sub(r"[^\w-]+", "_", name, flags=re.ASCII).strip("_-")[:120] or "kernel"


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as problem:
        raise InputError(f"cannot make the folder {folder}: {problem.strerror}") from problem


def present(report: Report, reporting: Reporting, body: str | None = None, shown: Shown | None = None) -> int:
    """Prints the report and returns the exit code. `body` replaces the format's own rendering."""
    style, name = reporting.style, reporting.format_name
    errors = text.render_messages(report.errors, "error", style._replace(paint=plain))
    summary = summary_line(report, style.width)
    if name in ("text", "concise"):
        if reporting.quiet:
            body = ""
        elif body is None and name == "text":
            body = text.render_body(report, Sources(report.sources), style, shown)
        elif body is None:
            notices = notes_to_show(report, reporting.verbose)
            body = concise.render_body(report, style)
            warn(text.render_messages(notices, "note", style._replace(paint=plain)))
        if not reporting.output:
            emit(body)
            warn(errors)
            emit(style.paint(summary, "title") + "\n" if report.kernels or report.not_checked or not errors else "")
            return exit_codes.exit_code(report, reporting.fail_on)
        body += f"{errors}{summary}\n"
    emit(render(report, name) if body is None else body, reporting.output)
    warn(errors + (f"{summary}\n" if reporting.output else ""))
    return exit_codes.exit_code(report, reporting.fail_on)

"""`raceproof run`, `amplify` and `replay`: the dynamic engine on its own."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from raceproof.cli import values
from raceproof.cli.options import execution_options, target_options
from raceproof.cli.reporting import Reporting, accept, file_name, present, report_options, save_witnesses
from raceproof.core.errors import InputError
from raceproof.dynamic.amplify import summary
from raceproof.dynamic.arrays import save_arrays
from raceproof.dynamic.replay import witness_file
from raceproof.pipeline import ExecutionOptions, Survey, run_task
from raceproof.pipeline.cells import in_cells
from raceproof.pipeline.checking import report_of
from raceproof.pipeline.runs import CheckedRun, amplify_run, replay_witness, run_once
from raceproof.project import Request
from raceproof.report import json, text
from raceproof.report.sources import Sources, printable
from raceproof.results import FileError, KernelResult, Report


@click.command()
@target_options
@click.option(
    "--save",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write each array's final contents here, as NAME.npy.",
)
@report_options
@execution_options
def run(
    paths: tuple[str, ...], request: Request, folder: Path | None, reporting: Reporting, execution: ExecutionOptions
) -> int:
    """Run a kernel once on the CPU, and check each access for races and memory faults.

    Arrays that no --arg gives are filled from the seed. One clean run proves nothing, so its verdict is unknown; use
    `amplify` or `check` for a proof.
    """
    request = replace(request, one_version=True)
    survey = run_task(paths, request, partial(run_once, reporting.task, folder is not None), execution)
    report = report_of(survey)
    if folder:
        report = _save(survey, report, folder)
    return _finish(survey, report, reporting)


@click.command()
@target_options
@report_options
@execution_options
def amplify(paths: tuple[str, ...], request: Request, reporting: Reporting, execution: ExecutionOptions) -> int:
    """Turn one clean run into a proof for all data.

    Tells which inputs reach an address or a branch. A clean run proves the launch free of races and memory faults
    for every value of the others.
    """
    survey = run_task(paths, request, partial(amplify_run, reporting.task), execution)
    return _finish(survey, report_of(survey), reporting)


@click.command()
@click.argument("witness", type=click.Path(dir_okay=False, path_type=Path))
@click.argument("source", required=False, metavar="[SOURCE]")
@click.option("--timeout", type=values.Parsed("SECONDS", values.positive), help="Default: as when it was saved.")
@report_options
def replay(witness: Path, source: str | None, timeout: float | None, reporting: Reporting) -> int:
    """Run a saved witness on today's source, to try a fix.

    SOURCE stands in for the file that the witness names.
    """
    saved = witness_file.load(witness)
    request = Request(
        saved.options,
        kernels=(saved.kernel,),
        launch=saved.binding,
        rules={"timeout": timeout or saved.rules.timeout},
        no_launches=True,
        arch_given=True,
        no_settings=True,
    )
    survey = run_task([source or saved.file], request, partial(replay_witness, reporting.task, saved))
    # A comment above the kernel may list several launches, and the witness brings its own.
    survey = replace(survey, results=survey.results[:1])
    return _finish(survey, report_of(survey), reporting)


def _save(survey: Survey[CheckedRun], report: Report, folder: Path) -> Report:
    notes, errors = list(report.notes), list(report.errors)
    for number, (answer, ran) in enumerate(survey.values, 1):
        own = folder if len(survey.values) == 1 else folder / f"{number}-{file_name(answer.name)}"
        try:
            notes += [FileError("", f"saved {path}") for path in save_arrays(ran.arrays, own)]
        except InputError as problem:
            errors.append(FileError(str(own), str(problem)))
    return replace(report, notes=tuple(notes), errors=tuple(errors))


def _finish(survey: Survey[CheckedRun], report: Report, reporting: Reporting) -> int:
    report = accept(report, reporting, complete=False)
    report = save_witnesses(report, (ran.checked for _, ran in survey.values), reporting)
    extras = {_identity(in_cells(ran.result, ran.result.location.file)): ran for _, ran in survey.values}
    rows = [(kernel, extras.get(_identity(kernel))) for kernel in report.kernels]
    body = None
    if reporting.format_name == "json":
        body = json.dumps(report, [json.kernel_object(kernel) | _details(ran) for kernel, ran in rows])
    elif reporting.format_name == "text":
        sources, style = Sources(report.sources), reporting.style
        body = "".join(
            f"{text.render_kernel(kernel, sources, style)}{_indented(ran, sources)}\n" for kernel, ran in rows
        )
        body += text.render_messages(report.notes, "note", style)
    return present(report, reporting, body)


def _identity(result: KernelResult) -> object:
    return result.name, result.location, result.launch, result.assumptions


def _details(ran: CheckedRun | None) -> dict[str, object]:
    if ran and ran.amplification:
        return {"amplification": summary.as_json(ran.amplification)}
    return {"printed": ran.printed} if ran and ran.printed is not None else {}


def _indented(ran: CheckedRun | None, sources: Sources) -> str:
    more = ran.printed if ran else None
    if ran and ran.amplification:
        more = summary.describe(ran.amplification, lambda where: sources.line(*in_cells(where, where.file)[:2]))
        more = in_cells(more, ran.result.location.file)
    return "".join(f"    {printable(line.expandtabs())}\n" for line in (more or "").splitlines())

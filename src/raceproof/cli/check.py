"""`raceproof check`: gives each kernel a verdict, applies comments and the baseline, and prints the report."""

from dataclasses import replace

import click

from raceproof.cli import values
from raceproof.cli.interrupts import first_interrupt_held
from raceproof.cli.options import execution_options, target_options
from raceproof.cli.reporting import Reporting, accept, present, report_options, save_witnesses
from raceproof.cli.streaming import EarlyFindings
from raceproof.ir.launch import Rules
from raceproof.pipeline import ExecutionOptions
from raceproof.pipeline.checking import report_of, survey_paths
from raceproof.pipeline.survey import NO_KERNEL
from raceproof.project import Request
from raceproof.results import FileError


@click.command()
@target_options
@click.option("--allow-empty", is_flag=True, help="Finding no kernel is no error.")
@click.option(
    "--as-in-project",
    is_flag=True,
    help="Treat named files as a check of their folder would, and pass over those that the settings exclude.",
)
@click.option(
    "--time-limit",
    type=values.Parsed("SECONDS", values.positive),
    help="For the whole command. What is not checked by then is unknown, and the next run resumes there.",
)
@report_options
@execution_options
def check(
    paths: tuple[str, ...],
    request: Request,
    allow_empty: bool,
    as_in_project: bool,
    time_limit: float | None,
    reporting: Reporting,
    execution: ExecutionOptions,
) -> int:
    """Prove each kernel free of races and memory faults, or show one that happens.

    A PATH is a CUDA or PTX file, a Python file or notebook with CUDA, Triton or Numba kernels, or a folder. A verdict
    covers every size, argument and input that no option, setting or launch in the source fixes.
    """
    with first_interrupt_held() as is_interrupted:
        execution = replace(execution, time_limit=time_limit, is_interrupted=is_interrupted)
        return _check(paths, replace(request, as_in_project=as_in_project), allow_empty, reporting, execution)


def _check(
    paths: tuple[str, ...], request: Request, allow_empty: bool, reporting: Reporting, execution: ExecutionOptions
) -> int:
    early = EarlyFindings(reporting, execution)
    survey = survey_paths(paths, request, reporting.task, early.execution())
    report = report_of(survey)
    if survey.stopped and reporting.write_baseline:
        problem = FileError(reporting.write_baseline, f"not written, because {survey.stopped}")
        report, reporting = replace(report, errors=(*report.errors, problem)), reporting._replace(write_baseline=None)
    if allow_empty:
        report = replace(report, errors=tuple(error for error in report.errors if error.message != NO_KERNEL))
    both_checks = request.rules.get("checks", Rules().checks) == Rules().checks
    every_kernel = not (request.kernels or survey.stopped) and execution.shard.total == 1
    report = accept(report, reporting, complete=both_checks and every_kernel)
    report = save_witnesses(report, (checked for _, checked in survey.values), reporting)
    return present(report, reporting, shown=early.shown)

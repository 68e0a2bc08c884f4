"""`raceproof check`: gives each kernel a verdict, applies comments and the baseline, and prints the report."""

from dataclasses import replace

import click

from raceproof.cli.options import execution_options, target_options
from raceproof.cli.reporting import Reporting, accept, present, report_options, save_witnesses
from raceproof.ir.launch import Rules
from raceproof.pipeline import ExecutionOptions
from raceproof.pipeline.checking import report_of, survey_paths
from raceproof.pipeline.survey import NO_KERNEL
from raceproof.project import Request


@click.command()
@target_options
@click.option("--allow-empty", is_flag=True, help="Finding no kernel is no error.")
@report_options
@execution_options
def check(
    paths: tuple[str, ...], request: Request, allow_empty: bool, reporting: Reporting, execution: ExecutionOptions
) -> int:
    """Prove each kernel race-free, or show a race.

    A PATH is a CUDA file, a Python file with CUDA in a string, or a folder. A verdict covers every size, argument and
    input that no option, setting or launch in the source fixes.
    """
    survey = survey_paths(paths, request, reporting.task, execution)
    report = report_of(survey)
    if allow_empty:
        report = replace(report, errors=tuple(error for error in report.errors if error.message != NO_KERNEL))
    both_checks = request.rules.get("checks", Rules().checks) == Rules().checks
    report = accept(report, reporting, complete=both_checks and not request.kernels and execution.shard.total == 1)
    return present(save_witnesses(report, (checked for _, checked in survey.values), reporting), reporting)

"""`raceproof check`."""

import click

from raceproof.cli.options import execution_options, target_options
from raceproof.cli.reporting import Reporting, accept, present, report_options, save_witnesses
from raceproof.pipeline import Execution
from raceproof.pipeline.checking import report_of, survey_paths
from raceproof.project import Request


@click.command()
@target_options
@report_options
@execution_options
def check(paths: tuple[str, ...], request: Request, reporting: Reporting, execution: Execution) -> int:
    """Prove each kernel race-free, or show a race.

    A PATH is a CUDA file, a Python file with CUDA in a string, or a folder. A verdict covers every size, argument and
    input that no option, setting or launch in the source fixes.
    """
    survey = survey_paths(paths, request, reporting.task, execution)
    report = accept(report_of(survey), reporting, complete=not request.kernels and execution.shard.total == 1)
    return present(save_witnesses(report, (checked for _, checked in survey.values), reporting), reporting)

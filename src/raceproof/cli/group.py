"""Finds the subcommand, and turns every way of failing into a message and an exit code, never a traceback.

Only the module of the command that was named is imported.
"""

import signal
from collections.abc import Sequence
from importlib import import_module
from itertools import pairwise

import click

from raceproof.cli.output import ClosedPipeError, emit, warn
from raceproof.core.errors import InputError
from raceproof.core.version import __version__
from raceproof.pipeline.workers import failure_from
from raceproof.report import render
from raceproof.report.exit_codes import BAD_INPUT
from raceproof.report.text import render_messages
from raceproof.results import FileError, Report

# Each command and the module that holds it.
_COMMANDS = {
    "check": "check",
    "protocol": "analyses",
    "classify": "analyses",
    "run": "runs",
    "amplify": "runs",
    "replay": "runs",
    "fix": "fix",
    "barriers": "barriers",
    "explain": "explain",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"raceproof.cli.{_COMMANDS[cmd_name]}"), cmd_name)
        return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, message="raceproof %(version)s")
def raceproof() -> None:
    """Proves GPU kernels free of data races and memory faults, or shows one that happens. It needs no GPU.

    Exit codes: 0 all race-free, 1 a race, a divergence or a memory fault, 2 bad usage or input, 3 not settled.
    """


def execute(arguments: Sequence[str]) -> int:
    try:
        return int(raceproof.main(arguments, "raceproof", standalone_mode=False) or 0)
    except ClosedPipeError:
        return 128 + signal.SIGPIPE
    except click.exceptions.NoArgsIsHelpError as problem:
        warn(problem.format_message() + "\n")
        return BAD_INPUT
    except click.UsageError as problem:
        hint = f"Try '{problem.ctx.command_path} --help'.\n" if problem.ctx else ""
        return _fail(problem.format_message(), arguments, hint)
    except Exception as problem:
        return _fail(failure_from(problem).message, arguments)


def _fail(message: str, arguments: Sequence[str], hint: str = "") -> int:
    errors = (FileError("", message),)
    warn(render_messages(errors, "error") + hint)
    # The options may not have been parsed, and a script still expects its one object.
    if "--format=json" in arguments or ("--format", "json") in pairwise(arguments):
        try:
            emit(render(Report(errors=errors), "json"))
        except (InputError, ClosedPipeError):
            return BAD_INPUT
    return BAD_INPUT

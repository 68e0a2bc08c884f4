"""Writes to the terminal, a pipe, or a file that is replaced whole or not at all, and decides on colour.

A full disk becomes an error message, and a reader that has gone, as with `| head`, ends the command quietly.
"""

import os
import shutil
import sys
from typing import TextIO

import click

from raceproof.core.errors import InputError
from raceproof.core.files import write_atomically
from raceproof.report.layout import DEFAULT_WIDTH, LEAST_WIDTH, Style, plain

_COLOURS = {
    "race": "red",
    "divergence": "red",
    "fault": "red",
    "error": "red",
    "possible-fault": "yellow",
    "conditional-fault": "cyan",
    "safe": "green",
    "possible-race": "yellow",
    "unknown": "yellow",
    "conditional": "cyan",
    "race-free": "green",
    "note": "blue",
    "margin": "blue",
}


class ClosedPipeError(Exception):
    """Whoever read the report has gone."""


def emit(text: str, output: str | None = None) -> None:
    """Writes to the file `output`, or to standard output."""
    emit_bytes(text.encode(errors="backslashreplace"), output)


def emit_bytes(content: bytes, output: str | None = None, what: str = "the report") -> None:
    try:
        if output:
            write_atomically(output, content)
        else:
            _write(sys.stdout, content)
    except BrokenPipeError as problem:
        raise ClosedPipeError from problem
    except OSError as problem:
        raise InputError(f"cannot write {output or what}: {problem.strerror}") from problem


def warn(text: str) -> None:
    """Writes to standard error, if that can be done."""
    try:
        _write(sys.stderr, text.encode(errors="backslashreplace"))
    except OSError:
        return


def _write(stream: TextIO | None, content: bytes) -> None:
    if stream:
        stream.buffer.write(content)
        stream.buffer.flush()


def is_terminal(stream: TextIO | None) -> bool:
    return bool(stream and stream.isatty() and os.environ.get("TERM") != "dumb")


def terminal_style(output: str | None = None) -> Style:
    """For text that goes to the file `output`, or to standard output."""
    if output:
        return Style()
    wanted = (is_terminal(sys.stdout) or os.environ.get("FORCE_COLOR")) and not os.environ.get("NO_COLOR")
    width = shutil.get_terminal_size((DEFAULT_WIDTH, 0)).columns
    return Style(width=max(width, LEAST_WIDTH), paint=_coloured if wanted else plain)


def _coloured(text: str, role: str) -> str:
    return click.style(text, fg=_COLOURS.get(role), bold=True)

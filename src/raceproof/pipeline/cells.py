"""Renames each place in a notebook from a line of its joined code to a cell and a line in it.

Places stand in locations, and in sentences such as reasons and clang's errors.
"""

import contextlib
import dataclasses
import re
from typing import Any

from raceproof.core.errors import InputError
from raceproof.core.notebook import Notebook, cell_file, is_notebook
from raceproof.core.source import Frame, Location
from raceproof.frontend.cuda.sources import read_source
from raceproof.results import Report, Touch, Witness


def in_cells(value: Any, file: str) -> Any:
    """A result or a message, if `file` is a notebook. Whatever is in cells already stays as it is."""
    with contextlib.suppress(InputError):
        if is_notebook(file) and (notebook := Notebook(file, read_source(file))).cells:
            return _Renaming(file, notebook).of(value)
    return value


def report_in_cells(report: Report) -> Report:
    return dataclasses.replace(
        report,
        kernels=tuple(in_cells(kernel, kernel.location.file) for kernel in report.kernels),
        errors=tuple(in_cells(error, error.file) for error in report.errors),
        notes=tuple(in_cells(note, note.file) for note in report.notes),
    )


class _Renaming:
    def __init__(self, file: str, notebook: Notebook) -> None:
        self.file, self.notebook = file, notebook
        # `file:12`, `line 12`, and the margin of an excerpt that clang prints.
        self.numbers = re.compile(rf"{re.escape(file)}:(\d+)|(?<=\bline )(\d+)|^( +\d+)(?= \| )", re.MULTILINE)

    def of(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.numbers.sub(self._renumbered, value)
        if isinstance(value, Location | Frame) and value.file == self.file:
            cell, line = self.notebook.place(value.line)
            value = value._replace(file=cell_file(self.file, cell.number), line=line)
        if isinstance(value, Touch):
            return value._replace(line=self.notebook.place(value.line)[1])
        if isinstance(value, tuple):
            return getattr(type(value), "_make", tuple)(map(self.of, value))
        if dataclasses.is_dataclass(value) and not isinstance(value, type | Witness):
            return dataclasses.replace(value, **{name: self.of(field) for name, field in vars(value).items()})
        return value

    def _renumbered(self, found: re.Match[str]) -> str:
        cell, line = self.notebook.place(int(found[1] or found[2] or found[3]))
        return f"{cell_file(self.file, cell.number)}:{line}" if found[1] else f"{line:>{len(found[3] or '')}}"

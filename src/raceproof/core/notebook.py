"""Reads a Jupyter notebook, and changes its cells with the rest of the file left byte for byte as it is.

Inside raceproof a notebook is one text: the lines of its code cells, one after another. Reports name the cell as part
of the file, as in `tour.ipynb:cell 3:5`. Cells count from 1, with those of every type.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Mapping
from itertools import accumulate
from typing import NamedTuple

from raceproof.core.errors import InputError

_CELL_FILE = re.compile(r"(.*\.ipynb):cell (\d+)", re.IGNORECASE | re.DOTALL)
_LINE_END = re.compile(r"\r\n|\r|\n")


class CodeCell(NamedTuple):
    number: int
    source: str
    span: tuple[int, int]  # of its source's JSON value in the file

    @property
    def lines(self) -> list[str]:
        return _LINE_END.split(self.source)


def is_notebook(file: str) -> bool:
    return file.lower().endswith(".ipynb")


def cell_file(file: str, number: int) -> str:
    return f"{file}:cell {number}"


def split_cell_file(name: str) -> tuple[str, int | None]:
    """The file on disk, and the cell if the name has one."""
    found = _CELL_FILE.fullmatch(name)
    return (found[1], int(found[2])) if found else (name, None)


class Notebook:
    def __init__(self, file: str, contents: bytes) -> None:
        """Raises InputError."""
        self._text = contents.decode(errors="surrogateescape")
        self.cells: list[CodeCell] = []
        try:
            cells = json.loads(self._text.removeprefix("\ufeff"))["cells"]
            keys = re.finditer(r'"source"\s*:\s*', self._text)
            values = ((key.end(), *json.JSONDecoder().raw_decode(self._text, key.end())) for key in keys)
            for number, cell in enumerate(cells, 1):
                if cell["cell_type"] == "code":
                    span = next((start, end) for start, value, end in values if value == cell["source"])
                    self.cells.append(CodeCell(number, "".join(cell["source"]), span))
        except json.JSONDecodeError as problem:
            raise InputError(f"{file} is no valid notebook: its JSON is damaged on line {problem.lineno}") from problem
        except (ValueError, LookupError, TypeError, RecursionError, StopIteration) as problem:
            raise InputError(f"{file} is no valid notebook: it needs a list of cells, as in nbformat 4") from problem
        self.starts = list(accumulate((len(cell.lines) for cell in self.cells), initial=1))[:-1]  # in the one text

    def cell(self, number: int) -> CodeCell | None:
        return next((cell for cell in self.cells if cell.number == number), None)

    def place(self, line: int) -> tuple[CodeCell, int]:
        """The cell that holds a line of the one text, and its number there."""
        index = max(bisect_right(self.starts, line) - 1, 0)
        return self.cells[index], line - self.starts[index] + 1

    def line_in_file(self, cell: CodeCell, line: int) -> int:
        """Jupyter saves each line of a cell on a line of its own. Other programs may put them all on one."""
        start, end = cell.span
        return self._text.count("\n", 0, start) + 1 + min(line, self._text.count("\n", start, end))

    def with_sources(self, sources: Mapping[int, str]) -> bytes:
        """The file with new sources for these cells, laid out as the old ones were."""
        text = self._text
        for cell in reversed([cell for cell in self.cells if cell.number in sources]):
            start, end = cell.span
            old, source = text[start:end], sources[cell.number]
            new = json.dumps(source, ensure_ascii=old.isascii())
            if layout := re.fullmatch(r'\[(\s*)".*"(\s*)\]', old, re.DOTALL):
                lines = (json.dumps(line, ensure_ascii=old.isascii()) for line in re.findall(r".*\n|.+", source))
                new = f"[{layout[1]}{f',{layout[1]}'.join(lines)}{layout[2]}]"
            text = text[:start] + new + text[end:]
        return text.encode(errors="surrogateescape")

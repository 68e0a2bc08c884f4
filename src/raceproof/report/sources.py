"""Reads the user's source text for excerpts, fingerprints and suppression comments.

Clang counts columns in bytes and reports show characters, so positions are converted here.
"""

import contextlib
import os
from collections.abc import Mapping

from raceproof.core.errors import InputError
from raceproof.core.notebook import CodeCell, Notebook, cell_file, is_notebook, split_cell_file
from raceproof.core.source import Location
from raceproof.report.spans import access_span


class Sources:
    def __init__(self, texts: Mapping[str, bytes] | None = None) -> None:
        """`texts` stand in for files that are not on disk."""
        self._texts = dict(texts or {})
        self._lines: dict[str, list[bytes]] = {}
        self._notebooks: dict[str, Notebook] = {}

    def content(self, file: str) -> bytes:
        """Empty for a file that cannot be read: a `#line` directive may name anything."""
        if file not in self._texts:
            self._texts[file] = b""
            if found := self._cell(file):
                self._texts[file] = found[1].source.encode(errors="replace")
            elif os.path.isfile(file) and os.access(file, os.R_OK):
                with open(file, "rb") as stream:
                    self._texts[file] = stream.read()
        return self._texts[file]

    def on_disk(self, file: str, line: int) -> tuple[str, int]:
        """Where a program that knows nothing of a notebook's cells finds a line."""
        found = self._cell(file)
        return (split_cell_file(file)[0], found[0].line_in_file(found[1], line)) if found else (file, line)

    def parts(self, file: str) -> list[str]:
        """The cells of a notebook, or else the file itself."""
        notebook = self._notebook(file) if is_notebook(file) else None
        return [cell_file(file, cell.number) for cell in notebook.cells] if notebook else [file]

    def _cell(self, name: str) -> tuple[Notebook, CodeCell] | None:
        file, number = split_cell_file(name)
        if number and (notebook := self._notebook(file)) and (cell := notebook.cell(number)):
            return notebook, cell
        return None

    def _notebook(self, file: str) -> Notebook | None:
        if file not in self._notebooks:
            with contextlib.suppress(InputError):
                self._notebooks[file] = Notebook(file, self.content(file))
        return self._notebooks.get(file)

    def lines(self, file: str) -> list[str]:
        return [_decode(line) for line in self._raw_lines(file)]

    def line(self, file: str, number: int) -> str:
        return _decode(self._raw_line(file, number))

    def index(self, location: Location) -> int:
        """The position in `line` of a location's column, which counts bytes from 1."""
        return len(_decode(self._raw_line(location.file, location.line)[: max(location.column - 1, 0)]))

    def span(self, location: Location) -> tuple[int, int]:
        """Where in `line` the access at a location starts and ends. The whole line, if it has no column."""
        line = self.line(location.file, location.line)
        return access_span(line, self.index(location) if location.column else len(line))

    def _raw_line(self, file: str, number: int) -> bytes:
        lines = self._raw_lines(file)
        return lines[number - 1] if 1 <= number <= len(lines) else b""

    def _raw_lines(self, file: str) -> list[bytes]:
        # Bytes split at the same line ends as clang's lexer; text would split at form feeds too.
        if file not in self._lines:
            self._lines[file] = self.content(file).splitlines()
        return self._lines[file]


def _decode(line: bytes) -> str:
    return line.decode("utf-8-sig", errors="replace")


def printable(text: str) -> str:
    """Spells out control characters, so that a name or a source line cannot steer a terminal or forge a line."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)

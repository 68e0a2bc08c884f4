"""Carries barriers from the CUDA that was taken out of a Python file or a notebook back into that file.

A string may be spelled otherwise than its value: an f-string doubles its braces, and a string in plain quotes can hold
no line end. So several spellings are tried, and one counts only if the changed file gives exactly the proved CUDA.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import product

from raceproof.core.errors import InputError
from raceproof.core.notebook import Notebook, is_notebook
from raceproof.frontend.cuda.tokens import tokenize
from raceproof.project.notebooks import notebook_sources
from raceproof.project.python_strings import Embedded, embedded_sources
from raceproof.repair.patching import Insertion, edits_for, line_at, patch

_Edit = tuple[int, int, bytes]  # a line from 1, a column from 0, and the text to put there
_Code = tuple[str, ...]


class HostFile:
    """A Python file or a notebook, as the lines that the numbers in its CUDA refer to."""

    def __init__(self, file: str, contents: bytes) -> None:
        self.file, self.contents = file, contents
        self.notebook = Notebook(file, contents) if is_notebook(file) else None
        cells = self.notebook.cells if self.notebook else []
        self.lines = [line.encode(errors="replace") for cell in cells for line in cell.lines] or contents.splitlines()

    def patched(self, insertions: Mapping[bytes, Sequence[Insertion]]) -> bytes | None:
        """Takes the barriers for each CUDA text. None if they cannot be written without changing other CUDA too."""
        wanted = {_code(text): _code(patch({self.file: text}, own)[self.file]) for text, own in insertions.items()}
        edits: list[_Edit] = []
        for text, own in insertions.items():
            spellings = (self._edits(text, own, *way) for way in product((True, False), (False, True)))
            edits += next((each for each in spellings if wanted[_code(text)] in self._cuda(self._with(each))), [])
        result = self._with(dict.fromkeys(edits))
        return result if self._cuda(result) == {wanted.get(code, code) for code in self._cuda(self.contents)} else None

    def _edits(self, text: bytes, insertions: Sequence[Insertion], tidy: bool, doubled: bool) -> list[_Edit]:
        def spelled(code: bytes) -> bytes:
            return code.replace(b"{", b"{{").replace(b"}", b"}}") if doubled else code

        edits = []
        for edit in edits_for(text, insertions, tidy):
            start, number = text.rfind(b"\n", 0, edit.offset) + 1, line_at(text, edit.offset)
            before, line = spelled(text[start : edit.offset]), spelled(text[start:].partition(b"\n")[0])
            written = self.lines[number - 1] if number <= len(self.lines) else b""
            blocks = SequenceMatcher(None, line, written, autojunk=False).get_matching_blocks()
            ends = (to + len(before) - at for at, to, size in blocks if at < len(before) <= at + size)
            edits.append((number, next(ends, len(written)) if before else 0, spelled(edit.text)))
        return edits

    def _with(self, edits: Iterable[_Edit]) -> bytes:
        added: dict[int, list[tuple[int, bytes]]] = defaultdict(list)
        for number, column, text in edits:
            added[number].append((column, text))

        def changed(number: int, line: bytes) -> bytes:
            newline = re.search(rb"\r\n?", line)
            for column, text in sorted(added.get(number, ()), key=lambda each: each[0])[::-1]:
                line = line[:column] + (text.replace(b"\n", newline[0]) if newline else text) + line[column:]
            return line

        if self.notebook is None:
            return b"".join(changed(*each) for each in enumerate(self.contents.splitlines(keepends=True), 1))
        sources = {}
        for cell, start in zip(self.notebook.cells, self.notebook.starts, strict=True):
            if any(start <= number < start + len(cell.lines) for number in added):
                lines = cell.source.encode(errors="surrogatepass").splitlines(keepends=True)
                source = b"".join(changed(*each) for each in enumerate(lines, start))
                sources[cell.number] = source.decode(errors="replace")
        return self.notebook.with_sources(sources)

    def _cuda(self, contents: bytes) -> set[_Code]:
        try:
            found = notebook_sources(self.file, contents) if self.notebook else embedded_sources(self.file, contents)
            return {_code(each.text) for each in found if isinstance(each, Embedded)}
        except InputError:
            return set()


def _code(text: bytes) -> _Code:
    """The tokens and directives, whatever the layout."""
    source = re.sub(r"(?m)^#line \d+\n", "", text.decode("latin-1"))
    return (*re.findall(r"(?m)^[ \t]*(#.*)", source), *(token.text for token in tokenize(source)))

"""Finds the CUDA in a notebook: cells that `%%writefile` saves or `%%cuda` compiles, and strings in its Python.

Nothing is run. A header that another cell writes is put in the place of its `#include`, and a file takes its flags
from the `!nvcc` line that names it.
"""

import ast
import os
import re
import shlex
import warnings
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from raceproof.core.notebook import CodeCell, Notebook, cell_file
from raceproof.project.commands import CommandOrigin, translate
from raceproof.project.flags import Flags
from raceproof.project.python_strings import Embedded, embedded_sources, numbered
from raceproof.project.python_values import Text
from raceproof.results import NotChecked

_MAGIC = re.compile(r"\s*%%(\w+)(.*)")
_CUDA_MAGICS = ("cuda", "cu", "cuda_group_save", "nvcc")
_PYTHON_MAGICS = ("time", "timeit", "capture", "prun", "python", "python3")
_SHELL_LINE = re.compile(r"(\s*)(?:[\w, ]+=\s*)?[!%]|(\s*)[\w.?]*\?\s*$")
_KERNEL = re.compile(r"__global__|triton\.jit|cuda\.jit")
_INCLUDE = re.compile(r'\s*#\s*include\s*["<](.+?)[">]')


class _CellKind(NamedTuple):
    python: list[str] | None  # its lines, if it is Python
    writes: str | None  # as `_WrittenFile.name`
    options: list[str]  # of its magic
    first: int  # the index of the line with its magic


class _WrittenFile(NamedTuple):
    name: str  # empty for a cell that is compiled as it stands
    text: Text


def python_in(notebook: Notebook) -> bytes:
    """Its Python as one script. The lines of other cells are empty, so every line keeps its number."""
    lines = (line for cell in notebook.cells for line in _read_cell(cell).python or [""] * len(cell.lines))
    return "\n".join(lines).encode(errors="replace")


def notebook_sources(file: str, contents: bytes) -> Iterator[Embedded | NotChecked]:
    notebook = Notebook(file, contents)
    written: list[_WrittenFile] = []
    for cell, start in zip(notebook.cells, notebook.starts, strict=True):
        code, name, words, first = _read_cell(cell)
        if code is None and name is not None and not name.endswith((".py", ".hip")):
            text = Text.starting_at(start + first + 1, "\n".join(cell.lines[first + 1 :]))
            earlier = [each for each in written if each.name == name]
            if earlier and {"-a", "--append"} & set(words):
                written.remove(earlier[-1])
                text = Text("\n", (0, 0)).join([earlier[-1].text, text])
            written.append(_WrittenFile(name, text))
        elif code is None and _KERNEL.search(cell.source):
            reason = "it is no valid Python, and no %%writefile or %%cuda cell with CUDA"
            yield NotChecked(cell_file(file, cell.number), "notebook cell", reason)
        if "__kernel" in cell.source:
            yield NotChecked(cell_file(file, cell.number), "OpenCL", "raceproof does not read OpenCL")
    yield from _compiled(written, notebook, os.path.dirname(file))
    yield from embedded_sources(file, python_in(notebook))


def _read_cell(cell: CodeCell) -> _CellKind:
    lines = cell.lines
    first = next((index for index, line in enumerate(lines) if line.strip()), 0)
    magic = _MAGIC.fullmatch(lines[first])
    kind, words = (magic[1], _words(magic[2])) if magic else ("python", [])
    name = _written_name(kind, words)
    is_python = kind in _PYTHON_MAGICS or (name or "").endswith(".py")
    return _CellKind(_as_python(lines) if is_python else None, name, words, first)


def _written_name(magic: str, words: list[str]) -> str | None:
    if magic in ("writefile", "file"):
        return next((os.path.normpath(word) for word in words if not word.startswith("-")), None)
    if magic in _CUDA_MAGICS:
        return next((name for option, name in pairwise(words) if option in ("-n", "--name")), "")
    return None


def _words(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError:
        return line.split()


def _as_python(lines: list[str]) -> list[str] | None:
    """Replaces IPython's own lines, one at a time where the parser stops, so that no line of a string is touched."""
    lines = list(lines)
    while True:
        try:
            with warnings.catch_warnings(action="ignore"):
                ast.parse("\n".join(lines))
            return lines
        except SyntaxError as problem:
            at = min(problem.lineno or 1, len(lines)) - 1
            if not (shell := _SHELL_LINE.match(lines[at])):
                return None
            is_continued, lines[at] = lines[at].endswith("\\"), f"{shell[1] or shell[2] or ''}pass"
            while is_continued and (at := at + 1) < len(lines):
                is_continued, lines[at] = lines[at].endswith("\\"), ""
        except (ValueError, RecursionError, MemoryError):
            return None


def _compiled(written: list[_WrittenFile], notebook: Notebook, folder: str) -> Iterator[Embedded]:
    included: set[_WrittenFile] = set()
    texts = {}
    for each in written:
        seen = {each}
        texts[each] = _with_headers(each, written, seen, each.text.lines[0])
        included |= seen - {each} if each not in included else set()
    for each, text in texts.items():
        if each not in included and "__global__" in text.text:
            yield Embedded(numbered(text, ""), _flags(each, notebook, folder))


def _with_headers(file: _WrittenFile, written: list[_WrittenFile], seen: set[_WrittenFile], now: int) -> Text:
    """Of several versions of a header, takes the last that is written before line `now`, or else the first."""
    parts = []
    for number, line in zip(file.text.lines, file.text.text.split("\n"), strict=True):
        name = found[1] if (found := _INCLUDE.match(line)) else None
        versions = [each for each in written if name and f"/{each.name}".endswith(f"/{os.path.normpath(name)}")]
        if versions:
            header = [versions[0], *(each for each in versions if each.text.lines[0] < now)][-1]
            if header not in seen:
                seen.add(header)
                parts.append(_with_headers(header, written, seen, now))
        else:
            parts.append(Text(line, (number,)))
    return Text("\n", (0, 0)).join(parts)


def _flags(file: _WrittenFile, notebook: Notebook, folder: str) -> Flags:
    later = (cell for cell, start in zip(notebook.cells, notebook.starts, strict=True) if start > file.text.lines[0])
    for cell in later:
        for command in re.findall(r"\bnvcc\s([^\n;&|]*)", cell.source.replace("\\\n", " ")):
            words = _words(command)
            if file.name in map(os.path.normpath, words):
                return translate(
                    [word for word in words if not re.search(r"[${]", word)], CommandOrigin(folder), "nvcc"
                )
    return Flags()

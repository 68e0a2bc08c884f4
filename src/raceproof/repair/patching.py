"""Writes barriers into source text, indented like their neighbours, and with braces where a bare body needs them.

It works on bytes, so encodings and line ends stay as they are.
"""

import difflib
import io
import os
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from raceproof.repair.boundaries import Boundary

_LINE_END = re.compile(rb"\r\n|\r|\n")
_NUMBERING = re.compile(rb"^#line (\d+)\n", re.MULTILINE)
_REST_OF_LINE = re.compile(rb"[ \t]*(?:/\*[^\r\n]*?\*/[ \t]*)?(?://[^\r\n]*)?(?<!\\)(?=[\r\n])")


class Insertion(NamedTuple):
    place: Boundary
    call: str  # "__syncthreads" or "__syncwarp"

    @property
    def statement(self) -> bytes:
        return f"{self.call}();".encode()


class _Edit(NamedTuple):
    offset: int
    rank: tuple[int, int]  # among those at one offset: inner blocks close before outer ones go on
    text: bytes
    insertion: Insertion | None = None


def edits_for(text: bytes, insertions: Iterable[Insertion], tidy: bool) -> list[_Edit]:
    ending = _LINE_END.search(text)
    newline = ending[0] if ending else b"\n"

    def indentation(offset: int) -> bytes:
        line = text[max(text.rfind(b"\n", 0, offset), text.rfind(b"\r", 0, offset)) + 1 : offset]
        return line[: len(line) - len(line.lstrip(b" \t"))]

    def after(offset: int, rank: tuple[int, int], code: bytes, beside: int, insertion: Insertion | None) -> _Edit:
        """On a line of its own if nothing but a comment follows `offset`."""
        if tidy and text[offset - 1] in b"\r\n":
            return _Edit(offset, rank, indentation(beside) + code + newline, insertion)
        if tidy and (rest := _REST_OF_LINE.match(text, offset)):
            return _Edit(rest.end(), rank, newline + indentation(beside) + code, insertion)
        return _Edit(offset, rank, b" " + code, insertion)

    edits = set()
    for insertion in insertions:
        place = insertion.place
        header, opening, closing = place.braces or (-1, 0, 0)
        if place.braces:
            edits.add(_Edit(opening, (-len(text), 0), b" {"))
            edits.add(after(closing, (-header, 1), b"}", header, None))
        edits.add(after(place.offset, (-header, 0), insertion.statement, place.beside, insertion))
    return sorted(edits, key=lambda edit: edit[:3])


def patch(texts: Mapping[str, bytes], insertions: Iterable[Insertion]) -> dict[str, bytes]:
    """The new contents of the files that change."""
    return _apply(texts, list(insertions), tidy=True)[0]


def mark(
    texts: Mapping[str, bytes], insertions: Iterable[Insertion]
) -> tuple[dict[str, bytes], dict[tuple[str, int, int], Insertion]]:
    """Like `patch`, but every line keeps its number. Also gives the file, line and column of each barrier."""
    return _apply(texts, list(insertions), tidy=False)


def _apply(
    texts: Mapping[str, bytes], insertions: list[Insertion], tidy: bool
) -> tuple[dict[str, bytes], dict[tuple[str, int, int], Insertion]]:
    patched, positions = {}, {}
    for file in dict.fromkeys(each.place.file for each in insertions):
        text, result, done = texts[file], bytearray(), 0
        for edit in edits_for(text, (each for each in insertions if each.place.file == file), tidy):
            result += text[done : edit.offset]
            done = edit.offset
            if edit.insertion:
                lines = _LINE_END.split(bytes(result))
                positions[file, line_at(bytes(result), len(result)), len(lines[-1]) + 2] = edit.insertion
            result += edit.text
        patched[file] = bytes(result + text[done:])
    return patched, positions


def line_of(text: bytes, place: Boundary) -> int:
    return line_at(text, place.offset - 1)


def line_at(text: bytes, offset: int) -> int:
    """As the compiler counts, which `#line` changes."""
    numberings = [(0, 1), *((found.end(), int(found[1])) for found in _NUMBERING.finditer(text, 0, offset))]
    start, number = numberings[-1]
    return number + len(_LINE_END.findall(text, start, offset))


def unified_diff(file: str, before: bytes, after: bytes) -> bytes:
    """`patch -p0` applies it."""
    name = os.fsencode(file) + b"\t" * (" " in file)
    lines = difflib.diff_bytes(
        difflib.unified_diff, io.BytesIO(before).readlines(), io.BytesIO(after).readlines(), name, name
    )
    return b"".join(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines)

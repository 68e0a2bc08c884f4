"""Shows the source lines of one finding, with a caret and a label under each access, as a compiler would."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from raceproof.core.source import Location
from raceproof.report import phrases
from raceproof.report.layout import TAB, Style, columns
from raceproof.report.sources import Sources, printable
from raceproof.results import Access, Finding

MAX_VARIABLES = 4
MAX_CALLS = 3
MAX_INDENT = 8
_LOOP_COUNTER = re.compile(r"\bfor\b\s*\(?[^;=()]*?(\w+)\s*(?:=|\bin\b)")
_LOOP_REACH = 200  # lines above an access in which the headers of its loops are sought


class _Mark(NamedTuple):
    where: Location
    label: str
    calls: tuple[str, ...] = ()
    is_access: bool = True


def excerpt_lines(finding: Finding, role: str, sources: Sources, style: Style) -> tuple[list[str], int]:
    """Also gives the width of the margin with the line numbers."""
    accesses = sorted(finding.accesses, key=lambda access: (access.mode == "read", access.location[:2]))
    marks = [_mark(access, finding, sources, style) for access in accesses]
    top = min(access.location[:2] for access in accesses)
    for where, text in finding.labels:
        is_above = where.file == marks[0].where.file and where[:2] < top
        marks.insert(0 if is_above else len(marks), _Mark(where, text, is_access=False))
    width = max(2, *(len(str(mark.where.line)) for mark in marks))

    def margin(number: int | str = "") -> str:
        return style.paint(f"{number:>{width}} |", "margin")

    lines = []
    for file, group in groupby(dict.fromkeys(marks), key=lambda mark: mark.where.file):
        in_file, previous = list(group), None
        first = next((mark for mark in in_file if mark.is_access), in_file[0]).where
        column = f":{sources.span(first)[0] + 1}" if first.column else ""
        lines += [f"{' ' * width}{style.paint('-->', 'margin')} {printable(file)}:{first.line}{column}", margin()]
        indents = (len(text) - len(text.lstrip(" ")) for text in (_text(mark, sources) for mark in in_file))
        surplus = max(min(indents) - MAX_INDENT, 0)
        for _, same in groupby(in_file, key=lambda mark: (mark.where[:3], mark.is_access)):
            own = list(same)
            text, start, length = _cut(own[0], sources, surplus, style.width - width - 3)
            if (own[0].where.line, text) != previous:
                lines.append(f"{margin(own[0].where.line)} {text}".rstrip())
            previous = (own[0].where.line, text)
            pointers = _pointers(own, start, length, role if own[0].is_access else "margin", style, width + 3)
            lines += [f"{margin()} {line}" for line in pointers]
        lines.append(margin())
    return lines, width


def _pointers(marks: list[_Mark], start: int, length: int, role: str, style: Style, margin: int) -> list[str]:
    """For the marks at one place. Their labels follow the carets if all fit there, and else stand below them."""
    carets, room = ("^" if marks[0].is_access else "-") * length, style.width - margin
    is_beside = all(start + length + 1 + len(printable(mark.label)) <= room for mark in marks)
    longest = max(len(text) for mark in marks for text in (*mark.calls, "" if is_beside else mark.label))
    indent = max(min(start, room - longest), min(start, len(TAB)))
    lines = [] if is_beside else [" " * start + style.paint(carets, role)]
    for mark, following in zip(marks, [*marks[1:], None], strict=True):
        if is_beside:
            lines.append(" " * start + style.paint(f"{carets} {printable(mark.label)}", role))
        else:
            lines += [" " * indent + style.paint(line, role) for line in style.wrapped(mark.label, margin + indent)]
        if following is None or following.calls != mark.calls:
            lines += [" " * indent + line for call in mark.calls for line in style.wrapped(call, margin + indent)]
    return lines


def _mark(access: Access, finding: Finding, sources: Sources, style: Style) -> _Mark:
    calls = phrases.call_lines(access)
    if not style.verbose:
        access = with_telling_values(access, finding, sources)
        if len(calls) > MAX_CALLS:
            calls[1:-1] = [f"through {len(calls) - 2} more calls"]
    return _Mark(access.location, phrases.access_label(access, finding), tuple(calls))


def with_telling_values(access: Access, finding: Finding, sources: Sources) -> Access:
    """Keeps the variables that the reader sees on the line of the access, and the counters of the loops around it."""
    where = access.location
    line = sources.line(where.file, where.line)
    start, end = sources.span(where)
    counters = [name for text in _headers_around(where, sources) for name in _LOOP_COUNTER.findall(text)]
    calls = " ".join(sources.line(call.file, call.line) for call in where.stack)
    seen = [*re.findall(r"\w+", line[start:end]), *counters, *re.findall(r"\w+", f"{line} {calls}")]
    chosen = [name for name in dict.fromkeys(seen) if name in access.values][:MAX_VARIABLES]
    values = {name: value for name, value in access.values.items() if name in chosen}
    # The values of a run are those that the thread had.
    return replace(access, values=values, approximated=frozenset() if finding.replayed else access.approximated)


def _headers_around(where: Location, sources: Sources) -> Iterator[str]:
    """The line itself, and each line above that it is indented under."""
    depth = math.inf
    for number in range(where.line, max(where.line - _LOOP_REACH, 0), -1):
        text = sources.line(where.file, number).expandtabs(len(TAB))
        code = text.lstrip()
        if code and not code.startswith(("#", "/", "{")) and len(text) - len(code) < depth:
            depth = len(text) - len(code)
            yield text


def _text(mark: _Mark, sources: Sources) -> str:
    return sources.line(mark.where.file, mark.where.line).replace("\t", TAB)


def _cut(mark: _Mark, sources: Sources, surplus: int, room: int) -> tuple[str, int, int]:
    """The line as it is shown, and the first column and the width of the marked part in it."""
    line = sources.line(mark.where.file, mark.where.line).rstrip()
    start, end = sources.span(mark.where)
    # A declaration has no column, and its label starts with the name.
    if not mark.where.column and (name := re.search(rf"\b{re.escape(mark.label.split()[0])}\b", line)):
        start, end = (start, end) if mark.is_access else name.span()
    before, inside, after = (printable(part.replace("\t", TAB)) for part in (line[:start], line[start:end], line[end:]))
    before = before[surplus:]
    if len(before) + len(inside) + len(after) > room:
        kept = max(room // 3, room - len(inside) - min(len(after), 20))
        before = before if len(before) <= kept else "..." + before[3 - kept :]
        if len(before) + len(inside) + len(after) > room:
            rest = (inside + after)[: room - len(before) - 3] + "..."
            inside, after = rest[: len(inside)], rest[len(inside) :]
    return before + inside + after, columns(before), max(columns(inside), 1)

"""Parses clang's messages into errors, each with its place and the way that led there.

They drive both repairs of a failed compilation: `dialect` rewrites what only nvcc accepts, and `project.recovery`
leaves out what nobody could compile.
"""

import re
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

MAX_SHOWN_LINES = 60
MAX_SHOWN_COLUMNS = 1000
MAX_SHOWN_INCLUDERS = 8

_MESSAGE = re.compile(r"(.+?):(\d+):(\d+): (fatal error|error|note): (.*)")
_INCLUDED = re.compile(r"In file included from (.+):(\d+):")
_ON_THE_WAY = re.compile(r"requested here|required here|called by|first required|while substituting")
_NAME_IS_MISSING = re.compile(
    r"(?:undeclared identifier|unknown type name|no (?:template|member|type|namespace) named|unknown template name"
    r"|undefined template|incomplete type|undeclared template|variable template specialization of) '([^']+)'"
)
_MAY_FOLLOW_FROM_MISSING = re.compile(
    r"no matching|no viable|invalid operands|expected (namespace|class) name|not a class, namespace"
    r"|type specifier is required|function-like macro|incomplete|__raceproof_any"
)


class TextPosition(NamedTuple):
    file: str
    line: int
    column: int = 1

    def offset_in(self, text: bytes) -> int:
        return sum(map(len, text.splitlines(keepends=True)[: self.line - 1])) + self.column - 1


class Replacement(NamedTuple):
    """New text for some bytes of a file, that answers an error."""

    file: str
    start: int
    end: int
    text: bytes


@dataclass
class Diagnostic:
    place: TextPosition
    message: str
    includers: tuple[TextPosition, ...]  # innermost first
    callers: list[TextPosition] = field(default_factory=list)  # instantiations and calls, innermost first
    macros: list[TextPosition] = field(default_factory=list)  # where the macros at `place` spell it, outermost first
    notes: list[tuple[TextPosition, str]] = field(default_factory=list)  # all of them
    lines: list[str] = field(default_factory=list)  # as clang wrote it

    def add_note(self, place: TextPosition, message: str) -> None:
        if _ON_THE_WAY.search(message):
            self.callers.append(place)
        elif message.startswith("expanded from") and len(self.macros) == len(self.notes):
            self.macros.append(place)
        self.notes.append((place, message))

    @property
    def missing_name(self) -> str | None:
        found = _NAME_IS_MISSING.search(self.message)
        return found[1] if found else None

    @property
    def qualified_missing_name(self) -> str:
        scope = re.search(r" in (?:namespace )?'([^']+)'", self.message)
        return (f"{scope[1]}::" if scope else "") + (self.missing_name or "")

    @property
    def missing_header(self) -> str | None:
        found = re.fullmatch(r"'(.+?)' file not found.*", self.message)
        return found[1] if found else None

    @property
    def may_lack_a_declaration(self) -> bool:
        return bool(self.missing_name or _MAY_FOLLOW_FROM_MISSING.search(self.message))

    @property
    def text(self) -> str:
        return "\n".join(self.lines)


def read_diagnostics(output: str) -> list[Diagnostic]:
    errors: list[Diagnostic] = []
    includers: dict[str, tuple[TextPosition, ...]] = {}  # clang says how a file was included only when that changes
    chain: list[TextPosition] = []
    for line in output.split("\n"):
        if included := _INCLUDED.fullmatch(line):
            chain.insert(0, TextPosition(included[1], int(included[2])))
            continue
        if not line.startswith(" ") and (found := _MESSAGE.fullmatch(line)):
            place = TextPosition(found[1], int(found[2]), int(found[3]))
            if chain:
                includers[place.file], chain = tuple(chain), []
            if found[4] != "note":
                errors.append(Diagnostic(place, found[5], includers.get(place.file, ())))
            elif errors:
                errors[-1].add_note(place, found[5])
        if errors:
            errors[-1].lines.append(line)
    return errors


def abridged(output: str) -> str:
    """Clang can say megabytes about one mistake, and lists 200 includers before it says that there is a cycle."""
    lines: list[str] = []
    for is_chain, run in groupby(output.split("\n"), lambda line: bool(_INCLUDED.fullmatch(line))):
        own = list(run)
        lines += list(dict.fromkeys(own))[-MAX_SHOWN_INCLUDERS:] if is_chain else own
    lines = [line[:MAX_SHOWN_COLUMNS] + "..." * (len(line) > MAX_SHOWN_COLUMNS) for line in lines]
    if len(lines) > MAX_SHOWN_LINES:
        lines[MAX_SHOWN_LINES:] = [f"... and {len(lines) - MAX_SHOWN_LINES} more lines"]
    return "\n".join(lines)

"""Settings in comments above a kernel, spelled as the options are:

// raceproof: --assume 'pitch >= width'
// raceproof: launch --block 32,8
"""

import re
import shlex
from itertools import takewhile
from typing import Any

from raceproof.core.errors import InputError
from raceproof.core.source import Location
from raceproof.frontend.cuda.tokens import comments
from raceproof.project.definitions import KernelDefinition
from raceproof.project.request import KernelSettings
from raceproof.project.text.outline import Outline

_STATEMENT = re.compile(r"^[ \t/*!]*raceproof:[ \t]*((?:launch\b|--).*?)[ \t]*(?:\*/)?\r?$", re.MULTILINE)
_LAUNCH_OPTIONS = ("--block", "--grid", "--shared", "--arg", "--assume")
_KERNEL_OPTIONS = ("--kernel", "--scope", "--engine", "--timeout", "--warp-sync")


def comment_settings(definition: KernelDefinition) -> KernelSettings | None:
    """Raises InputError, with the line, for a comment that cannot be understood."""
    outline, first = definition.outline, definition.declaration.span.start
    if "raceproof:" not in outline.text:
        return None
    start = outline.tokens[first - 1].end if first else 0
    above = outline.text[start : outline.tokens[definition.declaration.head].start]
    statements = [
        (outline.line(start + comment.start + found.start()), found[1])
        for comment in comments(above)
        if not _speaks_of_other_code(outline, start + comment.start, first)
        for found in _STATEMENT.finditer(comment.text)
    ]
    return _settings(definition.name, definition.file, statements)


def _speaks_of_other_code(outline: Outline, comment: int, first: int) -> bool:
    """Whether it ends the line of the declaration before, or is in a branch of an `#if` that the kernel is not in."""
    kernel = outline.tokens[first].start
    branches = (span for each in outline.directives.around(comment) for span in each.spans())
    trails = first > 0 and outline.line_of(first - 1) == outline.line(comment) != outline.line(kernel)
    return trails or any(start < comment < end <= kernel for start, end in branches)


def python_comment_settings(name: str, location: Location, text: str) -> KernelSettings | None:
    """From the comments above a Python kernel's `def`, as far up as a blank line."""
    above = takewhile(lambda each: each[1].strip(), reversed(list(enumerate(text.split("\n")[: location.line - 1], 1))))
    statements = [(number, found[1]) for number, line in above if (found := _STATEMENT.match(line.lstrip(" #")))]
    return _settings(name, location.file, statements[::-1])


def _settings(name: str, file: str, statements: list[tuple[int, str]]) -> KernelSettings | None:
    from raceproof.project.settings import read_kernel_settings

    table: dict[str, Any] = {}
    for line, statement in statements:
        origin = f"{file}:{line}"
        try:
            words = shlex.split(statement)
            if words[0] == "launch":
                table.setdefault("launches", []).append(_add_options({"name": origin}, words[1:], _LAUNCH_OPTIONS))
            else:
                _add_options(table, words, _LAUNCH_OPTIONS + _KERNEL_OPTIONS)
        except ValueError as problem:
            raise InputError(f"{origin}: cannot read the raceproof comment: {problem}") from problem
    return read_kernel_settings(name, table, f"{file}:{statements[0][0]}", file) if statements else None


def _add_options(table: dict[str, Any], words: list[str], known: tuple[str, ...]) -> dict[str, Any]:
    """To a table like that of the settings file."""
    remaining = iter(words)
    for word in remaining:
        option, has_value, value = word.partition("=")
        if option not in known:
            raise ValueError(f"{option} is not one of {', '.join(known)}")
        if option == "--warp-sync":
            if has_value:
                raise ValueError("--warp-sync takes no value")
            table["warp-sync"] = True
            continue
        value = value if has_value else next(remaining, "")
        if not value:
            raise ValueError(f"{option} needs a value")
        if option in ("--assume", "--kernel"):
            table.setdefault("assume" if option == "--assume" else "instances", []).append(value)
        elif option == "--arg":
            name, _, given = value.partition("=")
            table.setdefault("args", {})[name] = _scalar(given)
        elif option in ("--block", "--grid"):
            table[option[2:]] = [_scalar(size) for size in value.split(",")]
        else:
            table[option[2:]] = _scalar(value)
    return table


def _scalar(text: str) -> int | float | str:
    text = {"true": "1", "false": "0"}.get(text, text)
    for convert in (lambda word: int(word, 0), float):
        try:
            return convert(text)
        except ValueError:
            continue
    return text

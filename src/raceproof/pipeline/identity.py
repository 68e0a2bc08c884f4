"""Tells when two checks ask the same question, and moves the answer of one to the other's place in the source.

    template <int N, bool Tanh> __global__ void k(float *a) { a[threadIdx.x * N] = 0; }

`k<4, true>` and `k<4, false>` have the same IR, and so has `k` after a line is added above it. The engines see only
the IR, the launch and the rules, so the digest covers all of these, field by field. It leaves out what results merely
quote: the numbers of lines, the names of instances, and where the launch stands. Which places share a line is kept.
"""

import dataclasses
import hashlib
import os
import re
from collections.abc import Callable, Mapping
from enum import Enum
from pathlib import PurePath
from typing import Any, NamedTuple, TypeVar

from raceproof.core.source import Frame, Location
from raceproof.ir.instructions import Block
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Launch, Rules
from raceproof.ir.values import Allocation, Register
from raceproof.results import KernelResult

T = TypeVar("T")

_PLAIN = (str, int, bool, float, bytes, type(None))
_LINES_IN_WORDS = re.compile(r"\blines? \d+(?:(?:,| and| to) \d+)*")


class Quotations(NamedTuple):
    """What the digest leaves out, in the order in which it was met."""

    lines: tuple[tuple[str, int], ...]
    names: tuple[str, ...]


class Identity(NamedTuple):
    digest: str
    quotations: Quotations


def identity_of(kernel: Kernel, launch: Launch, rules: Rules) -> Identity:
    writer = _Writer()
    # Host code's premises are only listed, and that is done for each result anew.
    question = dataclasses.replace(launch, origin=None, premises=())
    described = writer.describe((dataclasses.replace(kernel, name=kernel.name.partition("<")[0]), question, rules))
    code = [writer.describe(block.instructions) for block in kernel.blocks]
    quoted = [writer.name(name) for name in (kernel.name, launch.origin) if name]
    digest = hashlib.sha256(ascii((described, code, quoted)).encode()).hexdigest()
    return Identity(digest, Quotations(tuple(writer.lines), tuple(writer.names)))


class _Writer:
    """Turns values into nested lists whose `repr` is complete. What has an identity is numbered as it is met."""

    def __init__(self) -> None:
        self.lines: dict[tuple[str, int], int] = {}
        self.names: dict[str, int] = {}
        self._numbers: dict[object, int] = {}

    def name(self, name: str) -> int:
        return self.names.setdefault(name, len(self.names))

    def _function(self, name: str) -> tuple[str, int]:
        """Only template arguments may differ. A plain name such as `read` also stands in results as a word."""
        return name.partition("<")[0], self.name(name)

    def _place(self, place: Location | Frame) -> tuple[int, int]:
        return self.lines.setdefault((place.file, place.line), len(self.lines)), place.column

    def describe(self, value: Any) -> object:
        kind = type(value)
        if kind in _PLAIN:
            return value
        if kind is Location:
            return self._place(value), [(self._function(frame.function), self._place(frame)) for frame in value.stack]
        if kind in (Register, Block, Allocation):
            is_new = value not in self._numbers
            number = self._numbers.setdefault(value, len(self._numbers))
            if not is_new or kind is Block:
                return kind.__name__, number
            if kind is Register:
                return kind.__name__, number, value.type
        if isinstance(value, tuple | list):
            return [kind.__name__, *map(self.describe, value)]
        if dataclasses.is_dataclass(value):
            return [kind.__name__, *(self.describe(getattr(value, name)) for name in value.__dataclass_fields__)]
        if isinstance(value, Mapping):
            return self.describe(list(value.items()))
        if isinstance(value, set | frozenset):
            return sorted(map(repr, map(self.describe, value)))
        if hasattr(value, "tobytes"):
            return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        # What cannot be spelled out must never pass for something else.
        return repr(value) if isinstance(value, Enum | PurePath | range) else os.urandom(16)


def moved(result: KernelResult, old: Quotations, new: Quotations) -> KernelResult | None:
    """None if the result speaks of a line whose new number is not certain."""
    if old == new:
        return result
    try:
        return _Mover(old, new).move(result)
    except KeyError:
        return None


class _Mover:
    def __init__(self, old: Quotations, new: Quotations) -> None:
        self._lines = dict(zip(old.lines, new.lines, strict=True))
        self._names = dict(zip(old.names, new.names, strict=True))
        self._texts = {f"{was[0]}:{was[1]}": f"{now[0]}:{now[1]}" for was, now in self._lines.items()}
        self._texts |= self._names
        options = [re.escape(name) for name in sorted(self._names, key=len, reverse=True)]
        options += [rf"{re.escape(file)}:\d+" for file in dict.fromkeys(file for file, _ in old.lines)]
        self._quoted = re.compile(rf"(?<!\w)(?:{'|'.join(options)})(?!\w)")

    def move(self, value: T) -> T:
        return _rebuilt(value, self._leaf)  # type: ignore[no-any-return]

    def _leaf(self, value: Any) -> Any:
        if isinstance(value, Location):
            return Location(*self._lines[value.file, value.line], value.column, self.move(value.stack))
        if isinstance(value, Frame):
            return Frame(self._names[value.function], *self._lines[value.file, value.line], value.column)
        text = self._quoted.sub(lambda found: self._texts[found[0]], value)
        return _LINES_IN_WORDS.sub(lambda found: re.sub(r"\d+", self._line_number, found[0]), text)

    def _line_number(self, found: re.Match[str]) -> str:
        numbers = {now[1] for was, now in self._lines.items() if was[1] == int(found[0])}
        if len(numbers) != 1:
            raise KeyError(found[0])
        return str(numbers.pop())


def _rebuilt(value: Any, leaf: Callable[[Any], Any]) -> Any:
    if isinstance(value, Location | Frame | str):
        return leaf(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return type(value)(**{name: _rebuilt(getattr(value, name), leaf) for name in value.__dataclass_fields__})
    if isinstance(value, tuple | list | frozenset):
        parts = [_rebuilt(each, leaf) for each in value]
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    if isinstance(value, Mapping):
        return {leaf(key) if isinstance(key, str) else key: _rebuilt(each, leaf) for key, each in value.items()}
    return value

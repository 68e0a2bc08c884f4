"""Reads and replaces the values that an instruction uses.

Both go by the annotations of the instruction's fields, so a new instruction or field needs no entry here. A field is
passed over only if its type cannot hold a value; any other is searched, through lists, tuples and frozen sets.
"""

import dataclasses
from collections.abc import Callable, Mapping
from functools import cache
from types import NoneType
from typing import Any, Literal, get_args, get_origin

from raceproof.ir.values import Register, Value

_VALUE_TYPES = frozenset(get_args(Value))
_CONTAINERS = (list, tuple, frozenset)


def _is_plain(annotation: Any) -> bool:
    if get_origin(annotation) is Literal or annotation in (str, int, bool, NoneType):
        return True
    return bool(get_args(annotation)) and all(map(_is_plain, get_args(annotation)))


@cache
def _operand_fields(kind: Any) -> tuple[str, ...]:
    """Cached, since the passes visit each instruction many times."""
    fields = (field for field in dataclasses.fields(kind) if field.name not in ("location", "result"))
    return tuple(field.name for field in fields if not _is_plain(field.type))


def operands_of(instruction: Any) -> list[Value]:
    """In the order of the fields."""
    found: list[Value] = []
    for name in _operand_fields(instruction.__class__):
        held = getattr(instruction, name)
        if type(held) in _VALUE_TYPES:
            found.append(held)
        elif isinstance(held, _CONTAINERS):
            _collect(held, found)
    return found


def _collect(container: Any, found: list[Value]) -> None:
    for held in container:
        if type(held) in _VALUE_TYPES:
            found.append(held)
        elif isinstance(held, _CONTAINERS):
            _collect(held, found)


def substitute(instruction: Any, replacements: Mapping[Register, Value]) -> None:
    """Edits the instruction in place. A replacement that is itself replaced is followed to the end."""
    for name in _operand_fields(instruction.__class__):
        held = getattr(instruction, name)
        if held in replacements if type(held) is Register else isinstance(held, _CONTAINERS):
            setattr(instruction, name, _replaced(held, replacements))


def _replaced(held: Any, replacements: Mapping[Register, Value]) -> Any:
    while type(held) is Register and held in replacements:
        held = replacements[held]
    if type(held) in _VALUE_TYPES or not isinstance(held, _CONTAINERS):
        return held
    rebuild: Callable[..., Any] = getattr(held, "_make", type(held))
    return rebuild([_replaced(each, replacements) for each in held])

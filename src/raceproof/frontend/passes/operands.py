"""Fast access to the operands of any instruction, since the passes visit each many times."""

import dataclasses
from functools import cache
from typing import Any

from raceproof.ir import instructions as ins
from raceproof.ir.values import Register, Value


@cache
def _single_fields(kind: Any) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind) if field.type in (Value, Value | None))


_WITH_ARGUMENTS = frozenset((ins.Compute, ins.Arbitrary, ins.WarpOperation))


def operands(instruction: Any) -> list[Value]:
    kind: Any = type(instruction)
    found = [value for name in _single_fields(kind) if (value := getattr(instruction, name)) is not None]
    if kind is ins.Offset:
        found += [index for index, _ in instruction.indices]
    elif kind is ins.Phi:
        found += [value for _, value in instruction.incoming]
    elif kind in _WITH_ARGUMENTS:
        found += instruction.arguments
    return found


def substitute(instruction: Any, replacements: dict[Register, Value]) -> None:
    def replaced(value: Value) -> Value:
        while type(value) is Register and value in replacements:
            value = replacements[value]
        return value

    kind: Any = type(instruction)
    for name in _single_fields(kind):
        value = getattr(instruction, name)
        if type(value) is Register and value in replacements:
            setattr(instruction, name, replaced(value))
    if kind is ins.Offset:
        instruction.indices = [(replaced(index), scale) for index, scale in instruction.indices]
    elif kind is ins.Phi:
        instruction.incoming = [(block, replaced(value)) for block, value in instruction.incoming]
    elif kind in _WITH_ARGUMENTS:
        instruction.arguments = [replaced(value) for value in instruction.arguments]

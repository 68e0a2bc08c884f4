"""Adds the reads that `printf` makes of strings, since those can race or leave their array.

    printf("%.8s", name);     // becomes: for (i = 0; i < 8 && name[i]; i++) {}  and then the print

Whole literals are left alone, because they end in a zero and no thread can write them. If the format is not a literal
and a pointer to writable memory is passed, nothing says what is read, and the call becomes `Unmodelled`.
"""

import re
from collections.abc import Iterator

from raceproof.ir import instructions as ins
from raceproof.ir.builder import Builder
from raceproof.ir.passes.address_spaces import origins
from raceproof.ir.rewriting import rename_predecessor
from raceproof.ir.values import I8, I32, POINTER, Address, Constant, Register, Value

_CONVERSION = re.compile(rb"%[-+ #0]*(\*|\d*)(?:\.(\*|\d*))?[hlLjzt]*(.)", re.DOTALL)

_String = tuple[Value, Value | None]  # its start, and the precision that limits how much is read


class _UnknownFormatError(Exception):
    """Which arguments are strings cannot be told. The message says why."""


def read_printed_strings(builder: Builder, blocks: list[ins.Block]) -> bool:
    """Returns whether the kernel prints."""
    printing = [block for block in blocks if any(type(each) is ins.Print for each in block.instructions)]
    for block in printing:
        builder.block, instructions, block.instructions = block, block.instructions, []
        stored: dict[Address, Value] = {}
        for each in instructions:
            if type(each) is ins.Store and type(each.address) is Address:
                stored[each.address] = each.value
            elif type(each) is ins.Print:
                _read_strings(builder, each, stored)
            builder.block.instructions.append(each)
        for successor in builder.block.successors:
            rename_predecessor(successor, block, builder.block)
    return bool(printing)


def _read_strings(builder: Builder, call: ins.Print, stored: dict[Address, Value]) -> None:
    builder.location = call.location
    buffer = call.arguments.allocation if type(call.arguments) is Address else None
    places = sorted((place for place in stored if place.allocation is buffer), key=lambda place: place.offset)
    try:
        for start, precision in _strings(builder, call.format, [stored[place] for place in places]):
            if not _is_literal(builder, start, set()):
                _read_to_the_end(builder, start, precision)
    except _UnknownFormatError as problem:
        builder.effect(ins.Unmodelled, str(problem))


def _strings(builder: Builder, format: Value, arguments: list[Value]) -> Iterator[_String]:
    yield format, None
    if type(format) is not Address or not format.allocation.immutable or not format.allocation.initial:
        if any(each.type == POINTER and _may_change(builder, each) for each in arguments):
            raise _UnknownFormatError("printf with a pointer and a format that is not a literal is not modelled")
        return
    remaining = iter(arguments)
    text = format.allocation.initial[format.offset :].partition(b"\0")[0]
    for conversion in _CONVERSION.finditer(text):
        width, digits, letter = conversion.groups()
        if width == b"*":
            next(remaining, None)
        precision: Value | None = None
        if digits is not None:
            precision = next(remaining, None) if digits == b"*" else Constant(I32, int(digits[:9] or 0))
        argument = None if letter == b"%" else next(remaining, None)
        if letter == b"s":
            if argument is None or argument.type != POINTER:
                raise _UnknownFormatError("printf with a %s that has no pointer for its argument is not modelled")
            yield argument, precision


def _is_literal(builder: Builder, pointer: Value, seen: set[Value]) -> bool:
    """Or null, or a choice among such."""
    if type(pointer) is Address:
        text = pointer.allocation.initial if pointer.allocation.immutable else None
        return pointer.offset >= 0 and b"\0" in (text or b"")[pointer.offset :]
    if pointer in seen:
        return True
    seen.add(pointer)
    match builder.definition(pointer):
        case ins.Select(_, if_true, if_false):
            return all(_is_literal(builder, each, seen) for each in (if_true, if_false))
        case ins.Phi(incoming):
            return all(_is_literal(builder, each, seen) for _, each in incoming)
    return type(pointer) is Constant


def _may_change(builder: Builder, pointer: Value) -> bool:
    return any(
        origin.allocation.space in ("global", "shared") and not origin.allocation.immutable
        if type(origin) is Address
        else type(origin) is not Constant
        for origin in origins(builder, pointer)
    )


def _read_to_the_end(builder: Builder, start: Value, precision: Value | None) -> None:
    before, header, after = builder.block, ins.Block(""), ins.Block("")

    def go_on_if(condition: Value) -> None:
        onward = ins.Block("")
        builder.effect(ins.Branch, condition, onward, after)
        builder.block = onward

    builder.effect(ins.Jump, header)
    position = Register("", I32)
    counter = ins.Phi([(before, Constant(I32, 0))], location=builder.location, result=position)
    header.instructions.append(counter)
    builder.block = header
    go_on_if(builder.compare("ne", start, 0))  # printf writes "(null)"
    if precision is not None:
        go_on_if(builder.compare("ult", position, builder.resize(precision, I32)))  # a negative one is no limit
    go_on_if(builder.truth(builder.value(I8, ins.Load, builder.index(start, position, 1))))
    counter.incoming.append((builder.block, builder.binary("add", position, 1)))
    builder.effect(ins.Jump, header)
    builder.block = after

"""Words a memory fault in elements and source names, for both engines.

    thread 256 writes buf[256]; buf has 256 floats

The array's declaration, or the host's allocation of it, becomes a second label.
"""

import re
from collections.abc import Iterator
from math import prod
from typing import Literal, NamedTuple, assert_never

from raceproof.core.source import Location
from raceproof.ir.launch import Launch, spelled
from raceproof.ir.lengths import element_bytes, is_dynamic_shared
from raceproof.ir.naming import element_name
from raceproof.ir.values import Allocation
from raceproof.results import Access, Finding, Label

_VERBS = {"read": "reads", "write": "writes", "atomic": "updates"}
_COUNTABLE = ("float", "double", "int", "char", "short", "long", "bool", "pointer", "struct", "byte")


class FaultyAccess(NamedTuple):
    """For `uninitialised` it is the read, or with no allocation a shuffle from the lane `offset`.

    For the other kinds, no allocation means that `offset` is an address which leads to none.
    """

    kind: Literal["out-of-bounds", "misaligned", "uninitialised"]
    access: Access
    allocation: Allocation | None
    offset: int  # in bytes from the array's pointer
    size: int = 1
    length: int | None = None  # bytes from the pointer to the allocation's end; None: as declared, or unknown
    before: int = 0  # bytes of the allocation that precede the pointer
    alignment: int = 1  # what the instruction needs
    use: Label | None = None  # where an uninitialised value goes, such as "is stored in global memory"


def worded(fault: FaultyAccess, launch: Launch) -> Finding:
    """The finding, unconfirmed and without a witness."""
    allocation = fault.allocation
    element = element_name(allocation, _first_bad_byte(fault)) if allocation else None
    return Finding(
        fault.kind,
        (fault.access,),
        confirmed=False,
        array=allocation.name if allocation else None,
        element=element,
        explanations=(_headline(fault, element), *_remarks(fault, launch)),
        labels=tuple(_labels(fault, launch)),
    )


def _length(fault: FaultyAccess) -> int | None:
    return fault.allocation.size if fault.length is None and fault.allocation else fault.length


def _first_bad_byte(fault: FaultyAccess) -> int:
    length = _length(fault)
    straddles = fault.kind == "out-of-bounds" and length is not None and -fault.before <= fault.offset < length
    return length if straddles and length is not None else fault.offset


def _headline(fault: FaultyAccess, element: str | None) -> str:
    access, allocation = fault.access, fault.allocation
    who = f"thread {spelled(access.thread)}" + (f" of block {spelled(access.block)}" if any(access.block) else "")
    does = f"{who} {_VERBS.get(access.mode, 'accesses')}"
    match fault.kind:
        case "out-of-bounds" if allocation:
            return f"{does} {element}; {_extent(fault, allocation)}"
        case "out-of-bounds":
            is_null = 0 <= fault.offset < 4096
            return f"{does} through {'a null pointer' if is_null else 'a pointer that leads to no allocation'}"
        case "misaligned":
            excess = (fault.before + fault.offset) % fault.alignment
            place = f"{element}, " if allocation else "an address "
            needs = f"the access needs a multiple of {fault.alignment}"
            return f"{does} {place}{_counted(excess, 'byte')} past a {fault.alignment}-byte boundary; {needs}"
        case "uninitialised" if allocation:
            return f"{who} reads {element}, which nothing has written"
        case "uninitialised":
            return f"{who} shuffles from lane {fault.offset}, which takes no part in the shuffle"
        case _:
            assert_never(fault.kind)


def _counted(count: int, unit: str) -> str:
    if unit.split()[-1] in _COUNTABLE:
        return f"{count} {unit}{'s' * (count != 1)}"
    return f"{count} element{'s' * (count != 1)} of type {unit}"


def _amount(allocation: Allocation, size: int) -> str:
    count, rest = divmod(size, element_bytes(allocation))
    if rest or not allocation.element:
        return _counted(size, "byte")
    if len(allocation.shape) > 1 and count == prod(allocation.shape):
        return (
            " x ".join(map(str, allocation.shape[:-1]))
            + " x "
            + _counted(allocation.shape[-1], allocation.element.name)
        )
    # An `extern __shared__` array has no debug information, and so only LLVM's name for its integers.
    names = {"i8": "byte", "i16": "short", "i32": "int", "i64": "long"}
    return _counted(count, names.get(allocation.element.name, allocation.element.name))


def _extent(fault: FaultyAccess, allocation: Allocation) -> str:
    length, name = _length(fault), allocation.name
    if fault.before and fault.offset < -fault.before:
        return f"the allocation starts {_amount(allocation, fault.before)} before {name}"
    if length is None:
        return f"that is outside {name}"
    return f"{name} has {_amount(allocation, max(length, 0))}"


def _remarks(fault: FaultyAccess, launch: Launch) -> Iterator[str]:
    allocation = fault.allocation
    if allocation and fault.kind == "out-of-bounds" and is_dynamic_shared(allocation) and fault.length is not None:
        yield f"the launch gives {_counted(fault.length, 'byte')} of dynamic shared memory"
    if allocation and fault.kind == "misaligned" and fault.before % fault.alignment:
        yield f"the launch passes a pointer {_counted(fault.before, 'byte')} into its allocation as {allocation.name}"


def _labels(fault: FaultyAccess, launch: Launch) -> Iterator[Label]:
    if allocation := fault.allocation:
        buffer = launch.buffers.get(allocation.name)
        origin = re.fullmatch(r"(.+):(\d+)", launch.origin or "")
        if buffer and buffer.allocated_at:
            yield Label(buffer.allocated_at, f"{allocation.name} is allocated here")
        elif origin and is_dynamic_shared(allocation) and fault.kind == "out-of-bounds":
            yield Label(Location(origin[1], int(origin[2])), f"this launch sets the size of {allocation.name}")
        elif allocation.declared_at:
            yield Label(allocation.declared_at, f"{allocation.name} is declared here")
    if fault.use and fault.use.location[:2] != fault.access.location[:2]:
        yield fault.use

"""Finds the local variables that can live in registers, and cuts each into the pieces by which it is accessed.

    float4 v = in[i];  float x = v.x;     // v is copied whole and read in part: four slices of four bytes

A variable qualifies if its address goes only into loads, stores, copies and fills, and every write is at a constant
offset. Any other use of the address counts as an escape, and leaves the variable in memory. One that is also read at a
computed offset is promoted for its other reads, and keeps its stores. One with an access that is out of bounds or
misaligned stays in memory, where the fault can be found.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise

from raceproof.ir import instructions as ins
from raceproof.ir.asynchronous import WarpgroupProduct
from raceproof.ir.values import Address, Allocation, Constant, Register, Type, Value

MAX_COPIED_BYTES = 32 << 10

Layouts = Callable[[Allocation], list[tuple[int, Type]]]


@dataclass
class _Uses:
    scalars: set[tuple[int, Type]] = field(default_factory=set)  # offset and type of each load and store
    ranges: set[tuple[int, int]] = field(default_factory=set)  # start and end of each copy and fill
    is_read: bool = False  # at a constant offset
    is_indexed: bool = False  # read at a variable offset
    escapes: bool = False


@dataclass(eq=False)
class Sliced:
    """How one variable is split. No access covers only a part of a slice."""

    slices: dict[int, Type]  # by offset, in order
    stays: bool  # it is also read at variable offsets, so its stores remain
    padding: set[int]  # the slices that hold no member, and are only ever copied


def find_promotable(blocks: list[ins.Block], layouts: Layouts) -> dict[Allocation, Sliced]:
    return {
        allocation: _sliced(uses, layouts(allocation) if uses.ranges else [])
        for allocation, uses in _find_uses(blocks).items()
        if not uses.escapes and (uses.is_read or not uses.is_indexed)
    }


def find_tables(blocks: list[ins.Block]) -> set[Allocation]:
    """The local allocations that are read at variable offsets, and written only at constant ones."""
    return {allocation for allocation, uses in _find_uses(blocks).items() if uses.is_indexed and not uses.escapes}


def _find_uses(blocks: list[ins.Block]) -> dict[Allocation, _Uses]:
    found: dict[Allocation, _Uses] = defaultdict(_Uses)
    indexed: dict[Register, Allocation] = {}

    def owner(value: Value) -> Allocation | None:
        if type(value) is Address:
            return value.allocation if value.allocation.space == "local" else None
        return indexed.get(value) if type(value) is Register else None

    def escape(value: Value) -> None:
        if allocation := owner(value):
            found[allocation].escapes = True

    def access(address: Value, extent: Type | int, reads: bool, alignment: int | None) -> None:
        allocation = owner(address)
        if allocation is None:
            return
        uses = found[allocation]
        if type(address) is not Address:
            uses.is_indexed = True
            uses.escapes |= not reads
            return
        end = address.offset + (extent if isinstance(extent, int) else extent.size)
        uses.escapes |= address.offset < 0 or end > (allocation.size or 0)
        uses.escapes |= address.offset % (alignment or 1) != 0
        uses.is_read |= reads
        if isinstance(extent, int):
            uses.ranges.add((address.offset, end))
        else:
            uses.scalars.add((address.offset, extent))

    others, sources = [], dict[Value, Value]()
    for block in blocks:
        for each in block.instructions:
            if type(each) is ins.Load and each.result:
                access(each.address, each.result.type, True, each.alignment)
                sources[each.result] = each.address
            elif type(each) is ins.Store:
                access(each.address, each.value.type, False, each.alignment)
                escape(each.value)
            elif type(each) is ins.Offset and each.result:
                if allocation := owner(each.base):
                    indexed[each.result] = allocation
                    found[allocation].is_indexed = True
            elif type(each) is ins.Copy and not each.completion and (size := _small(each.size)):
                access(each.source, size, True, each.source_alignment)
                access(each.target, size, False, each.target_alignment)
            elif type(each) is ins.Fill and type(each.byte) is Constant and (size := _small(each.size)):
                access(each.target, size, False, each.alignment)
            else:
                others.append(each)
    for each in others:  # last, since a phi may name an address that is computed after it
        if type(each) is ins.Cast and each.op == "bitcast" and each.result and each.value in sources:
            sources[each.result] = sources[each.value]
        elif type(each) is WarpgroupProduct and isinstance(each.left, list):
            # It reads these registers long after it starts, so later writes must still show. See `busy_registers`.
            for value in each.left:
                escape(sources.get(value, value))
        for value in each.operands():
            if type(each) is not ins.Bind or type(value) is Address:
                escape(value)
    return found


def _small(size: Value) -> int:
    return size.bits if type(size) is Constant and size.bits <= MAX_COPIED_BYTES else 0


def _sliced(uses: _Uses, declared: list[tuple[int, Type]]) -> Sliced:
    slices = _cut(uses, declared)
    if not declared:
        return Sliced(slices, uses.is_indexed, set())
    used = {offset + byte for offset, kind in (*declared, *uses.scalars) for byte in range(kind.size)}
    padding = {start for start, kind in slices.items() if used.isdisjoint(range(start, start + kind.size))}
    return Sliced(slices, uses.is_indexed, padding)


def _cut(uses: _Uses, declared: list[tuple[int, Type]]) -> dict[int, Type]:
    if len(uses.scalars) == 1 and not uses.ranges:
        return dict(uses.scalars)
    accessed = {offset + byte for offset, kind in uses.scalars for byte in range(kind.size)}
    copied = {byte for start, end in uses.ranges for byte in range(start, end)}
    # Bytes that are only ever copied follow the declared type. Of two types for one slice, a pointer wins.
    scalars = [(at, kind) for at, kind in declared if at in copied and accessed.isdisjoint(range(at, at + kind.size))]
    scalars += sorted(uses.scalars, key=lambda scalar: (scalar[1].kind == "pointer", scalar[1].kind == "int", scalar))
    types = {(offset, offset + kind.size): kind for offset, kind in scalars}
    slices = {}
    for start, end in pairwise(sorted({bound for extent in (*types, *uses.ranges) for bound in extent})):
        if (start, end) in types:
            slices[start] = types[start, end]
        elif start in accessed or start in copied:
            while start < end:
                size = next(size for size in (8, 4, 2, 1) if start % size == 0 and start + size <= end)
                slices[start] = Type("int", size * 8)
                start += size
    return slices

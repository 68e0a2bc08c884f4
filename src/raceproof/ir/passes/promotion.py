"""Moves local variables from memory into registers, with a phi wherever different values meet.

    int i = threadIdx.x; if (odd) i += 32; a[i] = 0;     // the index becomes phi(tid, tid + 32)

This is the usual construction of SSA form, applied to each slice of a variable that `slices` found. It is sound because
the address of such a variable is used for nothing but its own loads and stores, so they are the only accesses to it.
Unlike LLVM's pass, it never picks a value for a variable that was not initialised: that stays `Undefined`,
and each read that may find it so leaves a `VariableRead`.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, cast

from raceproof.core.source import Frame, Location
from raceproof.ir import instructions as ins
from raceproof.ir.builder import Builder
from raceproof.ir.flow import Graph
from raceproof.ir.folding import constant
from raceproof.ir.operands import substitute
from raceproof.ir.passes.slices import Sliced
from raceproof.ir.values import BOOL, I8, Address, Allocation, Constant, Register, Type, Undefined, Value

Slot = tuple[Allocation, int]  # a slice, by its offset


class SourceVariable(NamedTuple):
    """A variable of the user's. Each assignment leaves a `Bind`, so that a report can show its value."""

    name: str
    type: Type
    signed: bool
    stack: tuple[Frame, ...] = ()  # the calls that lead to its function

    def binding(self, value: Value, location: Location) -> ins.Bind:
        """Takes the variable's own call stack: a parameter is set at its caller's line, but belongs to the callee."""
        return ins.Bind(self.name, value, self.signed, location=location._replace(stack=self.stack))

    def bind(self, builder: Builder, value: Value) -> None:
        if value.type == self.type:
            builder.block.instructions.append(self.binding(value, builder.location))


class Promotion:
    """Promotes all of the given allocations in one walk over the blocks."""

    def __init__(
        self,
        builder: Builder,
        graph: Graph,
        promoted: dict[Allocation, Sliced],
        variables: dict[Allocation, SourceVariable],
    ) -> None:
        self._builder = builder
        self._graph = graph
        self._promoted = promoted
        self._variables = variables
        self._dominator = graph.dominator
        self._frontier: dict[ins.Block, set[ins.Block]] = defaultdict(set)
        for block, sources in graph.predecessors.items():
            for source in sources:
                while source is not self._dominator[block]:
                    self._frontier[source].add(block)
                    source = self._dominator[source]
        self._writers: dict[Slot, set[ins.Block]] = defaultdict(set)
        self._meetings: dict[Slot, set[ins.Block]] = {}
        self._latest: dict[Slot, dict[ins.Block, Value]] = defaultdict(dict)
        self._new_phis: list[tuple[ins.Block, Slot, ins.Phi]] = []
        self._reads: list[tuple[ins.Block, int, Location, list[tuple[Slot, Value]]]] = []  # with each one's position

    def run(self) -> None:
        builder, replacements = self._builder, dict[Register, Value]()
        self._find_writers()
        for block in self._graph.order:
            builder.block, instructions, block.instructions = block, block.instructions, []
            for instruction in instructions:
                substitute(instruction, replacements)
                builder.location = instruction.location
                if type(instruction) is ins.Load and instruction.result and self._is_promoted(instruction.address):
                    replacements[instruction.result] = self._read(instruction.address, instruction.result.type)
                elif not self._rewrite_write(instruction):
                    block.instructions.append(instruction)
        for block in self._graph.order:
            for phi in block.phis():
                substitute(phi, replacements)
        for block, slot, phi in self._new_phis:  # the list grows meanwhile
            phi.incoming = [(source, self._value(slot, source)) for source in self._graph.predecessors[block]]
        self._mark_unwritten_reads()
        for block, (allocation, _), phi in self._new_phis:
            block.instructions.insert(0, phi)
            variable = self._variables.get(allocation)
            if variable and phi.result and phi.result.type == variable.type:
                block.instructions.insert(sum(1 for _ in block.phis()), variable.binding(phi.result, phi.location))

    def _mark_unwritten_reads(self) -> None:
        unwritten: set[tuple[Allocation, Value | None]] = set()  # the phis that some path reaches with no write

        def may_be_unwritten(variable: Allocation, value: Value) -> bool:
            return value.variable is variable if type(value) is Undefined else (variable, value) in unwritten

        count = -1
        while count != len(unwritten):
            count = len(unwritten)
            for _, (variable, _), phi in reversed(self._new_phis):
                if any(may_be_unwritten(variable, value) for _, value in phi.incoming):
                    unwritten.add((variable, phi.result))
        for block, position, location, parts in reversed(self._reads):
            if slot := next((slot for slot, value in parts if may_be_unwritten(slot[0], value)), None):
                block.instructions.insert(position, ins.VariableRead(*slot, location=location))

    def _is_promoted(self, address: Value) -> bool:
        return type(address) is Address and address.allocation in self._promoted

    def _slices(self, address: Value, size: int) -> Iterator[tuple[Slot, int, Type]]:
        """Each slice in a range, with its distance from the start."""
        allocation, start = cast(Address, address)
        slices, distance = self._promoted[allocation].slices, 0
        while distance < size:
            kind = slices[start + distance]
            yield (allocation, start + distance), distance, kind
            distance += kind.size

    def _find_writers(self) -> None:
        for block in self._graph.order:
            for each in block.instructions:
                if type(each) is ins.Store:
                    address, size = each.address, each.value.type.size
                elif isinstance(each, ins.Copy | ins.Fill) and type(each.size) is Constant:
                    address, size = each.target, each.size.bits
                else:
                    for slot in self._slots(each.variable) if type(each) is ins.Declare else ():
                        self._writers[slot].add(block)
                    continue
                if self._is_promoted(address):
                    for slot, _, _ in self._slices(address, size):
                        self._writers[slot].add(block)

    def _meeting_points(self, slot: Slot) -> set[ins.Block]:
        """The blocks that need a phi for the slice: the iterated dominance frontier of those that write it."""
        if slot not in self._meetings:
            meetings = self._meetings[slot] = set()
            pending = list(self._writers[slot])
            while pending:
                new = self._frontier[pending.pop()] - meetings
                meetings |= new
                pending += new
        return self._meetings[slot]

    def _value(self, slot: Slot, block: ins.Block) -> Value:
        """What the slice holds after as much of the block as has been rewritten."""
        latest, passed = self._latest[slot], []
        while block not in latest:
            kind = self._promoted[slot[0]].slices[slot[1]]
            if block in self._meeting_points(slot):
                register = latest[block] = Register("", kind)
                phi = ins.Phi([], location=self._location_of(block), result=register)
                self._builder.definitions[register] = phi
                self._new_phis.append((block, slot, phi))
            elif block is self._builder.entry:
                latest[block] = self._unwritten(slot)
            else:
                passed.append(block)
                block = self._dominator[block]
        latest.update(dict.fromkeys(passed, latest[block]))
        return latest[block]

    def _slots(self, variable: Allocation) -> list[Slot]:
        return [(variable, offset) for offset in self._promoted[variable].slices] if variable in self._promoted else []

    def _unwritten(self, slot: Slot) -> Value:
        variable, offset = slot
        sliced = self._promoted[variable]
        # Padding is no part of a struct's value, so it must not tell two stores of that value apart.
        kind = sliced.slices[offset]
        return Constant(kind, 0) if offset in sliced.padding else Undefined(kind, variable)

    def _location_of(self, block: ins.Block) -> Location:
        return block.instructions[0].location if block.instructions else self._builder.location

    def _read_slices(self, address: Value, size: int) -> list[tuple[int, Value]]:
        """Each with its distance from the start."""
        block, start = self._builder.block, cast(Address, address).offset
        parts = [(slot, self._value(slot, block)) for slot, _, _ in self._slices(address, size)]
        self._reads.append((block, len(block.instructions), self._builder.location, parts))
        return [(offset - start, value) for (_, offset), value in parts]

    def _read(self, address: Value, kind: Type, alignment: int = 1) -> Value:
        builder = self._builder
        if not self._is_promoted(address):
            return builder.value(kind, ins.Load, address, alignment=alignment)
        parts = [value for _, value in self._read_slices(address, kind.size)]
        if len(parts) > 1:
            parts = [builder.resize(part, I8) if part.type == BOOL else part for part in parts]
        return builder.concatenate(parts, kind)

    def _write(self, address: Value, value: Value, alignment: int = 1) -> None:
        builder = self._builder
        if self._is_promoted(address):
            for slot, distance, kind in self._slices(address, value.type.size):
                self._latest[slot][builder.block] = builder.extract(value, distance * 8, kind)
            allocation = cast(Address, address).allocation
            if variable := self._variables.get(allocation):
                variable.bind(builder, value)
            if not self._promoted[allocation].stays:
                return
        builder.effect(ins.Store, address, value, alignment=alignment)

    def _rewrite_write(self, instruction: ins.Instruction) -> bool:
        builder = self._builder
        match instruction:
            case ins.Store(address, value) if self._is_promoted(address):
                self._write(address, value)
            case ins.Fill(target, Constant(_, byte), Constant(_, size)) if self._is_promoted(target):
                for _, distance, kind in self._slices(target, size):
                    filled = constant(kind, int.from_bytes(bytes([byte]) * kind.size))
                    self._write(builder.offset(target, distance), filled)
            case ins.Copy(target, source, Constant(_, size)) if self._is_promoted(target) or self._is_promoted(source):
                self._copy(instruction, size)
            case ins.Declare(variable) if variable in self._promoted:
                for slot in self._slots(variable):
                    self._latest[slot][builder.block] = self._unwritten(slot)
                return not self._promoted[variable].stays
            case _:
                return False
        return True

    def _copy(self, copy: ins.Copy, size: int) -> None:
        """The side that stays in memory is accessed in pieces, of which the first needs the copy's alignment."""
        builder = self._builder
        if not self._is_promoted(copy.source):
            moved = [
                (at, self._read(builder.offset(copy.source, at), kind, 1 if at else copy.source_alignment))
                for _, at, kind in self._slices(copy.target, size)
            ]
        else:
            moved = self._read_slices(copy.source, size)
            if self._is_promoted(copy.target):
                moved = [(at, self._regroup(moved, at, kind)) for _, at, kind in self._slices(copy.target, size)]
        for at, value in moved:
            self._write(builder.offset(copy.target, at), value, 1 if at else copy.target_alignment)

    def _regroup(self, pieces: list[tuple[int, Value]], start: int, kind: Type) -> Value:
        """Some bytes of a copy whose source is sliced differently from its target."""
        parts, end = [], start + kind.size
        for offset, piece in pieces[max(bisect_right(pieces, start, key=lambda piece: piece[0]) - 1, 0) :]:
            if offset >= end:
                break
            low, high = max(offset, start), min(offset + piece.type.size, end)
            whole = (low, high) == (offset, offset + piece.type.size) and piece.type != BOOL
            parts.append(
                piece if whole else self._builder.extract(piece, (low - offset) * 8, Type("int", (high - low) * 8))
            )
        return self._builder.concatenate(parts, kind)

"""What some threads did in a small run, step by step. The audit holds the static engine's claims against it."""

from collections.abc import Mapping
from typing import NamedTuple

from raceproof.dynamic.emulator import abi
from raceproof.dynamic.emulator.program import EmulatedProgram
from raceproof.ir.instructions import Instruction
from raceproof.ir.values import Allocation, Value

# The instructions whose executions are recorded, each with the operand or result that is recorded with it.
Watched = Mapping[Instruction, Value | None]


class TracedRound(NamedTuple):
    """A thread starts a round of the loop whose first block ends in `instruction`."""

    instruction: Instruction
    block: int
    thread: int


class TracedValue(NamedTuple):
    instruction: Instruction
    block: int
    thread: int
    bits: int


class TracedAccess(NamedTuple):
    instruction: Instruction
    block: int
    thread: int
    named_by: int  # the thread that gave the address, which is another lane for `ldmatrix`
    writes: bool
    allocation: Allocation | None  # None behind a pointer that memory held at the start
    address: int
    size: int
    unordered: tuple[int, ...]  # some of the earlier accesses that nothing orders before it, by their number


TraceStep = TracedRound | TracedValue | TracedAccess


class Trace:
    """Addresses in shared memory have their 32-bit form throughout, since the static engine knows no other."""

    def __init__(self, program: EmulatedProgram) -> None:
        self._sites = program.sites
        self._window_starts = program.window_starts
        self._allocations = {region: allocation for allocation, region in program.region.items()}
        self.starts = {allocation: self._narrowed(abi.pointer(region)) for allocation, region in program.region.items()}
        self.steps: list[TraceStep] = []

    def _narrowed(self, bits: int) -> int:
        region, offset = bits >> abi.OFFSET_BITS, abi.offset_of(bits)
        allocation = self._allocations.get(region)
        if allocation is None or allocation.space != "shared" or abs(offset) >= abi.WINDOW_BIAS:
            return bits
        return (region << abi.WINDOW_BITS) + abi.WINDOW_BIAS + self._window_starts.get(allocation, 0) + offset

    def add(self, tag: str, words: memoryview) -> None:
        instruction, block, thread = self._sites[words[0]], words[1], words[2]
        if tag == "TRACED_ROUND":
            self.steps.append(TracedRound(instruction, block, thread))
        elif tag == "TRACED_VALUE":
            self.steps.append(TracedValue(instruction, block, thread, self._narrowed(words[3])))
        else:
            named_by, kind, address, size, *unordered = words[3:]
            allocation, writes = self._allocations.get(address >> abi.OFFSET_BITS), bool(kind & abi.Kind.WRITE)
            place = (allocation, self._narrowed(address), size)
            self.steps.append(TracedAccess(instruction, block, thread, named_by, writes, *place, tuple(unordered)))

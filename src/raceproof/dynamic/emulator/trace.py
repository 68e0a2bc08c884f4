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
    owner: int | None = None  # the rank in the cluster of the block whose memory it is, if that is another one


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
        region, other = bits >> abi.OFFSET_BITS, self._other_block(bits)
        allocation, offset = self._allocations.get(region), abi.offset_of(bits - (other << abi.RANK_SHIFT))
        if allocation is None or allocation.space != "shared" or abs(offset) >= abi.WINDOW_BIAS:
            return bits
        start = (other << abi.WINDOW_RANK_SHIFT) + (region << abi.WINDOW_BITS) + abi.WINDOW_BIAS
        return start + self._window_starts.get(allocation, 0) + offset

    def _other_block(self, bits: int) -> int:
        """One more than the rank of the block that a pointer to shared memory leads to, or 0 for the thread's own."""
        allocation = self._allocations.get(bits >> abi.OFFSET_BITS)
        is_shared = allocation is not None and allocation.space == "shared"
        return max(abi.offset_of(bits) + abi.WINDOW_BIAS >> abi.RANK_SHIFT, 0) if is_shared else 0

    def add(self, tag: str, words: memoryview) -> None:
        instruction, block, thread = self._sites[words[0]], words[1], words[2]
        if tag == "TRACED_ROUND":
            self.steps.append(TracedRound(instruction, block, thread))
        elif tag == "TRACED_VALUE":
            self.steps.append(TracedValue(instruction, block, thread, self._narrowed(words[3])))
        else:
            named_by, kind, address, size, *unordered = words[3:]
            allocation, writes = self._allocations.get(address >> abi.OFFSET_BITS), bool(kind & abi.Kind.WRITE)
            other = self._other_block(address)
            place = (allocation, self._narrowed(address - (other << abi.RANK_SHIFT)), size)
            self.steps.append(
                TracedAccess(
                    instruction, block, thread, named_by, writes, *place, tuple(unordered), other - 1 if other else None
                )
            )

"""Which instructions can take part in a race, and which order threads."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from raceproof.ir import instructions as ins
from raceproof.ir.kernel import Kernel
from raceproof.ir.pointsto import PointsTo, may_alias
from raceproof.ir.values import Allocation, Constant, Value
from raceproof.launch import Rules


class MemoryRange(NamedTuple):
    """One range of memory that an instruction accesses."""

    address: Value
    extent: tuple[Value, ...]  # the operands that decide how many bytes
    writes: bool

    @property
    def operands(self) -> tuple[Value, ...]:
        return (self.address, *self.extent)


def touches(instruction: ins.Instruction) -> Iterator[MemoryRange]:
    match instruction:
        case ins.Load():
            yield MemoryRange(instruction.address, (), False)
        case ins.Store() | ins.Update():
            yield MemoryRange(instruction.address, (), True)
        case ins.Fill():
            yield MemoryRange(instruction.target, (instruction.size,), True)
        case ins.Copy():
            yield MemoryRange(instruction.target, (instruction.size,), True)
            yield MemoryRange(instruction.source, (instruction.source_size or instruction.size,), False)
        case ins.TileAccess():
            yield MemoryRange(instruction.address, (instruction.pitch,), instruction.writes)


def placing(instructions: Iterable[ins.Instruction]) -> list[Value]:
    """The values that decide which bytes these touch."""
    return [value for each in instructions for touch in touches(each) for value in touch.operands]


def atomicity_of(instruction: ins.Instruction) -> ins.Atomicity | None:
    return instruction.atomicity if isinstance(instruction, ins.Load | ins.Store | ins.Update) else None


def orders_by_memory(instruction: ins.Instruction) -> bool:
    """A fence, or an atomic that acquires or releases."""
    atomicity = instruction.atomicity if isinstance(instruction, ins.Fence) else atomicity_of(instruction)
    return atomicity is not None and atomicity.order != "relaxed"


def synchronises(instruction: ins.Instruction) -> bool:
    """Fences are not among these: a proof never counts on them."""
    match instruction:
        case ins.WarpOperation():
            return instruction.op == "sync"
        case ins.Copy():
            return instruction.asynchronous
    return isinstance(
        instruction,
        ins.Barrier | ins.NamedBarrier | ins.PhaseBarrier | ins.CommitCopies | ins.WaitCopies | ins.Unmodelled,
    )


def synchronising_operands(instruction: ins.Instruction) -> list[Value]:
    """The values that decide whom a barrier or warp operation waits for."""
    operands: list[Value | None] = []
    if isinstance(instruction, ins.WarpOperation):
        operands = [instruction.mask]
    elif isinstance(instruction, ins.NamedBarrier):
        operands = [instruction.number, instruction.count]
    elif isinstance(instruction, ins.PhaseBarrier):
        operands = [instruction.address, instruction.argument]
    return [each for each in operands if each is not None]


def _can_wait_apart(kernel: Kernel) -> bool:
    """Warp operations of one kind and with one mask match wherever they stand, so alone they cannot diverge."""
    kinds: set[object] = set()
    for each in kernel.instructions():
        if isinstance(each, ins.Barrier | ins.NamedBarrier | ins.PhaseBarrier):
            return True
        if isinstance(each, ins.WarpOperation) and each.mask is not None:
            if not isinstance(each.mask, Constant):
                return True
            kinds.add((each.op, each.mask))
    return len(kinds) > 1


class Effects:
    def __init__(self, kernel: Kernel, points_to: PointsTo, rules: Rules) -> None:
        self.points_to = points_to
        self._can_wait_apart = _can_wait_apart(kernel)
        scopes: dict[Allocation, set[ins.Scope]] = defaultdict(set)
        widths: dict[Allocation, set[int]] = defaultdict(set)  # of atomics
        for instruction in kernel.instructions():
            atomicity = atomicity_of(instruction)
            moved = instruction.value if isinstance(instruction, ins.Store) else instruction.result
            for touch in touches(instruction):
                for target in points_to.targets(touch.address):
                    scopes[target].add(atomicity.scope if atomicity else "thread")
                    widths[target].update([moved.type.size] if atomicity and moved else [])

        def only_atomic(allocation: Allocation) -> bool:
            aliases = [other for other in scopes if may_alias(allocation, other)]
            used = {scope for other in aliases for scope in scopes[other]}
            one_width = len({width for other in aliases for width in widths[other]}) == 1
            one_block = allocation.space == "shared" or rules.scope == "block"
            return one_width and "thread" not in used and (one_block or "block" not in used)

        self._contested = {
            allocation
            for allocation in scopes
            if allocation.space != "local" and not points_to.is_read_only(allocation) and not only_atomic(allocation)
        }

    def can_race(self, touch: MemoryRange) -> bool:
        """False for private memory, and for memory that nobody writes or that only matching atomics touch."""
        return not self._contested.isdisjoint(self.points_to.targets(touch.address))

    def must_meet(self, instruction: ins.Instruction) -> bool:
        """Shuffles and votes order nothing, but a lane that waits elsewhere makes them diverge."""
        masked = isinstance(instruction, ins.WarpOperation) and instruction.mask is not None
        return synchronises(instruction) or (masked and self._can_wait_apart)

    def matters(self, instruction: ins.Instruction) -> bool:
        return self.must_meet(instruction) or any(map(self.can_race, touches(instruction)))

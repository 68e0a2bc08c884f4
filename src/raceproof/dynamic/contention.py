"""Which of a kernel's accesses can take part in a race, and which instructions can make its threads wait apart."""

from collections import defaultdict
from collections.abc import Iterable

from raceproof.ir import instructions as ins
from raceproof.ir.effects import MemoryRange, Synchronisation
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Rules
from raceproof.ir.pointsto import PointsTo, may_alias
from raceproof.ir.scopes import Scope
from raceproof.ir.values import Allocation, Constant, Value


def placing(instructions: Iterable[ins.Instruction]) -> list[Value]:
    """The values that decide which bytes these touch."""
    return [value for each in instructions for touch in each.effects().memory for value in touch.operands]


def _can_wait_apart(kernel: Kernel) -> bool:
    """Warp operations of one kind and with one mask match wherever they stand, so alone they cannot diverge."""
    kinds: set[object] = set()
    for each in kernel.instructions():
        if each.effects().synchronisation & (Synchronisation.BARRIER | Synchronisation.COUNTED):
            return True
        if isinstance(each, ins.WarpOperation) and each.mask is not None:
            if not isinstance(each.mask, Constant):
                return True
            kinds.add((each.op, each.mask))
    return len(kinds) > 1


class Contention:
    def __init__(self, kernel: Kernel, points_to: PointsTo, rules: Rules, every_access: bool = False) -> None:
        """With `every_access`, all accesses and meetings of lanes count, as they do for memory faults."""
        self.points_to = points_to
        self._can_wait_apart = every_access or _can_wait_apart(kernel)
        scopes: dict[Allocation, set[Scope]] = defaultdict(set)
        widths: dict[Allocation, set[int]] = defaultdict(set)  # of atomics
        for instruction in kernel.instructions():
            atomicity = instruction.effects().atomicity
            moved = instruction.value if isinstance(instruction, ins.Store) else instruction.result
            for touch in instruction.effects().memory:
                for target in points_to.targets(touch.address):
                    scopes[target].add(
                        atomicity.scope if atomicity and not instruction.effects().completion else Scope.THREAD
                    )
                    widths[target].update([moved.type.size] if atomicity and moved else [])

        def only_atomic(allocation: Allocation) -> bool:
            aliases = [other for other in scopes if may_alias(allocation, other)]
            used = {scope for other in aliases for scope in scopes[other]}
            one_width = len({width for other in aliases for width in widths[other]}) == 1
            one_block = allocation.space == "shared" or rules.scope == "block"
            return one_width and min(used) >= (Scope.BLOCK if one_block else Scope.GRID)

        self._contested = {
            allocation
            for allocation in scopes
            if every_access
            or (allocation.space != "local" and not points_to.is_read_only(allocation) and not only_atomic(allocation))
        }
        # In a cluster, any access to shared memory can race with the start or the end of the block that owns it.
        self._contested.update(each for each in scopes if kernel.cluster and each.space == "shared")

    def can_race(self, touch: MemoryRange) -> bool:
        """False for private memory, and for memory that nobody writes or that only matching atomics touch."""
        return not self._contested.isdisjoint(self.points_to.targets(touch.address))

    def must_meet(self, instruction: ins.Instruction) -> bool:
        """Shuffles and votes order nothing, but a lane that waits elsewhere makes them diverge."""
        effects = instruction.effects()
        return effects.synchronises or (Synchronisation.LANES_MEET in effects.synchronisation and self._can_wait_apart)

    def matters(self, instruction: ins.Instruction) -> bool:
        return self.must_meet(instruction) or any(map(self.can_race, instruction.effects().memory))

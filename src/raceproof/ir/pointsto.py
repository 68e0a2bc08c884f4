"""Which allocations each value may point into, ignoring order and offsets.

Integers carry provenance too, since addresses pass through them in casts, swizzles, PTX and bytewise copies.
"""

from collections import defaultdict
from functools import lru_cache

from raceproof.ir import instructions as ins
from raceproof.ir.kernel import Kernel
from raceproof.ir.values import Address, Allocation, Register, Value

# What a pointer from outside the kernel's view leads to: any global memory, that of the arguments included.
LOADED = Allocation("memory behind a loaded pointer", "global")

Targets = frozenset[Allocation]
_NONE: Targets = frozenset()
_FOREIGN: Targets = frozenset([LOADED])


def may_alias(first: Allocation, second: Allocation) -> bool:
    return first is second or (LOADED in (first, second) and first.space == second.space)


class PointsTo:
    def __init__(self, kernel: Kernel, aliases: tuple[tuple[str, ...], ...] = ()) -> None:
        """Arguments in one group of `aliases` all point to the allocation of its first member."""
        pointees = {parameter.name: parameter.pointee for parameter in kernel.parameters if parameter.pointee}
        for group in aliases:
            pointees.update(dict.fromkeys(group, pointees[group[0]]))
        self.pointees = pointees
        self._registers: dict[Register, Targets] = {
            parameter.register: frozenset([pointees[parameter.name]])
            for parameter in kernel.parameters
            if parameter.pointee
        }
        self._contents: dict[Allocation, Targets] = defaultdict(frozenset)
        self._shared = frozenset(allocation for allocation in kernel.allocations if allocation.space == "shared")
        self.from_window: set[Value] = set()  # pointers that are made from a number in the shared window
        self._changed = True
        steps = [
            (each, list(each.operands())) for each in kernel.instructions() if each.result or each.effects().writes
        ]
        while self._changed:
            self._changed = False
            for instruction, operands in steps:
                self._propagate(instruction, operands)
        self.written: Targets = frozenset(
            target
            for instruction in kernel.instructions()
            for address in instruction.effects().writes
            for target in self.targets(address)
        )

    def targets(self, address: Value) -> Targets:
        """Never empty: an address of no known origin leads to LOADED."""
        return self._origins(address) or _FOREIGN

    def is_read_only(self, allocation: Allocation) -> bool:
        return allocation.immutable or not any(may_alias(allocation, target) for target in self.written)

    def _origins(self, value: Value) -> Targets:
        if isinstance(value, Address):
            return frozenset([value.allocation])
        return self._registers.get(value, _NONE) if isinstance(value, Register) else _NONE

    def _held_at(self, address: Value) -> Targets:
        held = _NONE
        for target in self._origins(address):
            held |= self._contents[target]
            if target.may_hide_pointers:
                held |= _FOREIGN
            if target.space in ("global", "constant"):
                held |= _FOREIGN.union(
                    *(stored for other, stored in self._contents.items() if may_alias(target, other))
                )
        return held

    def _store(self, address: Value, origins: Targets) -> None:
        for target in self._origins(address):
            if not origins <= self._contents[target]:
                self._contents[target] |= origins
                self._changed = True

    def _propagate(self, instruction: ins.Instruction, operands: list[Value]) -> None:
        effects = instruction.effects()
        # A write may store any of its operands but its addresses, and anything that it reads.
        held = _NONE.union(*map(self._held_at, effects.reads)) if effects.memory else _NONE
        for address in effects.writes if effects.memory else ():
            values = list(operands)
            for each in effects.memory:
                values.remove(each.address)
            self._store(address, held.union(*map(self._origins, values)))
        result = instruction.result
        if result is None or result.type.bits < 8:
            return
        match instruction:
            case _ if effects.reads:
                origins = held
                if result.type.bits < 64:
                    origins -= _FOREIGN
            case ins.Offset():
                origins = self._origins(instruction.base)
                if instruction.base in self.from_window:
                    self.from_window.add(result)
            case _:
                origins = _NONE.union(*map(self._origins, operands))
        if isinstance(instruction, ins.Cast) and instruction.op == "from_window":
            # A window address may be computed from nothing, as a constant is.
            origins = self._shared
            self.from_window.add(result)
        elif result.type.kind == "pointer" and isinstance(instruction, ins.Cast | ins.Arbitrary):
            # The integer may also have come from outside, as an argument or in two halves.
            origins |= _FOREIGN
        known = self._registers.get(result, _NONE)
        if not origins <= known:
            self._registers[result] = known | origins
            self._changed = True


@lru_cache(maxsize=2)
def points_to(kernel: Kernel, aliases: tuple[tuple[str, ...], ...]) -> PointsTo:
    """Shared by the engines, for a kernel that no longer changes."""
    return PointsTo(kernel, aliases)

"""Finds the values and reads that would be a fault if they were uninitialised.

    pad = tile[y][32];  copy[y][32] = pad;     // harmless, if nothing that matters reads `copy`

A value is exposed if it can flow to a branch, an address, or a store or atomic in global memory: through arithmetic,
shuffles, and shared or local memory. This ignores order and offsets; `demand` says when the flow really happens.
"""

from collections import defaultdict

from raceproof.ir import instructions as ins
from raceproof.ir.footprints import TENSOR_MEMORY
from raceproof.ir.kernel import Kernel
from raceproof.ir.pointsto import PointsTo
from raceproof.ir.values import Allocation, Register, Value
from raceproof.static.protocol.inference.relevance import steering_operands


def needed_operands(instruction: ins.Instruction) -> list[Value]:
    """Those that must be initialised, whatever becomes of the result."""
    if isinstance(instruction, ins.Print):
        return []
    return instruction.operands() if instruction.effects().unknown else steering_operands(instruction)


def may_be_unwritten(allocation: Allocation) -> bool:
    return allocation.space in ("shared", "local") and allocation.name != TENSOR_MEMORY


def hides_its_values(instruction: ins.Instruction) -> bool:
    """Whether it reads memory into registers that are no result of its own, as a tensor core's load does."""
    effects = instruction.effects()
    return bool(effects.reads) and not (instruction.result or effects.writes or isinstance(instruction, ins.Print))


class Exposure:
    def __init__(self, kernel: Kernel, pointers: PointsTo) -> None:
        self.instructions: set[ins.Instruction] = set()  # all that goes into these is exposed, their reads included
        self._allocations: set[Allocation] = set()
        definitions = {each.result: each for each in kernel.instructions() if each.result}
        writers = defaultdict(list)
        values: list[Value] = []
        pending: list[ins.Instruction] = []
        for each in kernel.instructions():
            values += needed_operands(each)
            targets = {target for address in each.effects().writes for target in pointers.targets(address)}
            for target in targets:
                writers[target].append(each)
            pending += [each] * (hides_its_values(each) or not all(map(may_be_unwritten, targets)))
        while values or pending:
            if values:
                value = values.pop()
                pending += [definitions[value]] if isinstance(value, Register) and value in definitions else []
            elif (each := pending.pop()) not in self.instructions:
                self.instructions.add(each)
                values += each.operands()
                sources = {target for address in each.effects().reads for target in pointers.targets(address)}
                pending += [writer for source in sources - self._allocations for writer in writers[source]]
                self._allocations |= sources

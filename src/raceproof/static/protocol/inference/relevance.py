"""Finds the registers that can affect an address, a branch or an assumption.

Only these need exact terms. A mistake here costs precision or time, since the others still get sound, vaguer ones.
"""

from collections import defaultdict
from functools import cached_property, lru_cache

from raceproof.ir import instructions as ins
from raceproof.ir.asynchronous import AsyncOperation, TensorCoreCommit
from raceproof.ir.kernel import Kernel
from raceproof.ir.pointsto import PointsTo
from raceproof.ir.values import Allocation, Register, Value


def steering_operands(instruction: ins.Instruction) -> list[Value]:
    """Those that decide where a thread goes, which bytes it touches, or whom it waits for."""
    effects = instruction.effects()
    decides = instruction.operands() if isinstance(instruction, ins.Branch | ins.Assume) else []
    return [*decides, *effects.partners, *(operand for each in effects.memory for operand in each.operands)]


class Relevance:
    def __init__(self, kernel: Kernel, pointers: PointsTo, kinds: tuple[str, ...] = ("int", "pointer")) -> None:
        """Floats are never interpreted, so by default what goes into them is not followed."""
        self._kernel = kernel
        self._pointers = pointers
        self.registers: set[Register] = set()
        self.allocations: set[Allocation] = set()  # those whose integers are read into such registers
        self.definitions = {each.result: each for each in kernel.instructions() if each.result}
        writers = defaultdict(list)
        for instruction in kernel.instructions():
            for address in instruction.effects().writes:
                for target in pointers.targets(address):
                    writers[target].append(instruction)
        pending = [value for instruction in kernel.instructions() for value in steering_operands(instruction)]
        readers: list[ins.Instruction] = []
        while pending or readers:
            if readers:
                sources = {target for address in readers.pop().effects().reads for target in pointers.targets(address)}
                for writer in (writer for source in sources - self.allocations for writer in writers[source]):
                    pending += writer.operands()
                    readers.append(writer)
                self.allocations |= sources
                continue
            value = pending.pop()
            if isinstance(value, Register) and value not in self.registers and value.type.kind in kinds:
                self.registers.add(value)
                if definition := self.definitions.get(value):
                    pending += definition.operands()
                    readers.append(definition)

    @cached_property
    def barrier_operands(self) -> set[Value]:
        """The integers that choose an mbarrier, its phase or an operation's shared buffer, outside `cuda::pipeline`."""
        instructions = list(self._kernel.instructions())
        if any(isinstance(each, ins.PipelineStep) for each in instructions):
            return set()
        found: set[Value] = set()
        steps = (each for each in instructions if isinstance(each, ins.PhaseBarrier | TensorCoreCommit))
        pending = [value for step in steps for value in step.operands()]
        operations = (each for each in instructions if isinstance(each, AsyncOperation))
        addresses = (footprint.shape.address for each in operations for footprint in each.footprints())
        pending += [each for each in addresses if all(one.space == "shared" for one in self._pointers.targets(each))]
        while pending:
            if isinstance(value := pending.pop(), Register) and value not in found:
                found.add(value)
                pending += self.definitions[value].operands() if value in self.definitions else []
        return {value for value in found if value.type.kind == "int"}

    def is_read_signed(self, register: Value | None) -> bool:
        """The IR's integers have no sign, so this takes the variable's, or else that of the first use that has one."""
        return self._signs.get(register, True)

    @cached_property
    def _signs(self) -> dict[Value | None, bool]:
        signs: dict[Value | None, bool] = {}
        for each in self._kernel.instructions():
            match each:
                case ins.Bind():
                    signs[each.value] = each.signed
                case ins.Cast("zext" | "sext"):
                    signs.setdefault(each.value, each.op == "sext")
                case ins.Compare(op) | ins.Binary(op) if op[0] == "u" or op == "lshr":
                    signs.setdefault(each.left, False)
        return signs


# Inference is repeated under refined launches, but the kernel stays the same.
relevance_of = lru_cache(maxsize=2)(Relevance)

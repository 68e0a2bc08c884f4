"""Finds what in a kernel hangs on an argument that the host limits in a way which the launch does not say.

    __global__ void k(float *a, int mode) { if (mode == 3) a[0] = threadIdx.x; }
    k<<<1, 32>>>(a, modes.at(name));        // `mode` is lost, and may never be 3

The argument stays open, which is sound for a proof. `checker.host_limits` doubts the findings that it switches on.
"""

from collections.abc import Iterator
from functools import cached_property

from raceproof.host.guards import is_tested_as_float, is_tested_unread, lost_leaves
from raceproof.host.terms import HostTerm
from raceproof.ir import instructions as ins
from raceproof.ir.flow import reverse_postorder
from raceproof.ir.kernel import Kernel, Parameter
from raceproof.ir.launch import Switch
from raceproof.ir.values import Constant, Value

_ARITHMETIC = (ins.Binary, ins.Cast, ins.Compare, ins.Compute, ins.Select)


class Steering:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._switches: dict[str, list[Switch]] = {}

    def is_compared(self, parameter: Parameter) -> bool:
        return parameter.register in self._compared

    def unstated(self, arguments: list[HostTerm], facts: list[HostTerm]) -> tuple[str, ...]:
        """The arguments on which any finding may rest: a float that is tested or becomes an index, or a pointer."""
        return tuple(
            parameter.name
            for parameter, value in zip(self._kernel.parameters, arguments, strict=True)
            if (_is_swapped_allocation(value) and parameter.pointee and self.is_compared(parameter))
            or self._is_unstated_float(parameter, value, facts)
        )

    def switches(self, arguments: list[HostTerm], facts: list[HostTerm]) -> tuple[Switch, ...]:
        return tuple(
            switch
            for parameter, value in zip(self._kernel.parameters, arguments, strict=True)
            if not (parameter.pointee or value.is_constant)
            for switch in self._switches_on(parameter)
            if lost_leaves([value]) or is_tested_unread([value], facts) or is_tested_as_float([value], facts)
        )

    def _is_unstated_float(self, parameter: Parameter, value: HostTerm, facts: list[HostTerm]) -> bool:
        if parameter.register.type.kind != "float" or value.is_constant:
            return False
        is_tested = is_tested_as_float([value], facts)
        steps = self._computed_from(parameter, self._indices) if is_tested or value.is_lost else ()
        is_index = any(isinstance(each, ins.Compute) and each.function.startswith("fpto") for each in steps)
        return is_index or (is_tested and self.is_compared(parameter))

    def _switches_on(self, parameter: Parameter) -> list[Switch]:
        if parameter.name not in self._switches:
            tests: set[Value | None] = {
                parameter.register,
                *(each.result for each in self._computed_from(parameter, set())),
            }
            decided = [each for block in self._kernel.blocks for each in _decided_at(block, tests)]
            places = frozenset(each.location[:2] for each in decided if not isinstance(each, ins.Pure))
            orders = any(each.effects().synchronises for each in decided)
            self._switches[parameter.name] = [Switch(parameter.name, None if orders else places)] * bool(places)
        return self._switches[parameter.name]

    def _computed_from(self, parameter: Parameter, others: set[Value]) -> Iterator[ins.Instruction]:
        """From it, constants and these other values alone."""
        found: set[Value] = {parameter.register}
        for each in self._arithmetic:
            operands = [operand for operand in each.operands() if not isinstance(operand, Constant)]
            is_own = not found.isdisjoint(operands) and all(x in found or x in others for x in operands)
            if is_own and each.result and not _tests_for_emptiness(each):
                found.add(each.result)
                yield each

    @cached_property
    def _arithmetic(self) -> list[ins.Instruction]:
        blocks = reverse_postorder(self._kernel.blocks[0], lambda block: block.successors)
        return [each for block in blocks for each in block.instructions if isinstance(each, _ARITHMETIC)]

    @cached_property
    def _indices(self) -> set[Value]:
        """The values that do not come from memory: arguments, places in the grid, counters, and what they give."""
        starts = (each for each in self._kernel.instructions() if isinstance(each, ins.Geometry | ins.Phi))
        found: set[Value] = {each.register for each in self._kernel.parameters}
        found.update(each.result for each in starts if each.result and each.result.type.kind == "int")
        for each in self._arithmetic:
            if each.result and all(isinstance(x, Constant) or x in found for x in each.operands()):
                found.add(each.result)
        return found

    @cached_property
    def _compared(self) -> set[Value]:
        return {
            side
            for each in self._arithmetic
            if isinstance(each, ins.Compare) or (isinstance(each, ins.Compute) and each.function.startswith("fcmp."))
            for side in each.operands()
        }


def _is_swapped_allocation(value: HostTerm) -> bool:
    """One of the allocations that a loop swaps, which is hardly null."""
    is_carried = value.op == "symbol" and value.value.carried and not value.value.may_be_null
    return bool(is_carried) and {origin.kind for origin in value.origins} == {"allocation"}


def _tests_for_emptiness(instruction: ins.Instruction) -> bool:
    """`if (n <= 0) return;` is no switch: a program does give its kernels work."""
    if not isinstance(instruction, ins.Compare) or instruction.op in ("eq", "ne"):
        return False
    return any(isinstance(each, Constant) and each.bits in (0, 1) for each in instruction.operands())


def _decided_at(block: ins.Block, tests: set[Value | None]) -> list[ins.Instruction]:
    """If the block branches on one of the tests, what only one of its arms leads to."""
    last = block.instructions[-1]
    if not isinstance(last, ins.Branch) or last.condition not in tests:
        return []
    one, other = (
        set(reverse_postorder(arm, lambda each: [] if each is block else each.successors)) for arm in block.successors
    )
    return [each for reached in one ^ other for each in reached.instructions]

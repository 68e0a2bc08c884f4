"""Says what memory the kernels that are launched from device code may use, their own children included.

Kernels may launch each other in a circle, so each starts out as using nothing, and all are read until none grows.
"""

from collections.abc import Callable
from typing import NamedTuple

from raceproof.core.errors import UndecidedError
from raceproof.frontend.llvm.layout import alignment_of, size_of
from raceproof.frontend.llvm.program import LlvmProgram
from raceproof.ir.kernel import Kernel
from raceproof.ir.passes.device_launches import usages, variable_name
from raceproof.ir.passes.placeholders import DeviceLaunch, Usage
from raceproof.ir.pointsto import PointsTo


class ChildUsage(NamedTuple):
    pointers: frozenset[tuple[int, Usage]] = frozenset()  # by each pointer's offset in the buffer of arguments
    variables: frozenset[tuple[str, Usage]] = frozenset()  # `LOADED` may be one
    is_understood: bool = True


class Children:
    def __init__(self, program: LlvmProgram, read: Callable[[str, "Children"], Kernel]) -> None:
        self._program = program
        self._read = read
        self._known: dict[str, ChildUsage] = {}
        self._is_growing = False

    def usage_of(self, symbol: str) -> ChildUsage:
        if symbol not in self._known:
            self._known[symbol] = ChildUsage()
            if not self._is_growing:
                self._grow()
        return self._known[symbol]

    def _grow(self) -> None:
        self._is_growing, before = True, None
        while before != self._known:
            before = dict(self._known)
            self._known.update({symbol: self._usage(symbol) for symbol, old in before.items() if old.is_understood})
        self._is_growing = False

    def argument_layout(self, symbol: str) -> tuple[list[int], int]:
        """Where each argument starts in the buffer, and the buffer's size."""
        starts, end = [], 0
        alignments = iter(self._program.alignments_by_value(symbol))
        for argument in self._program.function(symbol).arguments:
            alignment = alignment_of(argument.type) if argument.by_value is None else next(alignments)
            starts.append(end + -end % alignment)
            end = starts[-1] + size_of(argument.type if argument.by_value is None else argument.by_value)
        return starts, end

    def _usage(self, symbol: str) -> ChildUsage:
        try:
            child = self._read(symbol, self)
        except UndecidedError:
            return ChildUsage(is_understood=False)
        pointers, used, variables = PointsTo(child), set(), set[tuple[str, Usage]]()
        for each in child.instructions():
            if type(each) is DeviceLaunch:
                used |= {(target, usage) for pointer, usage in each.pointers for target in pointers.targets(pointer)}
                variables.update(each.variables)
            elif each.effects().unknown:
                return ChildUsage(is_understood=False)
            used.update(usages(each, pointers))
        starts, _ = self.argument_layout(symbol)
        offsets = {each.pointee: starts[each.position] + each.offset for each in child.parameters if each.pointee}
        variables |= {(variable_name(target), usage) for target, usage in used if target not in offsets}
        passed = frozenset((offsets[target], usage) for target, usage in used if target in offsets)
        return ChildUsage(passed, frozenset(variables))

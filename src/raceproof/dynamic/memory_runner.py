"""Runs witnesses with the checks for memory faults, each array having the length that the launch gives it.

The host's sizes become further integers of the launch, `bytes(p)` and `offset(p)`, tied to the rest by equations. So a
witness's lengths are completed, or refused, just as its arguments are. A length that nothing limits is not checked.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

from raceproof.core.expression import Expression, Name, Number, Operation, length_of
from raceproof.dynamic.emulator import AllocationExtent, Emulator, Limits, RunRecord
from raceproof.dynamic.emulator.instrumentation import instrumented
from raceproof.dynamic.launch_values import Valuation
from raceproof.dynamic.runner import PreparedRun, Runner
from raceproof.ir.buffers import HostBuffer
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import DIMENSION_NAMES, Launch
from raceproof.ir.lengths import MAX_BYTES, element_bytes, is_dynamic_shared, stated_lengths
from raceproof.ir.values import Allocation
from raceproof.results import Filling, Witness


def bytes_name(array: str) -> str:
    return f"bytes({array})"


def offset_name(array: str) -> str:
    return f"offset({array})"


def with_size_names(launch: Launch, kernel: Kernel) -> Launch:
    launch = launch.with_sizes()
    bounds, measured = dict(launch.host_variables), stated_lengths(kernel, launch)
    equations: list[Expression] = []

    def define(name: str, value: Expression | None, low: int, high: int) -> None:
        if value is not None:
            bounds[name] = (low, high)
            equations.append(Operation("==", (Name(name), value)))

    for array in kernel.allocations:
        size, length = Name(bytes_name(array.name)), length_of(array.name)
        if is_dynamic_shared(array) and launch.shared_bytes is None:
            define(size.name, launch.shared_size, 0, kernel.target.max_shared_bytes)
        elif array.is_argument and array.name not in launch.arrays and (buffer := launch.buffers.get(array.name)):
            define(size.name, buffer.remaining, -MAX_BYTES, MAX_BYTES)
            define(offset_name(array.name), buffer.offset, -MAX_BYTES, MAX_BYTES)
        if size.name in bounds and length.name in measured:
            equations.append(Operation("==", (length, Operation("/", (size, Number(element_bytes(array)))))))
    return replace(launch, host_variables=bounds, assumptions=(*launch.assumptions, *equations))


def with_sizes_of(witness: Witness, launch: Launch, kernel: Kernel) -> Launch:
    """For a saved witness, which stands in for the host code."""
    lengths, offsets = (
        {name: Number(size) for name, size in each.items()} for each in (witness.lengths, witness.offsets)
    )
    buffers = {name: HostBuffer(lengths.get(name), offsets.get(name)) for name in lengths | offsets}
    shared = (lengths.get(each.name) for each in kernel.allocations if is_dynamic_shared(each))
    return replace(launch, buffers=buffers, shared_size=next(shared, None))


class MemoryRunner(Runner):
    """Its launch must have been through `with_size_names`."""

    every_access = True

    @cached_property
    def emulator(self) -> Emulator:
        return Emulator(instrumented(self.runnable_kernel), self.rules)

    @cached_property
    def unsized(self) -> list[Allocation]:
        """The arrays whose size neither a declaration nor the user's own data gives."""
        return [
            each
            for each in self.kernel.allocations
            if each.size is None
            and self.arrays.holder(each.name) not in self.arrays.given
            and not (is_dynamic_shared(each) and self.launch.shared_bytes is not None)
        ]

    @cached_property
    def _zeroed(self) -> set[str]:
        named = (name for name, buffer in self.launch.buffers.items() if buffer.contents == "zero")
        return {self.arrays.holder(name) for name in named if name in self.arrays.by_name} - self.arrays.given.keys()

    def _sizes_in(self, witness: Witness) -> dict[str, int]:
        sizes = {offset_name(name): offset for name, offset in witness.offsets.items()}
        for name, size in witness.lengths.items():
            if array := self.arrays.by_name.get(name):
                sizes |= {bytes_name(name): size, length_of(name).name: size // element_bytes(array)}
        return {name: value for name, value in sizes.items() if name in self.constraints.bounds}

    def _prepared(self, witness: Witness, values: Valuation) -> PreparedRun:
        lengths, offsets = {}, {}
        for array in self.unsized:
            name = array.name
            if offset_name(name) in values.names:
                offsets[name] = values.names[offset_name(name)]
            if bytes_name(name) in values.names:
                lengths[name] = values.names[bytes_name(name)]
            elif length_of(name).name in values.names and (
                (name in witness.lengths and self.launch.buffers.get(name, HostBuffer()).may_be_shortest)
                or self._is_limited(length_of(name).name, values)
            ):
                lengths[name] = values.names[length_of(name).name] * element_bytes(array)
                offsets.setdefault(name, 0)
        zeros = [Filling(name, "constant", 0, 1) for name in sorted(self._zeroed)]
        witness = replace(
            witness,
            lengths=lengths,
            offsets=offsets,
            cells=tuple(each for each in witness.cells if self.arrays.holder(each.array) not in self._zeroed),
            fillings=(*(each for each in witness.fillings if each.array not in self._zeroed), *zeros),
        )
        return super()._prepared(witness, values)

    def _is_limited(self, length: str, values: Valuation) -> bool:
        """`length(x) == n` limits it. `length(x) >= n` does not, and so no access can be said to pass its end."""
        low, high = self.constraints.bounds[length]
        if low == high or length in self.fixed.names:
            return True
        given = {*DIMENSION_NAMES, *(each.name for each in self.kernel.parameters)}
        longest = {name: value for name, value in values.names.items() if name in given} | {length: high}
        key = tuple(longest.items())
        if key not in self._solved:
            self._solved[key] = self._solve(Valuation(longest, {}), values.names, ())
        return self._solved[key] is None

    def extents(self, witness: Witness) -> dict[str, AllocationExtent]:
        """By the name that a run knows each array by."""
        found: dict[str, AllocationExtent] = {}
        for array in self.unsized:
            holder = self.arrays.holder(array.name)
            before, length = found.get(holder, AllocationExtent())
            found[holder] = AllocationExtent(
                witness.offsets.get(array.name, before), witness.lengths.get(array.name, length)
            )
        return found

    def run(
        self,
        prepared: PreparedRun,
        emulator: Emulator | None = None,
        steps: int = Limits().steps,
        seconds: float = float("inf"),
        **options: Any,
    ) -> RunRecord:
        extents = self.extents(prepared.witness)
        for array in filter(is_dynamic_shared, self.unsized):
            options["shared_bytes"] = extents.pop(array.name).length
        return super().run(prepared, emulator, steps, seconds, extents=extents, tensor_values=True, **options)

"""Runs witnesses of one kernel and one launch in the emulator.

A witness may leave arguments and memory open. The runner completes it within the launch's assumptions, or refuses it,
so that every run is one that the verdict covers. It also records each limit that cuts a run short.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from raceproof.core import progress
from raceproof.core.expression import Expression
from raceproof.dynamic.emulator import Emulator, Limits, RunRecord, Schedule, Setup
from raceproof.dynamic.initial_memory import BrokenAssumptionError, InitialMemory, LaunchArrays
from raceproof.dynamic.launch_values import LaunchConstraints, Valuation
from raceproof.dynamic.taint import TEXTURES, Taint
from raceproof.ir import instructions as ins
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import DIMENSION_NAMES, Launch, Rules
from raceproof.ir.rewriting import rewritten
from raceproof.ir.scopes import Scope
from raceproof.ir.values import BOOL, Allocation, Constant
from raceproof.results import Witness

CUT_SHORT = "a run was cut short: "


class PreparedRun(NamedTuple):
    """A witness with every scalar set, and the memory that it stands for."""

    witness: Witness
    memory: InitialMemory
    tensors: Mapping[str, tuple[tuple[int | None, int | None], ...]] = {}  # as in `Setup`


@dataclass
class Shortfalls:
    """Notes on why runs may have missed a race, in order and without repeats."""

    interruptions: dict[str, None] = field(default_factory=dict)  # by the clock, a lack of memory or a crash
    caveats: dict[str, None] = field(default_factory=dict)  # those that are the same on every machine


class Runner:
    every_access = False  # see `Contention`

    def __init__(
        self,
        kernel: Kernel,
        launch: Launch,
        rules: Rules,
        deadline: float,
        hints: tuple[Expression, ...] = (),
        shortfalls: Shortfalls | None = None,
    ) -> None:
        """Open sizes and arguments get values that meet the `hints`, if the assumptions allow it."""
        self._hints = hints
        self.kernel, self.launch, self.rules, self.deadline = kernel, launch, rules, deadline
        self.taint = Taint(kernel, launch, rules, every_access=self.every_access)
        self.constraints = LaunchConstraints(kernel, launch)
        self.arrays = LaunchArrays(kernel, launch, self.taint.points_to, self.constraints)
        self.shortfalls = shortfalls or Shortfalls()
        self._solved: dict[object, Valuation | None] = {}

    @cached_property
    def emulator(self) -> Emulator:
        return Emulator(self.runnable_kernel, self.rules)

    @cached_property
    def runnable_kernel(self) -> Kernel:
        """If texture fetches reach an address or a branch, they all give zero.

        The emulator would make up a new value at each fetch, which no real texture does, so no race could be confirmed.
        """
        taint = self.taint
        if TEXTURES not in taint.inputs or TEXTURES not in taint.of(*taint.steering):
            return self.kernel
        zeros: dict[ins.Instruction, ins.Instruction | None] = {
            each: ins.Select(Constant(BOOL, 1), zero, zero, location=each.location, result=each.result)
            for each in taint.block_of
            if isinstance(each, ins.Arbitrary) and each.what == TEXTURES.name and each.result
            for zero in [Constant(each.result.type, 0)]
        }
        return rewritten(self.kernel, zeros)

    @cached_property
    def fixed(self) -> Valuation:
        return self.constraints.fixed()

    @cached_property
    def read_arrays(self) -> set[Allocation]:
        addresses = (address for each in self.kernel.instructions() for address in each.effects().reads)
        return {target for address in addresses for target in self.taint.points_to.targets(address)}

    @cached_property
    def needs_whole_grid(self) -> bool:
        return any(isinstance(each, ins.Barrier) and each.scope is Scope.GRID for each in self.kernel.instructions())

    def choose(self, wished: Mapping[str, int], fraction: float = 1.0) -> Witness | None:
        """A launch within the assumptions that is near the wish. `fraction` is the value of open float arguments."""
        needed = Valuation({}, self.arrays.known_items(self.fixed, ()))
        values = self._solve(needed, wished, self._hints)
        if values is None:
            return None
        bx, by, bz, gx, gy, gz = (values.names[name] for name in DIMENSION_NAMES)
        return Witness((bx, by, bz), (gx, gy, gz), self._arguments(values, {}, fraction), seed=self.rules.seed)

    def _solve(self, needed: Valuation, wished: Mapping[str, int], hints: tuple[Expression, ...]) -> Valuation | None:
        """Values that include `needed`, and are near `wished` and meet `hints` if they can. None if none was found."""
        constraints = self.constraints
        near = {name: min(max(wished.get(name, 1), low), high) for name, (low, high) in constraints.bounds.items()}
        guess = Valuation(near | self.fixed.names | needed.names, self.fixed.items | needed.items)
        if constraints.holds(guess) and all(map(guess.satisfies, hints)) and not (constraints.facts and guess.items):
            return guess
        from raceproof.dynamic.solving import solve

        found = solve(constraints, needed, near, hints)
        return found if found and constraints.holds(found) else None

    def _arguments(
        self, values: Valuation, given: Mapping[str, int | float], fraction: float
    ) -> dict[str, int | float]:
        arguments: dict[str, int | float] = {}
        for parameter in self.kernel.parameters:
            name = parameter.name
            if name not in values.names:
                arguments[name] = self.launch.arguments.get(name, given.get(name, fraction))
            elif not (parameter.pointee and values.names[name]):
                arguments[name] = values.names[name]
        return arguments

    def prepare(self, witness: Witness) -> PreparedRun:
        """Completes a witness. Raises BrokenAssumptionError if it is not a launch that the assumptions allow."""
        names = dict(zip(DIMENSION_NAMES, witness.block + witness.grid, strict=True))
        for parameter in self.kernel.parameters:
            if parameter.name in witness.arguments and parameter.name in self.constraints.bounds:
                value, (low, _) = int(witness.arguments[parameter.name]), self.constraints.bounds[parameter.name]
                wrapped = low + (value - low) % (1 << parameter.register.type.bits)
                names[parameter.name] = int(value != 0) if parameter.pointee else wrapped
        names |= self._sizes_in(witness)
        cells = tuple(filter(self.arrays.can_hold, witness.cells))
        key = (tuple(names.items()), cells)
        if key not in self._solved:
            items = self.arrays.known_items(Valuation(self.fixed.names | names, {}), cells)
            complete = all(each.name in names for each in self.kernel.parameters if each.register.type.kind == "int")
            self._solved[key] = self._solve(Valuation(names, items), {}, () if complete else self._hints)
        values = self._solved[key]
        if values is None:
            raise BrokenAssumptionError("its sizes, arguments or contents break an assumption")
        blocks = () if self.needs_whole_grid else witness.blocks
        witness = replace(
            witness, arguments=self._arguments(values, witness.arguments, 1.0), cells=cells, blocks=blocks
        )
        return self._prepared(witness, values)

    def _sizes_in(self, witness: Witness) -> dict[str, int]:
        """The names that the witness's lengths and offsets give a value to. Races do not depend on those."""
        return {}

    def _prepared(self, witness: Witness, values: Valuation) -> PreparedRun:
        return PreparedRun(witness, self.arrays.memory(values, witness.cells, witness.fillings), self._tensors(values))

    def _tensors(self, values: Valuation) -> dict[str, tuple[tuple[int | None, int | None], ...]]:
        def number(expression: Expression | None) -> int | None:
            try:
                return None if expression is None else values.of(expression)
            except (KeyError, ZeroDivisionError):
                return None

        return {
            name: tuple(zip(map(number, each.sizes), (each.element_bytes, *map(number, each.strides)), strict=True))
            for name, each in self.launch.tensor_maps.items()
        }

    def is_out_of_time(self) -> bool:
        """Also records an interruption if so, since the caller then leaves out runs that it would have made."""
        if late := time.monotonic() > self.deadline:
            self.shortfalls.interruptions[
                "runs were left out because the time limit was reached; try a larger --timeout"
            ] = None
        return late

    def run(
        self,
        prepared: PreparedRun,
        emulator: Emulator | None = None,
        steps: int = Limits().steps,
        seconds: float = float("inf"),
        **options: Any,
    ) -> RunRecord:
        """`options` are further fields of the emulator's Setup."""
        witness, memory, tensors = prepared
        counters = [each.name for each in self.arrays.counters if not witness.blocks]
        setup = Setup(
            witness.block,
            witness.grid,
            witness.arguments,
            memory.buffers,
            memory.cells,
            self.launch.aliases,
            options.pop("shared_bytes", self.launch.shared_bytes),
            witness.blocks,
            tensors=tensors,
            seed=witness.seed,
            schedule=Schedule(witness.order, witness.seed),
            limits=Limits(max(min(seconds, self.deadline - time.monotonic()), 0.01), steps),
            outputs={*memory.lengths, *counters, *options.pop("outputs", ())},
            **{"variables": True, **options},
        )
        record = (emulator or self.emulator).run(setup, lambda done: progress.report(done.blocks_done / done.blocks))
        if record.interruption:
            self.shortfalls.interruptions.setdefault(CUT_SHORT + record.interruption.reason)
        elif record.stop and record.stop.kind in ("steps", "memory", "launch"):
            self.shortfalls.caveats.setdefault(CUT_SHORT + record.stop.reason)
        return record

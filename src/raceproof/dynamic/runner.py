"""Runs witnesses of one kernel and launch, and decides which of a run's conflicts count as findings."""

import struct
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from raceproof import progress
from raceproof.dynamic.contents import Arrays, BrokenAssumptionError, Memory
from raceproof.dynamic.effects import synchronises, touches
from raceproof.dynamic.emulator import Conflict, Divergence, Emulator, Limits, Run, Schedule, Setup, to_finding
from raceproof.dynamic.outcome import Outcome
from raceproof.dynamic.preconditions import launch_hints
from raceproof.dynamic.rewriting import rewritten
from raceproof.dynamic.scalars import Constraints, Valuation
from raceproof.dynamic.taint import TEXTURES, Inputs, Taint
from raceproof.explanations import Observed, explained
from raceproof.ir import instructions as ins
from raceproof.ir.kernel import Kernel
from raceproof.ir.naming import element_name
from raceproof.ir.values import BOOL, Constant
from raceproof.launch import DIMENSION_NAMES, Launch, Rules
from raceproof.results import ApproximationClass, Cell, Filling, Finding, Witness

_CLASSES: dict[tuple[bool, bool], ApproximationClass] = {
    (False, False): "CIDI", (True, False): "CDDI", (False, True): "CIDD", (True, True): "CDDD",
}  # fmt: skip
_FLOAT_FORMATS = {2: "<e", 4: "<f", 8: "<d"}

MAX_FINDINGS = 24  # an unrolled kernel can race on hundreds of pairs of lines


class Trial(NamedTuple):
    """A witness with every scalar set, and the memory that it stands for."""

    witness: Witness
    memory: Memory


class Runner:
    def __init__(self, kernel: Kernel, launch: Launch, rules: Rules, deadline: float) -> None:
        self.kernel, self.launch, self.rules, self.deadline = kernel, launch, rules, deadline
        self.taint = Taint(kernel, launch, rules)
        self.constraints = Constraints(kernel, launch)
        self.arrays = Arrays(kernel, launch, self.taint.points_to, self.constraints)
        self._solved: dict[object, Valuation | None] = {}

    @cached_property
    def emulator(self) -> Emulator:
        """Textures that steer the kernel hold zeros: unlike a new value at each fetch, a real launch can have that."""
        taint = self.taint
        addresses = (value for each in taint.block_of for touch in touches(each) for value in touch.operands)
        steered = (block for each, block in taint.block_of.items() if taint.effects.matters(each))
        if TEXTURES not in taint.inputs or TEXTURES not in taint.of(*addresses, *steered):
            return Emulator(self.kernel, self.rules)
        zeros: dict[ins.Instruction, ins.Instruction | None] = {
            each: ins.Select(Constant(BOOL, 1), zero, zero, location=each.location, result=each.result)
            for each in taint.block_of
            if isinstance(each, ins.Arbitrary) and each.what == TEXTURES.name and each.result
            for zero in [Constant(each.result.type, 0)]
        }
        return Emulator(rewritten(self.kernel, zeros), self.rules)

    @cached_property
    def fixed(self) -> Valuation:
        return self.constraints.fixed()

    @cached_property
    def needs_whole_grid(self) -> bool:
        return any(isinstance(each, ins.Barrier) and each.scope == "grid" for each in self.kernel.instructions())

    def choose(self, wished: Mapping[str, int], fraction: float = 1.0) -> Witness | None:
        """A launch within the assumptions that is near the wish. `fraction` is the value of open float arguments."""
        needed = Valuation({}, self.arrays.known_items(self.fixed, ()))
        values = self.constraints.solve(needed, wished, launch_hints(self.taint))
        if values is None:
            return None
        bx, by, bz, gx, gy, gz = (values.names[name] for name in DIMENSION_NAMES)
        return Witness((bx, by, bz), (gx, gy, gz), self._arguments(values, {}, fraction), seed=self.rules.seed)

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

    def prepare(self, witness: Witness) -> Trial:
        """Completes a witness. Raises BrokenAssumptionError if it is not a launch that the assumptions allow."""
        names = dict(zip(DIMENSION_NAMES, witness.block + witness.grid, strict=True))
        for parameter in self.kernel.parameters:
            if parameter.name in witness.arguments and parameter.name in self.constraints.bounds:
                value, (low, _) = int(witness.arguments[parameter.name]), self.constraints.bounds[parameter.name]
                wrapped = low + (value - low) % (1 << parameter.register.type.bits)
                names[parameter.name] = int(value != 0) if parameter.pointee else wrapped
        cells = tuple(filter(self.arrays.can_hold, witness.cells))
        key = (tuple(names.items()), cells)
        if key not in self._solved:
            items = self.arrays.known_items(Valuation(self.fixed.names | names, {}), cells)
            complete = all(each.name in names for each in self.kernel.parameters if each.register.type.kind == "int")
            hints = () if complete else launch_hints(self.taint)
            self._solved[key] = self.constraints.solve(Valuation(names, items), {}, hints)
        values = self._solved[key]
        if values is None:
            raise BrokenAssumptionError("its sizes, arguments or contents break an assumption")
        blocks = () if self.needs_whole_grid else witness.blocks
        witness = replace(
            witness, arguments=self._arguments(values, witness.arguments, 1.0), cells=cells, blocks=blocks
        )
        return Trial(witness, self.arrays.memory(values, cells, witness.fillings))

    def run(self, trial: Trial, emulator: Emulator | None = None, seconds: float = float("inf"), **options: Any) -> Run:
        witness, memory = trial
        counters = [each.name for each in self.arrays.counters if not witness.blocks]
        setup = Setup(
            witness.block,
            witness.grid,
            witness.arguments,
            memory.buffers,
            memory.cells,
            self.launch.aliases,
            self.launch.shared_bytes,
            witness.blocks,
            seed=witness.seed,
            schedule=Schedule(witness.order, witness.seed),
            limits=Limits(seconds=max(min(seconds, self.deadline - time.monotonic()), 0.01)),
            outputs={*memory.lengths, *counters, *options.pop("outputs", ())},
            **{"variables": True, **options},
        )
        return (emulator or self.emulator).run(setup, lambda done: progress.report(done.blocks_done / done.blocks))

    def judge(self, trial: Trial, run: Run) -> Outcome:
        """The findings of a run of the kernel itself."""
        if array := self.arrays.overran(trial.memory, run.outputs):
            return Outcome(stopped=f"the run used more of {array} than could be filled within the assumptions")
        found: list[Conflict | Divergence] = [*([run.divergence] if run.divergence else []), *run.races]
        findings: list[Finding] = []
        alarms: list[Finding] = []
        for each in found:
            if len(findings) == MAX_FINDINGS:
                break
            finding = self.describe(each, trial)
            if self._is_doubtful(each, run):
                alarms.append(replace(finding, confirmed=False, replayed=False))
            else:
                findings.append(finding)
        notes = [*self._invented(found, trial.witness.fillings)]
        if not run.stop:
            notes += [
                f"{each.name} is taken to start at its initialiser, and the kernel does not restore it"
                for each in sorted(self.arrays.counters, key=lambda each: each.name)
                if each.name in run.outputs and run.outputs[each.name].data != each.initial
            ]
        stopped = str(run.stop) if run.stop and not run.divergence else None
        return Outcome(tuple(findings), tuple(notes), stopped, tuple(alarms))

    def _steering(self, found: Conflict | Divergence) -> tuple[list[Any], list[Any]]:
        """What decides whether the two sides run, and where they access."""
        sides = (found.first.instruction, found.second.instruction)
        control = [self.taint.block_of[side] for side in sides]
        return control, [value for side in sides for touch in touches(side) for value in touch.operands]

    def _is_doubtful(self, found: Conflict | Divergence, run: Run) -> bool:
        """Whether a value that the run made up, and that no real launch need have, may have led to this."""
        taint = self.taint
        control, addresses = self._steering(found)
        ordering = [each for each in taint.block_of if synchronises(each) or isinstance(each, ins.Fence)]
        steering = taint.of(
            *control,
            *addresses,
            *(taint.block_of[each] for each in ordering),
            *(each.mask for each in ordering if isinstance(each, ins.WarpOperation)),
        )
        if run.invented and any(each.kind == "arbitrary" for each in steering - {TEXTURES}):
            return True
        if not run.unchecked_assumptions:
            return False
        others = [each.value for each in taint.block_of if isinstance(each, ins.OtherThread)]
        return bool(_data(steering) & taint.of(*others))

    def describe(self, found: Conflict | Divergence, trial: Trial) -> Finding:
        taint, witness = self.taint, trial.witness
        control, addresses = self._steering(found)
        by_control, by_address = _data(taint.of(*control)), _data(taint.of(*addresses))
        approximated = taint.variables_reaching([*control, *addresses], by_control | by_address)
        values = {**witness.arguments, **dict(self._cell_value(cell) for cell in witness.cells)}
        finding = to_finding(found, witness, values)
        if isinstance(found, Conflict):
            exited = found.first.thread if found.left_early else None
            observed = Observed(found.first.instruction, found.second.instruction, exited)
            finding = explained(finding, self.kernel, observed)
        first, second = (
            replace(access, approximated=frozenset(approximated).intersection(access.values))
            for access in finding.accesses
        )
        kind = _CLASSES[bool(by_control), bool(by_address)]
        return replace(finding, accesses=(first, second), approximation_class=kind, approximated=tuple(approximated))

    def _cell_value(self, cell: Cell) -> tuple[str, int | float]:
        array = self.arrays.by_name[cell.array]
        raw, element = cell.bits.to_bytes(cell.size, "little"), array.element
        fields = [each for each in element.fields if each.offset == cell.offset % element.size] if element else []
        name = element_name(array, cell.offset)
        if fields and fields[0].type.kind == "float" and fields[0].type.size == cell.size:
            return name, struct.unpack(_FLOAT_FORMATS[cell.size], raw)[0]
        return name, int.from_bytes(raw, "little", signed=bool(fields and fields[0].signed))

    def _invented(self, found: list[Conflict | Divergence], fillings: tuple[Filling, ...]) -> list[str]:
        steering = self.taint.of(*(node for each in found for nodes in self._steering(each) for node in nodes))
        names = {each.allocation.name for each in steering if each.kind == "contents" and each.allocation}
        assumed = {self.arrays.holder(fact.array) for fact in self.constraints.facts}
        return [
            f"the run filled {each.array} with "
            + ("values that meet its assumptions" if each.array in assumed else _in_words(each))
            for each in fillings
            if each.array in names
        ] + ["the run filled every texture with zeros"] * (TEXTURES in steering)


def _data(inputs: Inputs) -> Inputs:
    """The inputs that the static engine would approximate."""
    return frozenset(each for each in inputs if each.kind not in ("integer", "float", "null", "address"))


def _in_words(filling: Filling) -> str:
    if filling.kind == "constant":
        return f"the value {filling.low}"
    if filling.kind in ("iota", "ascending"):
        return f"{filling.low}, {filling.low + filling.step}, {filling.low + 2 * filling.step} and so on"
    return f"random values (integers from {filling.low} to {filling.high - 1})"

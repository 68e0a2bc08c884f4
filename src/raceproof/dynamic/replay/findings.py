"""Turns the conflicts of a run into findings.

A conflict is confirmed only if a real launch has it too. One that may come from a value that the emulator made up, or
from its rounding of floats, stays an unconfirmed alarm.
"""

import struct
from dataclasses import replace
from itertools import chain
from typing import Any

from raceproof.dynamic.contention import placing
from raceproof.dynamic.emulator import Divergence, ObservedAccess, ObservedConflict, RunRecord
from raceproof.dynamic.initial_memory import field_at
from raceproof.dynamic.outcome import ReplayOutcome
from raceproof.dynamic.replay.nudging import Nudger
from raceproof.dynamic.runner import PreparedRun, Runner
from raceproof.dynamic.taint import ROUNDING, TEXTURES, Inputs
from raceproof.ir import instructions as ins
from raceproof.ir.naming import element_name
from raceproof.results import Access, ApproximationClass, Cell, Filling, Finding, Witness
from raceproof.wording.races import Observed, explained

_CLASSES: dict[tuple[bool, bool], ApproximationClass] = {
    (False, False): "CIDI", (True, False): "CDDI", (False, True): "CIDD", (True, True): "CDDD",
}  # fmt: skip
_FLOAT_FORMATS = {2: "<e", 4: "<f", 8: "<d"}

MAX_FINDINGS = 24  # an unrolled kernel can race on hundreds of pairs of lines
_ROUNDING_DOUBT = "a run showed this, but it depends on how floats are rounded, and a GPU may round them differently"


class Judge:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._nudger = Nudger(runner)

    def outcome(self, prepared: PreparedRun, run: RunRecord) -> ReplayOutcome:
        """The findings of a run of the kernel itself."""
        runner = self._runner
        touched = {name: range(start, start + len(data)) for name, (start, data) in run.outputs.items()}
        if array := runner.arrays.overran(prepared.memory, touched):
            return ReplayOutcome(stopped=f"the run used more of {array} than could be filled within the assumptions")
        found: list[ObservedConflict | Divergence] = [*([run.divergence] if run.divergence else []), *run.races]
        certain = self._certain(found, prepared, run)
        findings = [describe(runner, each, prepared) for each in certain[:MAX_FINDINGS]]
        doubtful = [
            describe(runner, each, prepared) for each in [each for each in found if each not in certain][:MAX_FINDINGS]
        ]
        alarms = [replace(each, confirmed=False, replayed=False) for each in doubtful]
        stopped = str(run.stop) if run.stop and not run.divergence else None
        return ReplayOutcome(tuple(findings), _notes(runner, found, prepared, run), stopped, tuple(alarms))

    def _certain(
        self, found: list[ObservedConflict | Divergence], prepared: PreparedRun, run: RunRecord
    ) -> list[ObservedConflict | Divergence]:
        """Those that a real launch has too."""
        taint = self._runner.taint
        ordering = [each for each in taint.block_of if taint.contention.must_meet(each) or isinstance(each, ins.Fence)]
        by_order = taint.of(*map(taint.block_of.get, ordering), *chain(*(each.effects().partners for each in ordering)))
        steered = [(each, by_order | taint.of(*chain(*_steering(self._runner, each)))) for each in found]
        real = [(each, inputs) for each, inputs in steered if not rests_on_invention(self._runner, inputs, run)]
        by_floats = [each for each, inputs in real if ROUNDING in inputs]
        robust = self._nudger.surviving(by_floats, prepared, run.steps)
        if by_floats and not robust:
            self._runner.shortfalls.caveats[f"{by_floats[0].second.instruction.location}: {_ROUNDING_DOUBT}"] = None
        return [each for each, inputs in real if ROUNDING not in inputs or each in robust]


def _notes(
    runner: Runner, found: list[ObservedConflict | Divergence], prepared: PreparedRun, run: RunRecord
) -> tuple[str, ...]:
    steering = runner.taint.of(*(node for each in found for nodes in _steering(runner, each) for node in nodes))
    notes = filling_notes(runner, steering, prepared.witness.fillings)
    notes += [each.value for each in run.allowances if not found]
    if not run.stop:
        notes += [
            f"{each.name} is taken to start at its initialiser, and the kernel does not restore it"
            for each in sorted(runner.arrays.counters, key=lambda each: each.name)
            if each.name in run.outputs and run.outputs[each.name].data != each.initial
        ]
    return tuple(notes)


def _steering(runner: Runner, found: ObservedConflict | Divergence) -> tuple[list[Any], list[Any]]:
    """What decides whether the two sides run, and where they access."""
    sides = (found.first.instruction, found.second.instruction)
    control = [runner.taint.block_of[side] for side in sides if side in runner.taint.block_of]
    return control, placing(sides)


def rests_on_invention(runner: Runner, steering: Inputs, run: RunRecord) -> bool:
    """Whether a value that the run made up, and that no real launch need have, is among these inputs."""
    taint = runner.taint
    if run.invented and any(each.kind == "arbitrary" for each in steering - {TEXTURES}):
        return True
    if not run.unchecked_assumptions:
        return False
    others = [each.value for each in taint.block_of if isinstance(each, ins.OtherThread)]
    return bool(_data(steering) & taint.of(*others))


def describe(runner: Runner, found: ObservedConflict | Divergence, prepared: PreparedRun) -> Finding:
    finding = classified(runner, to_finding(found, prepared.witness), *_steering(runner, found))
    if isinstance(found, ObservedConflict):
        exited = found.first.thread if found.left_early else None
        observed = Observed(
            found.first.instruction, found.second.instruction, exited, found.hazard, found.second.mode != "read"
        )
        finding = explained(finding, runner.kernel, observed)
    return finding


def classified(runner: Runner, finding: Finding, control: list[Any], addresses: list[Any]) -> Finding:
    """With its witness's values, and with the data that decides whether its accesses run and where they go."""
    taint, witness = runner.taint, finding.witness
    assert witness
    by_control, by_address = _data(taint.of(*control)), _data(taint.of(*addresses))
    approximated = taint.variables_reaching([*control, *addresses], by_control | by_address)
    accesses = (
        replace(each, approximated=frozenset(approximated).intersection(each.values)) for each in finding.accesses
    )
    return replace(
        finding,
        accesses=tuple(accesses),
        approximation_class=_CLASSES[bool(by_control), bool(by_address)],
        approximated=tuple(approximated),
        values={**witness.arguments, **dict(_cell_value(runner, cell) for cell in witness.cells)},
    )


def _cell_value(runner: Runner, cell: Cell) -> tuple[str, int | float]:
    array = runner.arrays.by_name[cell.array]
    raw, field = cell.bits.to_bytes(cell.size, "little"), field_at(array, cell.offset)
    name = element_name(array, cell.offset)
    if field and field.type.kind == "float" and field.type.size == cell.size:
        return name, struct.unpack(_FLOAT_FORMATS[cell.size], raw)[0]
    return name, int.from_bytes(raw, "little", signed=bool(field and field.signed))


def filling_notes(runner: Runner, steering: Inputs, fillings: tuple[Filling, ...]) -> list[str]:
    """How the run filled the arrays that are among these inputs."""
    names = {each.allocation.name for each in steering if each.kind == "contents" and each.allocation}
    assumed = {runner.arrays.holder(fact.array) for fact in runner.constraints.facts}
    return [
        f"the run filled {each.array} with "
        + ("values that meet its assumptions" if each.array in assumed else _in_words(each))
        for each in fillings
        if each.array in names
    ] + ["the run filled every texture with zeros"] * (TEXTURES in steering)


def _data(inputs: Inputs) -> Inputs:
    """The inputs that the static engine would approximate."""
    return frozenset(each for each in inputs if each.kind not in ("integer", "float", "null", "address", "rounding"))


def _in_words(filling: Filling) -> str:
    if filling.kind == "constant":
        return f"the value {filling.low}"
    if filling.kind in ("iota", "ascending"):
        return f"{filling.low}, {filling.low + filling.step}, {filling.low + 2 * filling.step} and so on"
    return f"random values (integers from {filling.low} to {filling.high - 1})"


def to_finding(found: ObservedConflict | Divergence, witness: Witness | None = None) -> Finding:
    """It is confirmed and replayed unless it involves a probe."""
    conflict = found if isinstance(found, ObservedConflict) else None
    happened = not (conflict and conflict.probed)
    first, second = _access(found.first), _access(found.second)
    return Finding(
        kind="race" if conflict else "divergence",
        accesses=(second, first) if first.mode == "read" else (first, second),
        confirmed=happened,
        replayed=happened,
        array=conflict.allocation.name if conflict else None,
        element=element_name(conflict.allocation, conflict.offset) if conflict else None,
        witness=witness,
        explanations=(found.reason,) if isinstance(found, Divergence) else (),
        forbidden=isinstance(found, Divergence) and found.forbidden,
        endless=isinstance(found, Divergence) and found.endless,
    )


def _access(side: ObservedAccess) -> Access:
    return Access(side.instruction.location, side.mode, side.thread, side.block, side.values)

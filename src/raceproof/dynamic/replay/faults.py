"""Turns the memory faults of a run into findings, and searches for a run that has one.

A fault is confirmed only if a real launch has it too. So it must not rest on a value that the emulator made up, on its
rounding of floats, on what an earlier overrun read, or on a length or an address that nothing states.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from raceproof.dynamic.contention import placing
from raceproof.dynamic.emulator import Emulator, ObservedFault, RunRecord
from raceproof.dynamic.memory_runner import MemoryRunner
from raceproof.dynamic.outcome import ReplayOutcome
from raceproof.dynamic.replay import guesses
from raceproof.dynamic.replay.findings import MAX_FINDINGS, classified, filling_notes, rests_on_invention
from raceproof.dynamic.replay.nudging import steps_to_repeat
from raceproof.dynamic.replay.search import RunSearch
from raceproof.dynamic.rounding import tolerances
from raceproof.dynamic.runner import PreparedRun
from raceproof.dynamic.taint import ROUNDING, Inputs
from raceproof.ir import instructions as ins
from raceproof.ir.lengths import is_dynamic_shared, taken_in_bounds
from raceproof.ir.pointsto import LOADED
from raceproof.ir.values import Allocation
from raceproof.results import Access, Finding, Label, Witness
from raceproof.wording.faults import FaultyAccess, worded

_USES = {
    "branch": "the value decides a branch here",
    "address": "the value decides an address here",
    "store": "the value is stored in global memory here",
}
_FAR = 1 << 40


class FaultJudge:
    def __init__(self, runner: MemoryRunner) -> None:
        self._runner = runner

    def outcome(self, prepared: PreparedRun, run: RunRecord) -> ReplayOutcome:
        runner, witness = self._runner, prepared.witness
        touched = {array.name: range(span.low, span.high) for array, span in run.spans.items()}
        if array := runner.arrays.overran(prepared.memory, touched):
            return ReplayOutcome(stopped=f"the run used more of {array} than could be filled within the assumptions")
        certain, doubtful, overrun = list[ObservedFault](), list[ObservedFault](), set[Allocation]()
        for fault in run.faults:
            inputs = self._deciding(fault)
            follows_overrun = any(each.allocation in overrun for each in inputs if each.kind != "null") or (
                fault.kind == "uninitialised" and fault.allocation in overrun
            )
            if not follows_overrun and self._is_stated(fault, witness):
                is_real = not (rests_on_invention(runner, inputs, run) or self._may_be_padding(fault))
                is_real = is_real and (ROUNDING not in inputs or self._survives_rounding(fault, prepared, run.steps))
                (certain if is_real else doubtful).append(fault)
            if fault.kind == "out-of-bounds":
                overrun |= {fault.allocation} if fault.allocation else self._targets(fault)
        findings = [replace(self.finding(each, witness), confirmed=True, replayed=True) for each in certain]
        notes = filling_notes(runner, frozenset().union(*map(self._deciding, certain)), witness.fillings)
        unexplained = overrun and not (certain or doubtful)
        stopped = str(run.stop) if run.stop else "the run left an array of no stated length" if unexplained else None
        alarms = [self.finding(each, witness) for each in doubtful]
        return ReplayOutcome(tuple(findings[:MAX_FINDINGS]), tuple(notes), stopped, tuple(alarms[:MAX_FINDINGS]))

    def _steering(self, fault: ObservedFault) -> tuple[list[object], list[object]]:
        """What decides whether the access and the use of its value run, and where it goes."""
        block_of, instruction = self._runner.taint.block_of, fault.access.instruction
        lanes = instruction.arguments[1:] if isinstance(instruction, ins.WarpOperation) else []
        return [block_of[each] for each in (instruction, fault.use) if each in block_of], [
            *placing([instruction]),
            *lanes,
        ]

    def _deciding(self, fault: ObservedFault) -> Inputs:
        control, addresses = self._steering(fault)
        taint = self._runner.taint
        # An unwritten read also rests on all the writes that went elsewhere.
        writes = [
            each
            for each in (taint.block_of if fault.kind == "uninitialised" else ())
            if any(fault.allocation in taint.points_to.targets(address) for address in each.effects().writes)
        ]
        return taint.of(*control, *addresses, *map(taint.block_of.get, writes), *placing(writes))

    def _targets(self, fault: ObservedFault) -> set[Allocation]:
        effects = fault.access.instruction.effects()
        addresses = effects.reads if fault.access.mode == "read" else effects.writes
        return {target for address in addresses for target in self._runner.taint.points_to.targets(address)}

    def _may_be_padding(self, fault: ObservedFault) -> bool:
        """A run knows neither the member of a union that is in use nor the fields of a struct in PTX."""
        if fault.used_as != "store" or fault.use is None:
            return False
        if fault.allocation and fault.allocation.may_hide_padding:
            return True
        pointers = self._runner.taint.points_to
        targets = [target for address in fault.use.effects().writes for target in pointers.targets(address)]
        return all(each and each.element and each.element.has_uneven_union for each in (fault.allocation, *targets))

    def _is_stated(self, fault: ObservedFault, witness: Witness) -> bool:
        """Whether the launch says enough of the array for this to be a fault."""
        runner, array = self._runner, fault.allocation
        if fault.kind == "uninitialised":
            return True
        extents, exempt = runner.extents(witness), set(map(runner.arrays.holder, taken_in_bounds(runner.launch)))

        def has_end(each: Allocation) -> bool:
            return each.name not in exempt and (each not in runner.unsized or extents[each.name].length is not None)

        if array is None:
            if not runner.taint.points_to.from_window.isdisjoint(fault.access.instruction.effects().addresses):
                return False  # a run lays out the shared window in its own way
            # A null pointer that the launch passes, a number used as an address, or a huge index.
            inputs = runner.taint.of(*placing([fault.access.instruction]))
            nulls = {each for each in self._targets(fault) if witness.arguments.get(each.name) == 0}
            if nulls:
                return all(each.name in runner.fixed.names for each in nulls)
            return all(not inputs if each is LOADED else has_end(each) for each in self._targets(fault))
        if array not in runner.kernel.allocations:
            return False  # the emulator made it up, for a pointer that it found in memory
        targets = self._targets(fault)
        if LOADED in targets and (array not in targets or abs(fault.offset) >= _FAR):
            return False  # a pointer from memory that did not come from this array, though it is the nearest
        if fault.kind == "misaligned":
            return True
        starts = array.name not in exempt and (is_dynamic_shared(array) or array.name in witness.offsets)
        return has_end(array) or (starts and fault.offset < 0)

    @cached_property
    def _nudging(self) -> Emulator:
        runner = self._runner
        inexact = tolerances(runner.kernel, runner.taint.computations_reaching(runner.taint.steering))
        return Emulator(runner.emulator.kernel, runner.rules, tolerances=inexact)

    def _survives_rounding(self, fault: ObservedFault, prepared: PreparedRun, steps: int) -> bool:
        """Whether it also happens with every inexact float moved up, and with every one moved down."""
        line = fault.access.instruction.location[:2]
        for up in (True, False):
            nudges = dict.fromkeys(self._nudging.tolerances, up)
            run = self._runner.run(prepared, self._nudging, steps_to_repeat(steps), nudges=nudges, sought=[line])
            if not any((each.kind, each.access.instruction.location[:2]) == (fault.kind, line) for each in run.faults):
                return False
        return True

    def finding(self, fault: ObservedFault, witness: Witness) -> Finding:
        """It is not confirmed."""
        runner, side, array = self._runner, fault.access, fault.allocation
        before, length = runner.extents(witness).get(array.name if array else "", (None, None))
        if array and array.name in runner.arrays.given and array.is_argument:
            length = runner.arrays.given[array.name].nbytes
        elif array and is_dynamic_shared(array) and runner.launch.shared_bytes is not None:
            length = runner.launch.shared_bytes
        access = Access(side.instruction.location, side.mode, side.thread, side.block, side.values)
        use = Label(fault.use.location, _USES[fault.used_as]) if fault.use and fault.used_as else None
        faulty = FaultyAccess(
            fault.kind, access, array, fault.offset, fault.size, length, before or 0, fault.alignment, use
        )
        return classified(runner, replace(worded(faulty, runner.launch), witness=witness), *self._steering(fault))


class FaultSearch(RunSearch):
    def __init__(self, runner: MemoryRunner) -> None:
        super().__init__(runner, FaultJudge(runner).outcome)

    @cached_property
    def _deciding_inputs(self) -> Inputs:
        taint = self.runner.taint
        choices = (each.condition for each in taint.block_of if isinstance(each, ins.Branch | ins.Select | ins.Assume))
        return taint.of(*taint.steering, *choices)

    def _wishes(self) -> Iterator[dict[str, int]]:
        wishes = guesses.ragged_launches(self.runner.kernel, self.runner.fixed.names)
        return map(dict, dict.fromkeys(tuple(each.items()) for each in wishes))

    def _variants(self, witness: Witness) -> Iterator[Witness]:
        """The schedule seldom decides a fault, so it is mostly the contents that vary."""
        yield witness if witness.fillings else replace(witness, fillings=self._fillings[0])
        if any(each.kind == "contents" for each in self._deciding_inputs):
            yield from (replace(witness, fillings=fillings) for fillings in self._fillings[1:])
        yield replace(witness, fillings=witness.fillings or self._fillings[0], order="reverse")

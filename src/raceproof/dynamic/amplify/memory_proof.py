"""Turns one run without a memory fault into a proof for all data.

    tile[t] = in[t];  __syncthreads();  out[t] = tile[63 - t];

Once the launch fixes every input that reaches an address, all runs touch the same bytes, so this run's bounds and
alignments are theirs. Where no branch depends on data, they also carry unwritten bits along the same ways, and the run
follows those with data taken at its worst (see `instrumented`). Where one does, the skeleton runs both of its sides,
and then no unwritten byte may be read at all.

The run gives each array all the room that it wants. What it used is then compared with the array's length.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from raceproof.core.errors import UndecidedError
from raceproof.core.expression import Expression, Name, Number, Operation, length_of, show
from raceproof.dynamic.amplify.proof import PROOF_SHARE, Amplifier
from raceproof.dynamic.amplify.skeleton import Skeleton
from raceproof.dynamic.emulator import Emulator, RunRecord
from raceproof.dynamic.emulator.instrumentation import instrumented
from raceproof.dynamic.emulator.outcome import TouchedSpan
from raceproof.dynamic.initial_memory import BrokenAssumptionError
from raceproof.dynamic.launch_values import LaunchConstraints
from raceproof.dynamic.memory_runner import MemoryRunner, bytes_name, offset_name
from raceproof.dynamic.outcome import ReplayOutcome
from raceproof.dynamic.rounding import tolerances
from raceproof.dynamic.runner import PreparedRun
from raceproof.dynamic.taint import UNDEFINED, Inputs
from raceproof.ir import instructions as ins
from raceproof.ir.buffers import HostBuffer
from raceproof.ir.lengths import element_bytes, taken_in_bounds
from raceproof.ir.values import Allocation
from raceproof.results import Witness

_ALWAYS_KEPT = ("integer", "uninitialised")


@dataclass(frozen=True)
class MemoryProof:
    proved: bool = False  # no memory fault for any value of what the launch leaves open, if `conditions` hold
    conditions: tuple[str, ...] = ()  # the lengths that it needs and that nothing states
    assumptions: tuple[str, ...] = ()  # what it takes as given, beyond the launch
    outcome: ReplayOutcome = field(default_factory=ReplayOutcome)
    reason: str | None = None  # why there is no proof


class _RefutedError(Exception):
    """The run had a fault, which this witness may show in the kernel itself."""

    def __init__(self, witness: Witness, place: object) -> None:
        self.witness, self.place = witness, place


class MemoryAmplifier:
    def __init__(self, runner: MemoryRunner) -> None:
        self._runner, self._taint = runner, runner.taint
        self._amplifier = Amplifier(runner)
        self._invariance = self._amplifier.invariance
        fixed = filter(self._amplifier.is_fixed, self._taint.inputs)
        self._kept: Inputs = self._invariance.required | {each for each in fixed if each.kind in _ALWAYS_KEPT}

    def amplify(self, replay: Callable[[Witness], ReplayOutcome]) -> MemoryProof:
        if reason := self._amplifier.obstacle():
            return MemoryProof(reason=reason)
        try:
            witness = self._runner.choose({})
            if witness is None:
                return MemoryProof(reason="no values were found that meet the assumptions")
            return self._prove(self._runner.prepare(witness))
        except (BrokenAssumptionError, UndecidedError) as problem:
            return MemoryProof(reason=str(problem))
        except _RefutedError as refuted:
            reason = f"{refuted.place}: there may be a fault here for data that was not tried"
            return MemoryProof(outcome=replay(refuted.witness), reason=reason)

    def _prove(self, prepared: PreparedRun) -> MemoryProof:
        runner, witness = self._runner, prepared.witness
        offsets = {
            name: offset
            for name, offset in witness.offsets.items()
            if offset_name(name) in runner.fixed.names or offset_name(name) not in runner.constraints.bounds
        }
        run = self._clean_run(prepared._replace(witness=replace(witness, lengths={}, offsets=offsets)))
        self._check_contents(run)
        exempt = set(map(runner.arrays.holder, taken_in_bounds(runner.launch)))
        conditions, assumptions = [], []
        for array, span in run.spans.items():
            if array.is_argument:
                self._check_alignment(array, span, offsets)
            elif span.alignment > array.alignment:
                assumptions.append(f"{array.name} starts {span.alignment}-byte aligned")
            if array in runner.unsized and array.name not in exempt:
                conditions += self._conditions(array, span, witness, array.name in offsets)
        given = {each.allocation.name for each in self._kept if each.kind == "contents" and each.allocation}
        assumptions += [f"{name} holds the given array" for name in sorted(given) if name in runner.arrays.given]
        return MemoryProof(True, tuple(conditions), tuple(assumptions))

    def _clean_run(self, prepared: PreparedRun) -> RunRecord:
        """Raises UndecidedError unless it stands for all runs."""
        taint, runner = self._taint, self._runner
        shuffles = [
            each for each in taint.block_of if isinstance(each, ins.WarpOperation) and each.op.startswith("shuffle")
        ]
        if each := next((each for each in shuffles if self._varies(*each.arguments[1:]) or not each.mask), None):
            raise UndecidedError("data or timing decides which lane this shuffle reads", each.location)
        branches = [each for each in taint.block_of if isinstance(each, ins.Branch)]
        on_data = next((each for each in branches if self._varies(each.condition)), None)
        skeleton = Skeleton(self._invariance, self._kept) if on_data else None
        kernel = instrumented(skeleton.kernel if skeleton else runner.kernel, self._varies)
        inexact = skeleton.tolerances if skeleton else tolerances(runner.kernel, taint.block_of)
        # Lock-step would order the two sides of a branch, which the skeleton runs in turn and a warp does not.
        rules = runner.rules._replace(scope="grid", warp_sync=runner.rules.warp_sync and not skeleton)
        seconds = PROOF_SHARE * (runner.deadline - time.monotonic())
        run = runner.run(prepared, Emulator(kernel, rules, tolerances=inexact), seconds=seconds, variables=False)
        if run.faults:
            blocks = tuple(dict.fromkeys(each.access.block for each in run.faults))
            raise _RefutedError(replace(prepared.witness, blocks=blocks), run.faults[0].access.instruction.location)
        if run.stop:
            raise UndecidedError(run.stop.reason, run.stop.location)
        self._check_order(run)
        self._check_rounding([skeleton.original[each] if skeleton else each for each in run.inexact], branches)
        if run.unfollowed:
            raise UndecidedError("an unwritten value arrives here, and a run cannot follow it", run.unfollowed.location)
        if on_data and skeleton:
            self._check_skeleton(skeleton, run, on_data, branches)
        return run

    def _varies(self, *values: object) -> bool:
        return not self._taint.of(*values) <= self._kept

    def _check_order(self, run: RunRecord) -> None:
        """A race may change what a read finds, unless it is in global memory that decides nothing."""
        deciding = {each.allocation for each in self._kept if each.kind == "contents"}
        for race in run.races:
            if race.allocation.space != "global" or race.allocation in deciding:
                raise UndecidedError(
                    "this access races, so one run does not stand for all", race.second.instruction.location
                )
        if run.schedule_dependent:
            raise UndecidedError("the run rested on an order that it chose", self._runner.kernel.location)

    def _check_rounding(self, inexact: list[ins.Instruction], branches: list[ins.Branch]) -> None:
        selecting = [
            operand
            for each in self._taint.block_of
            if isinstance(each, ins.Select | ins.Binary | ins.WarpOperation)
            for operand in (each.operands()[:1] if isinstance(each, ins.Select) else each.operands())
        ]
        demanded = [node for demand in self._invariance.demands for node in demand.nodes]
        relied_on = [each for each in (*selecting, *(each.condition for each in branches)) if not self._varies(each)]
        for each in set(inexact).intersection(self._taint.computations_reaching([*demanded, *relied_on])):
            raise UndecidedError(
                "a GPU may round this differently, and it decides an address or a branch", each.location
            )

    def _check_skeleton(
        self, skeleton: Skeleton, run: RunRecord, on_data: ins.Branch, branches: list[ins.Branch]
    ) -> None:
        """The skeleton has dropped the values, so it cannot show that an unwritten one does no harm."""
        taint = self._taint
        outputs = [each for each in taint.points_to.written if each.space == "global"]
        assumed = [each.condition for each in taint.block_of if isinstance(each, ins.Assume)]
        votes = [value for each in taint.block_of if each.effects().synchronises for value in each.operands()]
        unset = UNDEFINED in taint.of(
            *outputs, *assumed, *votes, *(each.condition for each in branches), *taint.steering
        )
        if unset or run.unwritten_read or any(each.space in ("shared", "local") for each in skeleton.untracked):
            reason = "data decides this branch, so one run does not show that every value is written before it is used"
            raise UndecidedError(reason, on_data.location)

    def _check_contents(self, run: RunRecord) -> None:
        runner = self._runner
        for name, buffer in runner.launch.buffers.items():
            array = runner.arrays.by_name.get(runner.arrays.holder(name))
            if buffer.contents == "unwritten" and array in run.spans and array in runner.read_arrays:
                raise UndecidedError(f"the kernel reads {name}, which the host has not written", buffer.allocated_at)

    def _aliases(self, array: Allocation) -> list[Allocation]:
        return [each for each in self._runner.kernel.allocations if self._runner.arrays.holder(each.name) == array.name]

    def _check_alignment(self, array: Allocation, span: TouchedSpan, offsets: dict[str, int]) -> None:
        for each in self._aliases(array):
            known = self._runner.launch.buffers.get(each.name, HostBuffer()).alignment
            if span.alignment > known and each.name not in offsets:
                reason = f"{each.name} must be {span.alignment}-byte aligned, and the launch does not fix its offset"
                raise UndecidedError(reason, self._runner.kernel.location)

    def _conditions(self, array: Allocation, span: TouchedSpan, witness: Witness, has_start: bool) -> list[str]:
        """None if the launch makes the array long enough."""
        offset = offset_name(array.name)
        if offset in self._runner.constraints.bounds:
            has_start = self._is_impossible(Operation("<", (Name(offset), Number(-span.low))))
        elif span.low >= 0:
            has_start = True
        if not has_start:
            return [f"in_bounds({array.name})"]
        stated = None
        for each in self._aliases(array):
            unit = element_bytes(each)
            for name, needed in (
                (bytes_name(each.name), span.high),
                (length_of(each.name).name, -(-span.high // unit)),
            ):
                if name in self._runner.constraints.bounds:
                    if self._is_impossible(Operation("<", (Name(name), Number(needed)))):
                        return []
                    stated = stated or (each.name if each.name in witness.lengths else None)
        if stated:
            short = min(witness.lengths[stated], (span.high - 1) // element_bytes(array) * element_bytes(array))
            raise _RefutedError(replace(witness, lengths={stated: short}, offsets={}), self._runner.kernel.location)
        return [show(Operation(">=", (length_of(array.name), Number(-(-span.high // element_bytes(array))))))]

    def _is_impossible(self, claim: Expression) -> bool:
        runner = self._runner
        try:
            return not runner.fixed.of(claim)
        except KeyError:
            from raceproof.dynamic.solving import is_contradictory

            launch = replace(runner.launch, assumptions=(*runner.launch.assumptions, claim))
            return is_contradictory(LaunchConstraints(runner.kernel, launch))

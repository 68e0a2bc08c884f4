"""Turns one clean run into a proof for all data.

    out[reverse_bits(threadIdx.x)] = in[threadIdx.x];

No element of `in` decides which bytes a thread touches, so every run of this launch makes the same accesses, under the
same barriers. If one run has no race, none has. The proof needs three things: the user has fixed every input that
`invariance` requires; the `skeleton` runs to its end without a conflict; and nothing that decided the run was the
emulator's own choice, such as a schedule, uninitialised memory or the rounding of a float.
"""

import time
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import NamedTuple

from raceproof.core.errors import UndecidedError
from raceproof.dynamic.amplify.invariance import Invariance
from raceproof.dynamic.amplify.result import Amplification
from raceproof.dynamic.amplify.skeleton import Skeleton
from raceproof.dynamic.emulator import Divergence, Emulator, ObservedAccess, ObservedConflict, RunRecord
from raceproof.dynamic.initial_memory import BrokenAssumptionError, has_pointers
from raceproof.dynamic.outcome import ReplayOutcome
from raceproof.dynamic.runner import PreparedRun, Runner
from raceproof.dynamic.taint import TEXTURES, Input, Inputs
from raceproof.ir import instructions as ins
from raceproof.ir.launch import DIMENSION_NAMES

# Inputs that are not data, for the question of invariance. A run shows whether the last two matter at all.
_CONFIGURATION = ("integer", "float", "null", "uninitialised", "rounding")
# The rest of the time is kept for a search, in case the launch is too large to finish.
PROOF_SHARE = 0.85

Confirm = Callable[[list[ObservedConflict | Divergence], PreparedRun], ReplayOutcome]


class _SkeletonRun(NamedTuple):
    skeleton: Skeleton
    kept: Inputs
    run: RunRecord

    @property
    def conflicts(self) -> list[ObservedConflict | Divergence]:
        valueless = self.skeleton.valueless
        unequal = [
            each for each in self.run.same_value if {each.first.instruction, each.second.instruction} & valueless
        ]
        return [*([self.run.divergence] if self.run.divergence else []), *self.run.races, *unequal]


def _names(inputs: Iterable[Input]) -> tuple[str, ...]:
    return tuple(sorted({each.name for each in inputs}))


class Amplifier:
    def __init__(self, runner: Runner, determinism: bool = False) -> None:
        self.runner, self.taint, self.determinism = runner, runner.taint, determinism
        self.invariance = Invariance(runner.taint)

    def analyse(self) -> Amplification:
        """What is known without a run. It has a reason if no run could be a proof."""
        required = self.invariance.required
        data = [each for each in required if each.kind not in _CONFIGURATION]
        sides = [
            region.branch.location
            for region in self.invariance.guards.values()
            if not self.taint.of(region.branch) <= required
        ]
        return Amplification(
            invariant=not data,
            chains=tuple(self.invariance.chain(each) for each in sorted(data, key=lambda each: each.name)),
            both_sides=tuple({place[:2]: place for place in sides}.values()),
            reason=self.obstacle(),
            **self._split(required),  # type: ignore[arg-type]
        )

    def _split(self, relied_on: Inputs) -> dict[str, tuple[str, ...]]:
        """The names of the inputs that must stay fixed, and of those that are free."""
        configuration = [each for each in relied_on if each.kind not in ("uninitialised", "rounding")]
        whole = {each.allocation for each in configuration if each.kind == "contents" and not each.span}
        free = {
            each.allocation.name + "[]" * (each.allocation.size is None or bool(each.allocation.shape))
            if each.allocation and not any(other.allocation is each.allocation for other in configuration)
            else each.name
            for each in self.taint.inputs
            if each.kind in ("integer", "float", "contents") and each not in relied_on and each.allocation not in whole
        }
        configuration = [each for each in configuration if not (each.span and each.allocation in whole)]
        return {"configuration": _names(configuration), "free": tuple(sorted(free))}

    def is_fixed(self, source: Input) -> bool:
        runner, array = self.runner, source.allocation
        match source.kind:
            case "integer":
                return source.name in runner.fixed.names
            case "float":
                return source.name in runner.launch.arguments
            case "null" if array:
                group = [name for name, pointee in self.taint.points_to.pointees.items() if pointee is array]
                return all(name in runner.fixed.names for name in group)
            case "contents" if array and array.name in runner.arrays.given:
                return not has_pointers(array)
            case "contents" if array and array.element and source.span:
                index, within = divmod(source.span[0], array.element.size)
                return within + source.span[1] <= array.element.size and (array.name, index) in runner.fixed.items
        return source.kind in ("uninitialised", "rounding")

    def obstacle(self) -> str | None:
        """Why no run could be a proof: a size or a required input is left open."""
        loose = sorted((each for each in self.invariance.required if not self.is_fixed(each)), key=lambda i: i.name)
        for each in loose:
            if each.kind not in _CONFIGURATION:
                return self._reaches(each)
        sizes = [name for name in DIMENSION_NAMES if name not in self.runner.fixed.names]
        if sizes or loose:
            return f"one run covers one launch, and this one leaves open: {', '.join([*sizes, *_names(loose)])}"
        return None

    def _reaches(self, source: Input) -> str:
        chain = self.invariance.chain(source)
        where = "an address" if chain.reaches == "address" else "a branch or synchronisation"
        return f"{chain.steps[-1]}: {source.name} reaches {where}, so no single run is a proof"

    def amplify(self, confirm: Confirm) -> Amplification:
        """`confirm` looks for real findings at a launch, once the skeleton has shown a conflict."""
        known = self.analyse()
        if known.reason:
            return known
        try:
            witness = self.runner.choose({})
            if witness is None:
                return replace(known, reason="no values were found that meet the assumptions")
            prepared = self.runner.prepare(witness)
            attempt = self._attempt(prepared)
        except (BrokenAssumptionError, UndecidedError) as problem:
            return replace(known, reason=str(problem))
        known = replace(known, ran=True)
        if unset := self._read_uninitialised(attempt) & self.invariance.required:
            sources = sorted(unset, key=lambda each: each.name)
            chains = (*known.chains, *map(self.invariance.chain, sources))
            return replace(known, invariant=False, chains=chains, reason=self._reaches(sources[0]))
        if attempt.conflicts:
            return self._refuted(known, attempt, prepared, confirm)
        if stop := attempt.run.stop:
            return replace(known, outcome=ReplayOutcome(stopped=str(stop)), reason=str(stop))
        exchanged = [each.result for each in self.taint.block_of if isinstance(each, ins.WarpOperation) and each.result]
        keeps_exchange = any(self.taint.of(result) <= attempt.kept for result in exchanged)
        if (attempt.run.invented and keeps_exchange) or attempt.run.schedule_dependent:
            return replace(
                known, reason=f"{self.runner.kernel.location}: the run rested on a value or an order it chose"
            )
        if inexact := self._deciding_inexactly(attempt):
            reason = (
                f"{inexact.location}: a GPU may round this differently (a fused multiply-add, an approximation or fast"
                " math), and it decides an address, a branch or whether two stores agree, so no single run is a proof"
            )
            return replace(known, reason=reason)
        return self._proved(known, attempt)

    def _relied_on(self, attempt: _SkeletonRun) -> list[Hashable]:
        """The values and branches that must be the same in every real run as they were in this one."""
        demanded = (node for demand in self.invariance.demands for node in demand.nodes)
        followed = (each.branch for each in self.invariance.guards.values() if each not in attempt.skeleton.both_sides)
        equal = (value for each in self._writes(attempt, attempt.run.same_value) for value in each.operands())
        return [*demanded, *followed, *equal]

    def _deciding_inexactly(self, attempt: _SkeletonRun) -> ins.Instruction | None:
        inexact = {attempt.skeleton.original[each] for each in attempt.run.inexact}
        return next(filter(inexact.__contains__, self.taint.computations_reaching(self._relied_on(attempt))), None)

    def _attempt(self, prepared: PreparedRun) -> _SkeletonRun:
        """Runs a skeleton that keeps as few inputs as it can, so that the proof covers the most.

        If that one conflicts, keeping more of the fixed inputs may settle the branches and values that caused it.
        """
        required = self.invariance.required
        fixed = frozenset(filter(self.is_fixed, self.taint.inputs))
        attempt = self._run(prepared, required | {each for each in fixed if each.kind == "integer"})
        wider = fixed - (self._read_uninitialised(attempt) - required)
        undecided = self.taint.of(
            *(region.branch for region in attempt.skeleton.both_sides),
            *(value for each in self._writes(attempt, attempt.run.same_value) for value in each.operands()),
        )
        if attempt.conflicts and undecided & wider - attempt.kept:
            second = self._run(prepared, required | (wider & undecided) | attempt.kept)
            if not self._read_uninitialised(second) & second.kept:
                return second
        return attempt

    def _run(self, prepared: PreparedRun, kept: Inputs) -> _SkeletonRun:
        skeleton = Skeleton(self.invariance, kept)
        # Lock-step would order the two sides of a branch, which the skeleton runs in turn and a warp does not.
        rules = self.runner.rules._replace(warp_sync=self.runner.rules.warp_sync and not skeleton.both_sides)
        tracked = self.determinism or any(each.kind == "uninitialised" for each in kept)
        seconds = PROOF_SHARE * (self.runner.deadline - time.monotonic())
        emulator = Emulator(skeleton.kernel, rules, tolerances=skeleton.tolerances)
        run = self.runner.run(prepared, emulator, seconds=seconds, track_uninitialised=tracked)
        return _SkeletonRun(skeleton, kept, run)

    def _read_uninitialised(self, attempt: _SkeletonRun) -> Inputs:
        return frozenset(
            each
            for each in self.taint.inputs
            if each.kind == "uninitialised" and each.allocation and each.allocation.name in attempt.run.uninitialised
        )

    def _writes(self, attempt: _SkeletonRun, pairs: Iterable[ObservedConflict]) -> list[ins.Instruction]:
        return [attempt.skeleton.original[side.instruction] for each in pairs for side in (each.first, each.second)]

    def _refuted(
        self, known: Amplification, attempt: _SkeletonRun, prepared: PreparedRun, confirm: Confirm
    ) -> Amplification:
        def in_kernel(side: ObservedAccess) -> ObservedAccess:
            return replace(side, instruction=attempt.skeleton.original.get(side.instruction, side.instruction))

        conflicts = [
            replace(each, first=in_kernel(each.first), second=in_kernel(each.second)) for each in attempt.conflicts
        ]
        outcome = confirm(conflicts, prepared)
        if outcome.findings:
            return replace(known, outcome=outcome, reason="the run is not clean")
        if any(each.effects().orders_by_memory for each in self.taint.block_of) or self.runner.rules.warp_sync:
            place = conflicts[0].second.instruction.location
            means = "lock-step and on data" if self.runner.rules.warp_sync else "locks, flags or tickets"
            reason = f"{place}: the order of this access may rest on {means}, which one run does not prove"
            return replace(known, outcome=replace(outcome, alarms=()), reason=reason)
        reason = "accesses conflict for data that may exist, but no data that was tried made them race"
        return replace(known, outcome=outcome, reason=reason)

    def _proved(self, known: Amplification, attempt: _SkeletonRun) -> Amplification:
        taint, skeleton = self.taint, attempt.skeleton
        equal = self._writes(attempt, attempt.run.same_value)
        relied_on = self.invariance.required | taint.of(*self._relied_on(attempt))
        unset = self._read_uninitialised(attempt)
        unsettled = _names(
            each
            for each in taint.of(*(target for target in taint.points_to.written if target.space == "global"))
            if each.kind in ("schedule", "undefined", "address")
            or (each.kind == "arbitrary" and each != TEXTURES)
            or (each.kind == "uninitialised" and (each in unset or each.allocation in skeleton.untracked))
        )
        if self.runner.rules.scope == "block":
            unsettled += ("races between blocks",)
        places = sorted({str(each.location) for each in equal})
        notes = (f"benign: threads store equal values to the same bytes at {', '.join(places)}",) if places else ()
        given = sorted({each.allocation.name for each in relied_on if each.kind == "contents" and each.allocation})
        return replace(
            known,
            proved=True,
            outcome=ReplayOutcome(notes=notes),
            both_sides=tuple(
                {region.branch.location[:2]: region.branch.location for region in skeleton.both_sides}.values()
            ),
            deterministic=not unsettled if self.determinism else None,
            nondeterminism=unsettled,
            assumptions=tuple(f"{name} holds the given array" for name in given if name in self.runner.arrays.given),
            **self._split(relied_on & attempt.kept),  # type: ignore[arg-type]
        )

"""A kernel that was compiled with every candidate barrier in it, so that any set of them can be tried without clang.

To prove a set, the other candidates are deleted from the IR. To refute one quickly, the witnesses of earlier failures
are run on one compiled copy, in which each candidate is behind a switch.
"""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from raceproof.core.source import Location
from raceproof.dynamic.emulator import STEPS_PER_SECOND, Emulator
from raceproof.dynamic.initial_memory import BrokenAssumptionError
from raceproof.dynamic.replay.launch_hints import launch_hints
from raceproof.dynamic.runner import PreparedRun, Runner
from raceproof.dynamic.taint import THREAD, Taint
from raceproof.ir import instructions as ins
from raceproof.ir.flow import Flow
from raceproof.ir.launch import with_defaults
from raceproof.project import PlannedCheck
from raceproof.repair.checking import check
from raceproof.repair.kernel_edits import is_plain_barrier, switched, without
from raceproof.repair.patching import Insertion
from raceproof.results import KernelResult

Choice = frozenset[Insertion]
Pair = tuple[Location, Location]

RUN_STEPS = STEPS_PER_SECOND


class Refutation(NamedTuple):
    diverges: bool
    races: tuple[Pair, ...]
    case: "CandidateKernel"


class CandidateKernel:
    """That kernel under one launch. `markers` maps each candidate's instructions to its place in the source."""

    def __init__(self, subject: PlannedCheck, positions: Mapping[tuple[str, int, int], Insertion]) -> None:
        self.subject = subject
        self.kernel = kernel = subject.kernel
        self.markers = {
            each: positions[each.location[:3]]
            for each in kernel.instructions()
            if is_plain_barrier(each) and each.location[:3] in positions
        }
        self._switches = {each: f"barrier {number}" for number, each in enumerate(dict.fromkeys(self.markers.values()))}
        self._emulator = Emulator(
            switched(kernel, {each: self._switches[marker] for each, marker in self.markers.items()}), subject.rules
        )
        self._runner = Runner(
            kernel, with_defaults(subject.launch, kernel)[0], subject.rules, float("inf"), launch_hints(kernel)
        )
        self._trials: list[PreparedRun] = []
        self._accesses: dict[Location, list[ins.Instruction]] = defaultdict(list)
        self._next: dict[ins.Instruction, list[ins.Instruction]] = {}
        self._previous: dict[ins.Instruction, list[ins.Instruction]] = defaultdict(list)
        for block in kernel.blocks:
            following = [*([each] for each in block.instructions[1:]), [b.instructions[0] for b in block.successors]]
            self._next.update(zip(block.instructions, following, strict=True))
        for each, following_each in self._next.items():
            for later in following_each:
                self._previous[later].append(each)
            if any(each.effects().memory):
                self._accesses[each.location].append(each)
        # Barriers extend the order that fences and flags give, and an asynchronous copy outlasts those it passes.
        self.orders_indirectly = any(
            isinstance(each, ins.WaitCopies | ins.PhaseBarrier) or each.effects().orders_by_memory
            for each in self._next
        )

    def prove(self, choice: Choice) -> KernelResult:
        kernel = without(self.kernel, {each for each, marker in self.markers.items() if marker not in choice})
        result = check(kernel, self.subject.launch, self.subject.rules)
        for finding in result.findings:
            if finding.witness and finding.replayed:
                with suppress(BrokenAssumptionError):
                    if (trial := self._runner.prepare(finding.witness)) not in self._trials:
                        self._trials.append(trial)
        return result

    def refute(self, choice: Choice) -> Refutation | None:
        switches = {name: int(marker in choice) for marker, name in self._switches.items()}
        for trial in self._trials:
            witness = replace(trial.witness, arguments={**trial.witness.arguments, **switches})
            run = self._runner.run(trial._replace(witness=witness), self._emulator, RUN_STEPS, variables=False)
            diverges = bool(run.stop and run.stop.kind in ("divergence", "deadlock"))
            if diverges or run.races:
                races = ((each.first.instruction.location, each.second.instruction.location) for each in run.races)
                return Refutation(diverges, tuple(races), self)
        return None

    def between(self, race: Pair, choice: Choice) -> set[Insertion]:
        """The candidates that could order these accesses."""
        first, second = (self._accesses[location] for location in race)
        found: set[ins.Instruction] = set()
        for earlier, later in ((first, second), (second, first)):
            after, before = self._reach(earlier, self._next), self._reach(later, self._previous)
            found |= after | before if self.orders_indirectly else after & before
        return {self.markers[each] for each in found if each in self.markers} - choice

    def _reach(
        self, starts: list[ins.Instruction], edges: Mapping[ins.Instruction, list[ins.Instruction]]
    ) -> set[ins.Instruction]:
        seen: set[ins.Instruction] = set()
        pending = list(starts)
        while pending:
            for each in edges[pending.pop()]:
                holds = isinstance(each, ins.Barrier) and each not in self.markers and not self.orders_indirectly
                if each not in seen and not holds:
                    seen.add(each)
                    pending.append(each)
        return seen

    def costs(self) -> dict[Insertion, tuple[int, ...]]:
        """Lower is better: a barrier that all threads reach, then one that runs less often, then one without braces."""
        taint = Taint(self.kernel, self.subject.launch, self.subject.rules, follow_threads=True)
        flow = Flow(self.kernel)
        totals: dict[Insertion, list[int]] = defaultdict(lambda: [0, 0])
        for instruction, marker in self.markers.items():
            block = taint.block_of[instruction]
            totals[marker][0] |= THREAD in taint.of(block)
            totals[marker][1] += 4 ** sum(1 for _ in flow.loops_around(block))
        return {each: (*total, bool(each.place.braces), -each.place.offset) for each, total in totals.items()}

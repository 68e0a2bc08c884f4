"""The faults of a pipeline other than a race between two accesses.

    expect(full, 1024);  copy(tile, in, 512, full);  wait(full, 0);      // the wait never ends
    x = *cluster.map_shared_rank(&ticket, 0);  }                         // block 0 may have ended

A stall of the exploration is put as a divergence, with what that run took for granted. A block's start and end are put
as writes at the kernel's first and last line. All of these are alarms for a replay to confirm.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING

from raceproof.core.errors import UndecidedError
from raceproof.ir import instructions as ins
from raceproof.ir.asynchronous import RegisterConflict
from raceproof.ir.clusters import BlockLifetime
from raceproof.ir.effects import OnBarrier
from raceproof.ir.scopes import Scope
from raceproof.ir.values import Allocation
from raceproof.models.operation_rules import Allowance
from raceproof.smt.booleans import all_of, differ, equal, less
from raceproof.smt.solving.query import UNSAT
from raceproof.smt.solving.solver import Effort
from raceproof.smt.terms import FALSE, TRUE, ZERO, Term, subterms
from raceproof.static.checks.check import Check
from raceproof.static.checks.races import distance
from raceproof.static.order.happens_before import HappensBefore
from raceproof.static.pairs import Pair
from raceproof.static.protocol.events import BarrierStep, Event, MemoryAccess, with_their_steps
from raceproof.static.questions import Decision, Questions
from raceproof.static.violations import Inexactness, Violation

if TYPE_CHECKING:
    from raceproof.static.order.pipelines.rule import Pipelines

WAITS_END = "every wait on an mbarrier ends"
_INEXACT = frozenset([Inexactness.ORDER_LEFT_OUT])
_REGISTERS = Allocation("registers", "local", None, 4)


class PipelineCheck(Check):
    def __init__(self, questions: Questions, order: HappensBefore) -> None:
        super().__init__(questions)
        self._order = order
        self._protocol = questions.protocol
        self._thread, self._blocks = (Pair(self._protocol.symbols, scope) for scope in (Scope.THREAD, Scope.GRID))
        self._examples: dict[Violation, Term] = {}

    def violations(self) -> Iterator[Violation | UndecidedError]:
        yield from self._reused_slots()
        yield from self._busy_registers()
        if pipelines := self._order.pipelines:
            relied_on = pipelines.exploration.unordered.allowances
            self._protocol.notes.update({each.value: None for each in Allowance if each in relied_on})
            yield from self._stalls(pipelines)
            yield from self._outside_a_lifetime(pipelines)
            yield from self._misused_mbarriers()
        if self._takes_waits_to_end():
            self._protocol.assumptions.add(WAITS_END)

    def _takes_waits_to_end(self) -> bool:
        """Counting arrivals gives only order, and an exploration lets a thread give up polling at any time."""
        pipelines = self._order.pipelines
        tests = (each for each in self._protocol.markers(ins.PhaseBarrier) if isinstance(each, BarrierStep))
        return any(
            (pipelines is None or test not in pipelines.exploration.waits)
            and any(part is test.result for loop in test.loops for part in subterms(loop.continues))
            for test in tests
            if test.op in ("test", "test_parity")
        )

    def decide(self, violation: Violation, effort: Effort) -> Decision:
        decision = self.questions.decide(violation, effort)
        if decision.answer is UNSAT and violation.reason and not self._never(violation.condition):
            # No thread gets to that step, but the exploration stopped there, and has not seen what follows.
            raise UndecidedError(violation.reason, violation.events[0].instruction.location)
        return self.questions.preferring(decision, violation.pair.first(self._examples.get(violation, TRUE)))

    def undecided(self, violation: Violation) -> str:
        return "this wait ends" if violation.kind == "divergence" else "this access comes at a safe time"

    def _never(self, *conditions: Term) -> bool:
        formula = all_of(*conditions)
        return formula is FALSE or self.questions.never(self._thread, formula)

    def _misused_mbarriers(self) -> Iterator[UndecidedError]:
        """The exploration takes an mbarrier to keep its state, and a copy to complete in the block that it fills."""
        rank, accesses = self._protocol.symbols.cluster_rank, self._protocol.accesses
        steps = dict(with_their_steps(self._protocol.events))
        inits = [touch for touch, step in steps.items() if step.op == "init"]
        last_use = {step.allocation: step for step in reversed(steps.values()) if step.op != "invalidate"}
        for touch in (each for each in accesses if each.writes):
            step, location = steps.get(touch), touch.instruction.location
            lands = isinstance(touch.completion, OnBarrier) and not touch.completion.pair
            if step and lands and not self._never(touch.reached, differ(touch.owner or rank, step.owner or rank)):
                yield UndecidedError("this copy's mbarrier may be in another block than its target", location)
            if isinstance(touch.instruction, ins.PhaseBarrier) or (step and touch.mode == "atomic"):
                continue
            for init in (each for each in inits if each.allocation is touch.allocation):
                last = last_use[init.allocation]
                is_in_use = init.position < touch.position and (
                    touch.position < last.position or (touch.loops and touch.loops[:1] == last.loops[:1])
                )
                if is_in_use and self._may_overlap(touch, init):
                    yield UndecidedError("this may overwrite an mbarrier that is still in use", location)
                    break

    def _may_overlap(self, one: MemoryAccess, other: MemoryAccess) -> bool:
        for pair in (self._thread, Pair(self._protocol.symbols, Scope.BLOCK)):
            meet = all_of(less(-pair.first(one.size), gap := distance(pair, one, other)), less(gap, other.size))
            if meet is not FALSE and not self.questions.never(
                pair, pair.first(all_of(one.reached, one.fits)), pair.second(other.reached), meet
            ):
                return True
        return False

    def _reused_slots(self) -> Iterator[UndecidedError]:
        for slot, other in product(self._protocol.slots, self._protocol.accesses):
            if other is not slot and other.writes and other.allocation is slot.allocation:
                hits = all_of(less(other.offset, slot.offset + slot.size), less(slot.offset, other.offset + other.size))
                if not self.questions.never(self._thread, other.reached, hits):
                    reason = "this may overwrite the address that tcgen05.alloc left in shared memory"
                    yield UndecidedError(reason, other.instruction.location)

    def _busy_registers(self) -> Iterator[Violation]:
        for use in self._protocol.markers(RegisterConflict):
            assert isinstance(use.instruction, RegisterConflict)
            product = replace(use.instruction, location=use.instruction.product)
            events = tuple(_write(_REGISTERS, each, use) for each in (product, use.instruction))
            yield Violation("race", self._thread, events, TRUE, inexact=_INEXACT)

    def _stalls(self, pipelines: "Pipelines") -> Iterator[Violation | UndecidedError]:
        for stall in pipelines.exploration.stalls:
            condition = self._thread.first(all_of(stall.role.membership, stall.facts))
            events = (stall.event, stall.event)
            violation = Violation("divergence", self._thread, events, condition, inexact=_INEXACT, reason=stall.reason)
            self._examples[violation] = stall.example
            yield violation
        if not pipelines.exploration.is_whole:
            stall = pipelines.exploration.stalls[0]
            yield UndecidedError(stall.reason, stall.event.instruction.location)

    def _outside_a_lifetime(self, pipelines: "Pipelines") -> Iterator[Violation]:
        kernel, found = self._protocol.symbols.kernel, pipelines.exploration.unordered
        last = next((each.location for each in kernel.instructions() if isinstance(each, ins.Exit)), kernel.location)
        start, end = BlockLifetime("start", location=kernel.location), BlockLifetime("end", location=last)
        for edge, examples in ((start, found.before_start), (end, found.after_end)):
            for touch in self._protocol.accesses if examples else ():
                for item, bit in pipelines.items_of(touch):
                    for pair, condition in self._toward_its_block(touch) if bit in examples else ():
                        events = (touch, _write(touch.allocation, edge, None))
                        condition = all_of(condition, pair.first(item.role.membership))
                        violation = Violation("race", pair, events, condition, inexact=_INEXACT)
                        self._examples[violation] = examples[bit]
                        yield violation

    def _toward_its_block(self, touch: MemoryAccess) -> Iterator[tuple[Pair, Term]]:
        """The pair's second thread is in the block whose memory the first touches."""
        rank = self._protocol.symbols.cluster_rank
        for pair in [self._blocks] * (touch.owner is not None) + [self._thread] * touch.is_operation:
            yield pair, all_of(pair.in_one_cluster, equal(pair.first(touch.owner or rank), pair.second(rank)))


def _write(allocation: Allocation, instruction: ins.Instruction, when: Event | None) -> MemoryAccess:
    """One that is in no protocol, at the time of an event or in any case."""
    write = MemoryAccess(instruction=instruction, allocation=allocation, mode="write", offset=ZERO)
    return replace(write, guard=when.guard, loops=when.loops, position=when.position) if when else write

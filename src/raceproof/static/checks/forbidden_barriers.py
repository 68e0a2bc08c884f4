"""Every way in which a kernel could use a barrier as PTX forbids, apart from splitting a warp (see `divergence`).

    if (t < 64) asm("bar.arrive 1, 128;"); else asm("bar.sync 1, 96;");     // one barrier, two counts

The ordering rules take barriers to be legal, and this check uses them. That is sound because a run is legal up to its
first forbidden step, and that step is one of these violations.
"""

from collections.abc import Iterator
from itertools import combinations_with_replacement, product

from raceproof.ir import instructions as ins
from raceproof.ir.scopes import Scope
from raceproof.ir.target import WARP_SIZE
from raceproof.models.barrier_rules import BarrierRule
from raceproof.models.synchronisation import PTX_BARRIERS
from raceproof.smt.arithmetic import modulo
from raceproof.smt.booleans import all_of, any_of, at_most, differ, equal, negate
from raceproof.smt.terms import FALSE, TRUE, Term
from raceproof.static.checks.check import Check
from raceproof.static.order.happens_before import HappensBefore
from raceproof.static.pairs import Pair
from raceproof.static.protocol.events import BarrierStep, Event, GroupOperation, Meeting
from raceproof.static.protocol.phases import identical, instance_of, precedes
from raceproof.static.questions import Questions
from raceproof.static.violations import Inexactness, Violation


class ForbiddenBarrierCheck(Check):
    def __init__(self, questions: Questions, order: HappensBefore) -> None:
        super().__init__(questions)
        self._order = order
        self._protocol = protocol = questions.protocol
        self._thread, self._threads = Pair(protocol.symbols, Scope.THREAD), Pair(protocol.symbols, Scope.BLOCK)
        steps = [each for each in protocol.markers(ins.NamedBarrier) if isinstance(each, BarrierStep)]
        self._steps = [step for step in steps if not _barrier(step).internal]
        self._arrivals = [step for step in self._steps if step.op == "arrive"]

    def violations(self) -> Iterator[Violation]:
        # An exploration counts each phase's arrivals itself, and stalls at two counts or at an early arrival.
        is_counted = self._order.pipelines and len({_barrier(step).reduction for step in self._steps}) < 2
        in_phases = () if is_counted else (*self._unlike_uses(), *self._early_arrivals())
        for violation in (*self._bad_operands(), *in_phases):
            if all_of(violation.pair.exists, violation.condition) is not FALSE:
                yield violation if self._order.is_complete else violation.weakened(Inexactness.ORDER_LEFT_OUT)

    def undecided(self, violation: Violation) -> str:
        return "PTX allows this use of a barrier"

    def _bad_operands(self) -> Iterator[Violation]:
        """What one thread gets wrong alone, or the lanes of one warp at one instruction."""
        thread, lanes = self._thread, self._threads
        for event in self._protocol.events:
            if isinstance(event, Meeting | GroupOperation) and event.in_mask is not TRUE:
                yield _at_one_instance(BarrierRule.OWN_LANE, thread, event, negate(event.in_mask))
        for step in self._steps:
            yield _at_one_instance(BarrierRule.NUMBER, thread, step, at_most(PTX_BARRIERS, step.which))
            yield _at_one_instance(BarrierRule.COUNT, thread, step, _has_bad_count(step))
            disagree = negate(all_of(lanes.agree(step.which), lanes.agree(_count(step))))
            in_one_warp = lanes.agree(self._protocol.symbols.warp)
            yield _at_one_instance(BarrierRule.WHOLE_WARP, lanes, step, all_of(in_one_warp, disagree))

    def _unlike_uses(self) -> Iterator[Violation]:
        """Two warps in one phase of one barrier, with different counts or reductions."""
        pair = self._threads
        for one, other in combinations_with_replacement(self._steps, 2):
            if _barrier(one).reduction != _barrier(other).reduction:
                rule, unlike = BarrierRule.ONE_REDUCTION, TRUE
            else:
                rule, unlike = BarrierRule.ONE_COUNT, differ(pair.first(_count(one)), pair.second(_count(other)))
            clash = all_of(unlike, equal(pair.first(one.which), pair.second(other.which)))
            if clash is not FALSE:
                condition = all_of(clash, self._may_share_a_phase(one, other))
                yield Violation("divergence", pair, (one, other), condition, rule=rule)

    def _may_share_a_phase(self, one: BarrierStep, other: BarrierStep) -> Term:
        pair, phases = self._threads, self._order.phases
        if regular := self._order.arrivals.regular_named_barriers:
            first, second = (regular.arrived.before(step, step.which) for step in (one, other))
            return equal(pair.first(first), pair.second(second))
        # A warp that waits at a named barrier holds up `__syncthreads`, but one that has only arrived does not.
        return TRUE if self._arrivals else phases.same_phase(phases.block, pair, one, other)

    def _early_arrivals(self) -> Iterator[Violation]:
        """Any later use of a barrier that a thread has arrived at, unless each is proved to wait its turn."""
        thread = self._thread
        if self._arrivals and not self._order.arrivals.regular_named_barriers:
            for arrival, later in product(self._arrivals, self._steps):
                again = precedes(instance_of(arrival), instance_of(later).rewritten(thread.second))
                condition = all_of(again, equal(arrival.which, thread.second(later.which)))
                yield Violation("divergence", thread, (arrival, later), condition, rule=BarrierRule.ONE_ARRIVAL)


def _barrier(step: BarrierStep) -> ins.NamedBarrier:
    assert isinstance(step.instruction, ins.NamedBarrier)
    return step.instruction


def _count(step: BarrierStep) -> Term:
    assert step.argument
    return step.argument


def _has_bad_count(step: BarrierStep) -> Term:
    needs_one = TRUE if step.op == "arrive" else FALSE
    if _barrier(step).count is None:
        return needs_one
    return any_of(differ(modulo(_count(step), WARP_SIZE), 0), all_of(needs_one, equal(_count(step), 0)))


def _at_one_instance(rule: BarrierRule, pair: Pair, event: Event, condition: Term) -> Violation:
    at_once = identical(instance_of(event), instance_of(event).rewritten(pair.second))
    return Violation("divergence", pair, (event, event), all_of(condition, at_once), rule=rule)

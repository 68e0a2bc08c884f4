"""Order through barriers that count arrivals: named barriers, mbarriers and `cuda::pipeline`.

    producer:  fill(slot);  full.arrive();         consumer:  full.wait(phase);  use(slot);

What precedes a thread's n-th arrival precedes what follows a wait for phase n. `counting_barriers` checks that phase n
really is every thread's n-th arrival. Ordering is transitive: if B waits for A and then signals C, A's accesses
precede C's. So a producer may reuse a slot of a ring buffer.
"""

from collections.abc import Callable, Iterator
from enum import Enum, auto
from functools import partial

from raceproof.ir import instructions as ins
from raceproof.ir.scopes import Scope
from raceproof.ir.values import Allocation
from raceproof.models.pipelines import CONSUMER, PRODUCER
from raceproof.smt.booleans import all_of, any_of, at_most, equal, implies, less, negate
from raceproof.smt.rewriting import Substitution
from raceproof.smt.terms import FALSE, TRUE, Term
from raceproof.static.order.counting_barriers import BarrierObjects, CountingBarriers, PipelineHalf
from raceproof.static.order.rule import AccessPair, OrderingRule
from raceproof.static.pairs import Pair, Side
from raceproof.static.protocol.events import BarrierStep, Event, MemoryAccess, Repeat
from raceproof.static.questions import Questions
from raceproof.static.thread_points import another_thread, mover

Goal = Callable[[CountingBarriers, Term, Term], Term]  # whether that many phases of that barrier are enough


class Reach(Enum):
    """How far back a thread's waits are followed. More gives more order, and larger formulas."""

    LATEST = auto()  # its latest time at each wait
    LAP = auto()  # its earlier times, once round a ring
    RELAYED = auto()  # those of the threads that it waited for


class Arrivals(OrderingRule):
    def __init__(self, questions: Questions) -> None:
        protocol = questions.protocol
        self._symbols = protocol.symbols
        self._questions = questions
        # Counting a thread's later arrivals takes its loops to end.
        loops = (event for event in protocol.events if isinstance(event, Repeat))
        endless = any(loop.may_be_endless and not loop.continues.has_applications for loop in loops)
        self._regular = [] if endless else list(_used_as_meant(questions))
        # Check that no thread arrives twice in one phase, assuming that the other barriers behave. This is sound by
        # induction on the earliest violation.
        while irregular := [barriers for barriers in self._regular if self._has_early_arrival(barriers)]:
            self._regular = [barriers for barriers in self._regular if barriers not in irregular]

    @property
    def regular_named_barriers(self) -> CountingBarriers | None:
        """None unless it is proved that phase n of each named barrier holds its threads' n-th arrivals."""
        return next((each for each in self._regular if any(step.allocation is None for step in each.arrivals)), None)

    def _has_early_arrival(self, barriers: CountingBarriers) -> bool:
        thread = Pair(self._symbols, Scope.THREAD)
        for step in barriers.may_be_early():
            earlier = barriers.arrived.before(step, step.which)
            goal = partial(_has_ended, barriers, step.which, earlier)
            misses = (self._misses(goal, step, thread.first, reach) for reach in Reach)
            if not any(self._questions.never(thread, step.reached, less(0, earlier), each) for each in misses):
                return True
        return False

    def _misses(self, goal: Goal, event: Event, side: Side, reach: Reach) -> Term:
        """Nothing that the thread has waited for before the event reaches the goal."""
        parts = []
        for barriers in self._regular:
            for condition, which, ended in (map(side, seen) for seen in barriers.seen(event, reach is Reach.LAP)):
                parts.append(negate(all_of(condition, goal(barriers, which, ended))))
                if reach is Reach.RELAYED:
                    parts.append(
                        implies(all_of(condition, less(0, ended)), self._relays_miss(goal, barriers, which, ended))
                    )
        return all_of(*parts)

    def _relays_miss(self, goal: Goal, barriers: CountingBarriers, which: Term, ended: Term) -> Term:
        """The threads that this one waited for had not reached the goal either.

        Some thread arrived in the last of those phases, and so did the block's first and last, if they use the barrier.
        """

        def misses(pinned: Side) -> Term:
            relay = another_thread(same_block=True)

            def side(term: Term) -> Term:
                return relay(pinned(term))

            return any_of(
                *(
                    all_of(
                        side(all_of(self._symbols.inside, step.reached)),
                        equal(side(step.which), which),
                        equal(side(barriers.arrived.before(step, step.which)), ended - 1),
                        self._misses(goal, step, side, Reach.LATEST),
                    )
                    for step in barriers.arrivals
                )
            )

        thread, sizes = self._symbols.thread, self._symbols.block_size
        first = Substitution(dict.fromkeys(thread, 0))
        last = Substitution({index: size - 1 for index, size in zip(thread, sizes, strict=True)})
        ends = (implies(at_most(ended, barriers.arrived.total(which, end)), misses(end)) for end in (first, last))
        return all_of(misses(Substitution({})), *ends)

    def unordered(self, accesses: AccessPair) -> Term:
        pair, one, other, premise = accesses
        if pair.scope > Scope.BLOCK or not self._regular:
            return TRUE
        first, second = mover(self._symbols, one, pair.first), mover(self._symbols, other, pair.second)

        def unordered(reach: Reach) -> Term:
            misses = (
                self._misses(partial(_covers, early.touch, early.side), late.touch, late.side, reach)
                for early, late in ((first, second), (second, first))
                if not late.touch.non_coherent  # no wait orders such a read after a write
            )
            return all_of(first.exists, second.exists, *misses)

        # An alarm's formula is asked about many times, so the large one is used only if it gives a proof.
        ways = map(unordered, (Reach.LATEST, Reach.RELAYED))
        is_ordered = any(self._questions.never(pair, accesses.reached, premise, each) for each in ways)
        return FALSE if is_ordered else unordered(Reach.LATEST)


def _has_ended(
    wanted: CountingBarriers, barrier: Term, phases: Term, barriers: CountingBarriers, which: Term, ended: Term
) -> Term:
    return all_of(equal(which, barrier), at_most(phases, ended)) if barriers is wanted else FALSE


def _covers(touch: MemoryAccess, side: Side, barriers: CountingBarriers, which: Term, ended: Term) -> Term:
    return barriers.covers(touch, side, which, ended)


def _used_as_meant(questions: Questions) -> Iterator[CountingBarriers]:
    by_allocation: dict[Allocation | None, list[BarrierStep]] = {}
    for event in questions.protocol.events:
        if isinstance(event, BarrierStep) and not (event.allocation and questions.protocol.needs_exploring):
            by_allocation.setdefault(event.allocation, []).append(event)
    for steps in by_allocation.values():
        is_pipeline = any(isinstance(step.instruction, ins.PipelineStep) for step in steps)
        halves = (PipelineHalf(questions, steps, role) for role in (PRODUCER, CONSUMER))
        parts: list[CountingBarriers] = list(halves) if is_pipeline else [BarrierObjects(questions, steps)]
        # Each half of a pipeline keeps the other from running ahead, so neither holds alone.
        yield from parts if all(part.is_used_as_meant() for part in parts) else ()

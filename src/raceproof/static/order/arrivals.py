"""Order through barriers that count arrivals.

What precedes a thread's n-th arrival precedes what follows a wait for phase n. That wait also learns what the threads
that arrived had waited for, which is how a ring's producer knows that its own earlier phase is over.
"""

from collections.abc import Callable, Iterator
from enum import Enum, auto
from functools import partial

from raceproof.ir import instructions as ins
from raceproof.ir.values import Allocation
from raceproof.models.pipelines import CONSUMER, PRODUCER
from raceproof.smt.booleans import all_of, any_of, at_most, equal, implies, less, negate
from raceproof.smt.rewriting import Substitution
from raceproof.smt.terms import FALSE, TRUE, Term
from raceproof.static.order.counting_barriers import Barriers, Family, PipelineHalf
from raceproof.static.pairs import Pair, Side
from raceproof.static.protocol.events import BarrierStep, Event, Protocol, Repeat, Touch
from raceproof.static.questions import Conflict, Questions
from raceproof.static.thread_points import another_thread, mover

Goal = Callable[[Family, Term, Term], Term]  # whether that many phases of that barrier are enough


class Reach(Enum):
    """Which waits are looked at, besides the thread's latest time at each."""

    LATEST = auto()
    LAP = auto()  # its earlier times, once round a ring
    RELAYED = auto()  # those of the threads that it waited for


class Arrivals:
    def __init__(self, protocol: Protocol, questions: Questions) -> None:
        self._symbols = protocol.symbols
        self._questions = questions
        # Counting a thread's later arrivals takes its loops to end.
        loops = (event for event in protocol.events if isinstance(event, Repeat))
        endless = any(loop.may_be_endless and not loop.continues.has_applications for loop in loops)
        self._families = [] if endless else list(_families(questions))
        # Each may count on the others, since all are regular up to the first arrival that is early.
        while irregular := [family for family in self._families if self._has_early_arrival(family)]:
            self._families = [family for family in self._families if family not in irregular]

    def _has_early_arrival(self, family: Family) -> bool:
        thread = Pair(self._symbols, "same thread")
        for step in family.may_be_early():
            earlier = family.arrived.before(step, step.which)
            goal = partial(_has_ended, family, step.which, earlier)
            misses = (self._misses(goal, step, thread.first, reach) for reach in Reach)
            if not any(self._questions.never(thread, step.reached, less(0, earlier), each) for each in misses):
                return True
        return False

    def _misses(self, goal: Goal, event: Event, side: Side, reach: Reach) -> Term:
        """Nothing that the thread has waited for before the event reaches the goal."""
        parts = []
        for family in self._families:
            for condition, which, ended in (map(side, seen) for seen in family.seen(event, reach is Reach.LAP)):
                parts.append(negate(all_of(condition, goal(family, which, ended))))
                if reach is Reach.RELAYED:
                    parts.append(
                        implies(all_of(condition, less(0, ended)), self._relays_miss(goal, family, which, ended))
                    )
        return all_of(*parts)

    def _relays_miss(self, goal: Goal, family: Family, which: Term, ended: Term) -> Term:
        """Some thread arrived in the last of those phases. So did the first and last thread, if they ever do."""

        def misses(pinned: Side) -> Term:
            relay = another_thread(same_block=True)

            def side(term: Term) -> Term:
                return relay(pinned(term))

            return any_of(
                *(
                    all_of(
                        side(all_of(self._symbols.inside, step.reached)),
                        equal(side(step.which), which),
                        equal(side(family.arrived.before(step, step.which)), ended - 1),
                        self._misses(goal, step, side, Reach.LATEST),
                    )
                    for step in family.arrivals
                )
            )

        thread, sizes = self._symbols.thread, self._symbols.block_size
        first = Substitution(dict.fromkeys(thread, 0))
        last = Substitution({index: size - 1 for index, size in zip(thread, sizes, strict=True)})
        ends = (implies(at_most(ended, family.arrived.total(which, end)), misses(end)) for end in (first, last))
        return all_of(misses(Substitution({})), *ends)

    def leave_unordered(self, conflict: Conflict) -> Term:
        pair, (one, other) = conflict.pair, conflict.events
        assert isinstance(one, Touch) and isinstance(other, Touch)
        if pair.relation == "other block" or not self._families:
            return TRUE
        first, second = mover(self._symbols, one, pair.first), mover(self._symbols, other, pair.second)

        def unordered(reach: Reach) -> Term:
            return all_of(
                first.exists,
                second.exists,
                self._misses(partial(_covers, first.touch, first.side), second.touch, second.side, reach),
                self._misses(partial(_covers, second.touch, second.side), first.touch, first.side, reach),
            )

        # An alarm's formula is asked about many times, so the large one is used only if it gives a proof.
        ways = map(unordered, (Reach.LATEST, Reach.RELAYED))
        is_ordered = any(self._questions.never(pair, conflict.reached, conflict.clash, each) for each in ways)
        return FALSE if is_ordered else unordered(Reach.LATEST)


def _has_ended(wanted: Family, barrier: Term, phases: Term, family: Family, which: Term, ended: Term) -> Term:
    return all_of(equal(which, barrier), at_most(phases, ended)) if family is wanted else FALSE


def _covers(touch: Touch, side: Side, family: Family, which: Term, ended: Term) -> Term:
    return family.covers(touch, side, which, ended)


def _families(questions: Questions) -> Iterator[Family]:
    groups: dict[Allocation | None, list[BarrierStep]] = {}
    for event in questions.protocol.events:
        if isinstance(event, BarrierStep):
            groups.setdefault(event.allocation, []).append(event)
    for steps in groups.values():
        is_pipeline = any(isinstance(step.instruction, ins.PipelineStep) for step in steps)
        halves = (PipelineHalf(questions, steps, role) for role in (PRODUCER, CONSUMER))
        families: list[Family] = list(halves) if is_pipeline else [Barriers(questions, steps)]
        # Each half of a pipeline keeps the other from running ahead, so neither holds alone.
        yield from families if all(family.is_used_as_meant() for family in families) else ()

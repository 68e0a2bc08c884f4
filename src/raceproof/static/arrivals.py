"""Barriers that count arrivals: named barriers and `mbarrier` objects.

If no more threads use a barrier than it counts, and none arrives again before it has seen the last phase end, then
each phase holds one arrival of each. So what precedes a thread's n-th arrival precedes what follows a wait for phase n.
"""

from itertools import combinations_with_replacement

from raceproof.ir import instructions as ins
from raceproof.ir.values import Allocation
from raceproof.static.atomics import Stop
from raceproof.static.logic.arithmetic import modulo
from raceproof.static.logic.booleans import all_of, any_of, as_condition, at_most, differ, equal, less, negate
from raceproof.static.logic.rewriting import at
from raceproof.static.logic.terms import FALSE, ONE, TRUE, Symbol, Term, variable
from raceproof.static.pairs import Pair, Side
from raceproof.static.phases import Phases
from raceproof.static.protocol import BarrierStep, Event, Protocol, Repeat, Touch
from raceproof.static.questions import Conflict, Questions
from raceproof.static.tallies import Tally

_ARRIVING = ("arrive", "sync")
_WAITING = ("test", "test_parity", "sync")


class _Family:
    """The named barriers, or the mbarriers in one allocation."""

    def __init__(self, protocol: Protocol, questions: Questions, steps: list[BarrierStep]) -> None:
        self._protocol = protocol
        self._questions = questions
        self._steps = steps
        self._which = variable(Symbol("barrier", "argument", -(1 << 64), 1 << 64))
        self._arrivals = [step for step in steps if step.op in _ARRIVING]
        self._tally = Tally(protocol, {step: equal(step.which, self._which) for step in self._arrivals})
        self._arrived = Phases(protocol, dict.fromkeys(self._arrivals, TRUE))
        self._waits = [
            Phases(protocol, {step: as_condition(step.result) if step.result else TRUE})
            for step in steps
            if step.op in _WAITING
        ]

    def _arrivals_before(self, event: Event, side: Side, which: Term) -> Term:
        return at(side(self._tally.before(event)), self._which, which)

    def _phases_seen(self, event: Event) -> list[tuple[Term, Term, Term]]:
        """For each wait that may precede the event: when it does, its barrier, and how many phases have then ended."""
        seen = []
        for instance in (each for phases in self._waits for each in phases.latest(event)):
            if isinstance(wait := instance.event, BarrierStep):
                ended = at(self._tally.before(wait), self._which, wait.which) + int(wait.op == "sync")
                condition = all_of(instance.condition, instance.value(self._is_for_own_phase(wait, ended)))
                seen.append((condition, instance.value(wait.which), instance.value(ended)))
        return seen

    def _is_for_own_phase(self, wait: BarrierStep, arrivals: Term) -> Term:
        if wait.op == "sync" or wait.argument is None:
            return TRUE
        if wait.op == "test_parity":
            return equal(modulo(wait.argument - arrivals + 1, 2), 0)
        return any_of(
            *(
                all_of(
                    each.condition,
                    equal(each.value(step.result), wait.argument),
                    equal(each.value(step.which), wait.which),
                )
                for each in self._arrived.latest(wait)
                if isinstance(step := each.event, BarrierStep) and step.result
            )
        )

    def _counts(self) -> list[tuple[BarrierStep, Term]]:
        setters = [step for step in self._steps if step.op == "init"] or self._arrivals
        return [(step, step.argument) for step in setters if step.argument]

    def is_regular(self) -> bool:
        symbols, impossible = self._protocol.symbols, self._questions.is_impossible
        inits = [step for step in self._steps if step.op == "init"]
        if not self._arrivals or any(step.op in ("arrive_drop", "arrive_copies") for step in self._steps):
            return False
        if isinstance(self._steps[0].instruction, ins.PhaseBarrier):
            start = min((step.loops[0] if step.loops else step).position for step in self._arrivals)
            if (
                not inits
                or inits[-1].position > start
                or any(step.argument not in (None, ONE) for step in self._arrivals)
            ):
                return False
        counts = {count for _, count in self._counts()}
        if any(term.symbol.role not in ("size", "argument") for count in counts for term in count.variables):
            return False
        pair, thread = Pair(symbols, "same block"), Pair(symbols, "same thread")
        for one, other in combinations_with_replacement(self._arrivals, 2):
            spread = pair.first(symbols.rank) - pair.second(symbols.rank)
            used = counts if inits else {one.argument or ONE, other.argument or ONE}
            crowded = any_of(
                *(
                    at_most(count, gap)
                    for count in sorted(used, key=lambda count: count.serial)
                    for gap in (spread, -spread)
                )
            )
            crowded = any_of(crowded, FALSE if inits else differ(one.argument or ONE, other.argument or ONE))
            meet = all_of(
                pair.first(one.reached),
                pair.second(other.reached),
                equal(pair.first(one.which), pair.second(other.which)),
            )
            if not impossible(pair, all_of(pair.exists, meet, crowded)):
                return False
        return all(
            impossible(thread, all_of(thread.exists, step.reached, self._is_early(step))) for step in self._arrivals
        )

    def _is_early(self, arrival: BarrierStep) -> Term:
        if all(step.op == "sync" for step in self._arrivals):
            return FALSE
        earlier = at(self._tally.before(arrival), self._which, arrival.which)
        waited = (
            all_of(seen, equal(which, arrival.which), at_most(earlier, ended))
            for seen, which, ended in self._phases_seen(arrival)
        )
        return all_of(less(0, earlier), negate(any_of(*waited)))

    def orders(self, early: Touch, early_side: Side, late: Touch, late_side: Side) -> Term:
        total = early_side(self._tally.among(self._protocol.body, TRUE))
        ways = []
        for seen, which, ended in (map(late_side, each) for each in self._phases_seen(late)):
            for covered, point in self._covering(early, early_side, which):
                phase = self._arrivals_before(point, early_side, which)
                ways.append(all_of(seen, covered, less(phase, ended), less(phase, at(total, self._which, which))))
        return any_of(*ways)

    def _covering(self, touch: Touch, side: Side, which: Term) -> list[tuple[Term, Event]]:
        """The points from which the next arrival covers the access: itself, or for a copy a step that tracks it."""
        if not touch.asynchronous:
            return [(TRUE, touch)]
        tracking = [step for step in self._steps if step.op == "track_copies" and step.position > touch.position]
        stops = [
            (Stop.at(touch, side).also(step), step) for step in tracking if step.loops == touch.loops[: len(step.loops)]
        ]
        return [(all_of(stop.reached, equal(stop.value(step.which), which)), step) for stop, step in stops]


class Arrivals:
    def __init__(self, protocol: Protocol, questions: Questions) -> None:
        groups: dict[Allocation | None, list[BarrierStep]] = {}
        for event in protocol.events:
            if isinstance(event, BarrierStep):
                groups.setdefault(event.allocation, []).append(event)
        # Counting a thread's later arrivals takes its loops to end.
        loops = (event for event in protocol.events if isinstance(event, Repeat))
        endless = any(loop.may_be_endless and not loop.continues.has_applications for loop in loops)
        families = [] if endless else [_Family(protocol, questions, steps) for steps in groups.values()]
        self._families = [family for family in families if family.is_regular()]

    def leave_unordered(self, conflict: Conflict) -> Term:
        pair, (one, other) = conflict.pair, conflict.events
        assert isinstance(one, Touch) and isinstance(other, Touch)
        ways = [
            any_of(
                family.orders(one, pair.first, other, pair.second), family.orders(other, pair.second, one, pair.first)
            )
            for family in self._families
            if pair.relation != "other block"
        ]
        return negate(any_of(*ways))

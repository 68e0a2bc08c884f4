"""When nothing orders two events: barriers of the grid, the block and the warp, and waits for asynchronous copies.

All of it takes the barriers to be free of divergence, which is checked on its own.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Literal

from raceproof.launch import Rules
from raceproof.smt.booleans import all_of, any_of, equal, implies, less, negate
from raceproof.smt.rewriting import Substitution, definitions
from raceproof.smt.terms import FALSE, TRUE, Term
from raceproof.static.order.copies import Copies
from raceproof.static.order.lockstep import LockStep
from raceproof.static.pairs import Pair, Side
from raceproof.static.protocol.counts import Tally
from raceproof.static.protocol.events import Event, Meeting, Protocol, Touch
from raceproof.static.protocol.inference.collectives import has_lane, is_full
from raceproof.static.protocol.phases import Instance, Phases, identical, instance_of, precedes
from raceproof.static.thread_points import mover


def _described(future: Term) -> Term:
    """What a thread does later may never happen, so its definitions hold only within this case."""
    return all_of(future, definitions(future))


def _has_row(*touches: Touch) -> bool:
    return any(touch.is_row for touch in touches)


def _dealt_alike(pair: Pair, one: Touch, other: Touch) -> Term:
    """If two threads of a warp make these accesses, each byte is touched by the same lanes in both."""
    if not (one.tile and other.tile and one.tile.layout == other.tile.layout):
        return FALSE
    agree = all_of(*map(equal, map(pair.first, one.tile.place), map(pair.second, other.tile.place)))
    at_once = identical(instance_of(one).rewritten(pair.first), instance_of(other).rewritten(pair.second))
    return agree if one.tile.own_row else any_of(agree, at_once)


class Ordering:
    def __init__(self, protocol: Protocol, rules: Rules) -> None:
        self.protocol = protocol
        self.lock_step = LockStep(protocol) if rules.warp_sync else None
        # How the lanes' warp barriers pair up, which is otherwise than by place only if they meet at different ones.
        self.lanes_meet: Literal["by place", "by count", "unknown"] = "by place"
        self.grid = self._phases(lambda meeting: meeting.scope == "grid")
        self.block = self._phases(lambda meeting: meeting.scope != "warp")
        self.warp = self._phases(lambda meeting: meeting.orders)
        self.all_meetings = self._phases(lambda meeting: True)
        self._uniform: dict[tuple[Phases, str], bool] = {}

    def _phases(self, counts: Callable[[Meeting], bool]) -> Phases:
        symbols = self.protocol.symbols
        twins = Substitution({index: symbols.twin(index) for index in symbols.thread if not index.is_constant})
        other_lane = twins(symbols.lane)
        meetings = filter(counts, self.protocol.meetings)
        return Phases(
            self.protocol, {each: has_lane(each.mask, other_lane) if each.mask else TRUE for each in meetings}
        )

    @cached_property
    def _whole_warp(self) -> Phases:
        return self._phases(lambda meeting: meeting.orders and (not meeting.mask or is_full(meeting.mask)))

    @property
    def may_chain_warp_barriers(self) -> bool:
        """Whether a third lane may pass order on between two threads that share no barrier. No query follows that."""
        masks = [each.mask for each in self.protocol.meetings if each.orders and each.mask]
        may_exit = not all(self.block.is_uniform(barrier, ("thread",)) for barrier in self.block.chosen)
        return bool(masks) and (may_exit or not all(map(is_full, masks)))

    @cached_property
    def warp_barriers_passed(self) -> Tally:
        return Tally(self.protocol, self.warp.chosen)

    @cached_property
    def copies(self) -> Copies:
        return Copies(self.protocol)

    def same_phase(self, phases: Phases, pair: Pair, one: Event, other: Event) -> Term:
        seconds = [instance.rewritten(pair.second) for instance in phases.latest(other)]
        return any_of(
            *(
                all_of(first.condition, second.condition, identical(first, second))
                for first in (instance.rewritten(pair.first) for instance in phases.latest(one))
                for second in seconds
                if first.event is second.event
            )
        )

    def possible_phases(self, pair: Pair, touch: Touch) -> set[Event | None] | None:
        """The barriers that may be the latest before the access, if it can race only within its own phase."""
        phases = self.grid if pair.relation == "other block" else self.block
        if touch.asynchronous or pair.relation == "same thread" or not self._all_arrive(phases, pair):
            return None
        return {instance.event for instance in phases.latest(touch)}

    def unordered(self, pair: Pair, one: Touch, other: Touch) -> Term:
        """The first thread's access and the second's can overlap in time."""
        if pair.relation == "same thread":
            return any_of(
                self._own_copy_in_flight(pair.first, pair.second, one, other),
                self._own_copy_in_flight(pair.second, pair.first, other, one),
                self._own_row_with_other_lanes(pair, one, other),
            )
        if pair.relation == "other block":
            return self._concurrent(self.grid, pair, one, other)
        result = self._concurrent(self.block, pair, one, other)
        if result is FALSE:
            return FALSE
        same_warp = pair.agree(self.protocol.symbols.warp)
        if one.tile or other.tile:
            result = all_of(result, negate(all_of(same_warp, _dealt_alike(pair, one, other))))
        if self.lanes_meet == "by count":
            result = all_of(result, implies(same_warp, self._level(pair, one, other)))
        elif self.lanes_meet == "by place" and len(self.warp.chosen) > len(self.block.chosen):
            phases = self._whole_warp if _has_row(one, other) else self.warp
            result = all_of(result, implies(same_warp, self._concurrent(phases, pair, one, other)))
        if self.lock_step and not (one.asynchronous or other.asynchronous):
            result = all_of(result, implies(same_warp, self.lock_step.unordered(pair, one, other)))
        return result

    def _concurrent(self, phases: Phases, pair: Pair, one: Touch, other: Touch) -> Term:
        return any_of(
            self.same_phase(phases, pair, one, other),
            self._outlasts(phases, pair, pair.first, pair.second, one, other),
            self._outlasts(phases, pair, pair.second, pair.first, other, one),
        )

    def _level(self, pair: Pair, one: Touch, other: Touch) -> Term:
        """Two lanes have passed equally many barriers, or the one that is behind passes no more."""
        if one.asynchronous or other.asynchronous:
            return TRUE
        first, second = (
            pair.first(self.warp_barriers_passed.before(one)),
            pair.second(self.warp_barriers_passed.before(other)),
        )
        return any_of(
            equal(first, second),
            all_of(less(first, second), self._exits(self.warp, pair.first, one)),
            all_of(less(second, first), self._exits(self.warp, pair.second, other)),
        )

    def _outlasts(
        self, phases: Phases, pair: Pair, early_side: Side, late_side: Side, early: Touch, late: Touch
    ) -> Term:
        """`late` follows a barrier that does not cover `early`, whose thread has exited or whose copy is in flight."""
        exits = FALSE if self._all_arrive(phases, pair) else self._exits(phases, early_side, early)
        if exits is FALSE and not early.asynchronous:
            return FALSE
        passed = [instance.rewritten(early_side) for instance in phases.latest(early)]
        cases = []
        for barrier in (instance.rewritten(late_side) for instance in phases.latest(late)):
            beyond = any_of(*(all_of(own.condition, precedes(own, barrier)) for own in passed))
            pending = (
                self._pending_at(early_side, early, barrier) if early.asynchronous and beyond is not FALSE else FALSE
            )
            cases.append(all_of(barrier.condition, beyond, any_of(exits, pending)))
        return any_of(*cases)

    def _exits(self, phases: Phases, side: Side, touch: Touch) -> Term:
        lane = mover(self.protocol.symbols, touch, side)
        return _described(all_of(lane.exists, lane.side(phases.exits_after(lane.touch))))

    def _all_arrive(self, phases: Phases, pair: Pair) -> bool:
        if (phases, pair.relation) not in self._uniform:
            roles = ("thread", "block") if pair.relation == "other block" else ("thread",)
            self._uniform[phases, pair.relation] = all(phases.is_uniform(event, roles) for event in phases.chosen)
        return self._uniform[phases, pair.relation]

    def _pending_at(self, side: Side, copy: Touch, barrier: Instance) -> Term:
        """The copying thread has not waited for the copy by the time it meets that barrier, or never meets it."""
        assert barrier.event
        there = Substitution(
            {side(counter): number for counter, number in zip(barrier.event.counters, barrier.rounds, strict=True)}
        )
        arrives = there(side(barrier.event.reached))
        return implies(
            arrives,
            self.copies.in_flight(side(self.copies.group(copy)), there(side(self.copies.completed(barrier.event)))),
        )

    def _own_row_with_other_lanes(self, pair: Pair, one: Touch, other: Touch) -> Term:
        if not _has_row(one, other) or self.lock_step:
            return FALSE
        phases = self._whole_warp if self.lanes_meet != "unknown" else self.block
        return all_of(negate(_dealt_alike(pair, one, other)), self._concurrent(phases, pair, one, other))

    def _own_copy_in_flight(self, early_side: Side, late_side: Side, early: Touch, late: Touch) -> Term:
        if not early.asynchronous:
            return FALSE
        started = precedes(instance_of(early).rewritten(early_side), instance_of(late).rewritten(late_side))
        return all_of(
            started, self.copies.in_flight(early_side(self.copies.group(early)), late_side(self.copies.completed(late)))
        )

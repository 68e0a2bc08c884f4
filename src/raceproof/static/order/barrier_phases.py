"""Whether two threads are between the same two barriers, for each kind of barrier.

    s[t] = 1;  __syncthreads();  x = s[t ^ 1];

The write follows the kernel's start and the read follows the barrier, so they are in different phases. That orders
them unless the writer exits before the barrier, or only started a copy that is still in flight there. All of this
presumes that no barrier diverges, which `checks.divergence` proves first.
"""

from collections.abc import Callable
from functools import cache, cached_property

from raceproof.ir.scopes import Scope
from raceproof.smt.booleans import all_of, any_of, implies
from raceproof.smt.rewriting import Substitution
from raceproof.smt.terms import FALSE, TRUE, Term
from raceproof.static.order.copies import Copies
from raceproof.static.order.horizons import Horizons
from raceproof.static.pairs import Pair, Side
from raceproof.static.protocol.counts import EventCount
from raceproof.static.protocol.events import Event, Meeting, MemoryAccess, Protocol
from raceproof.static.protocol.lane_masks import has_lane, is_full
from raceproof.static.protocol.phases import Instance, Phases, identical, precedes
from raceproof.static.thread_points import mover


class BarrierPhases:
    def __init__(self, protocol: Protocol) -> None:
        self.protocol = protocol
        self.grid = self._phases(lambda meeting: meeting.scope is Scope.GRID)
        self.block = self._phases(lambda meeting: meeting.scope > Scope.WARP)
        self.warp = self._phases(lambda meeting: meeting.orders)
        self.all_meetings = self._phases(lambda meeting: True)
        self._uniform: dict[tuple[Phases, Scope], bool] = {}
        self._horizons = cache(lambda phases: Horizons(each for each, named in phases.chosen.items() if named is TRUE))
        # The barriers that may be the latest before an access.
        self._starts = cache(lambda phases, touch: {instance.event for instance in phases.latest(touch)})

    def _phases(self, counts: Callable[[Meeting], bool]) -> Phases:
        symbols = self.protocol.symbols
        twins = Substitution({index: symbols.twin(index) for index in symbols.thread_variables})
        other_lane = twins(symbols.lane)
        meetings = filter(counts, self.protocol.meetings)
        return Phases(
            self.protocol, {each: has_lane(each.mask, other_lane) if each.mask else TRUE for each in meetings}
        )

    @cached_property
    def whole_warp(self) -> Phases:
        return self._phases(lambda meeting: meeting.orders and (not meeting.mask or is_full(meeting.mask)))

    @property
    def may_chain_warp_barriers(self) -> bool:
        """Whether a third lane may pass order on between two threads that share no barrier. No query follows that."""
        masks = [each.mask for each in self.protocol.meetings if each.orders and each.mask]
        may_exit = not all(self.block.is_uniform(barrier, ("thread",)) for barrier in self.block.chosen)
        return bool(masks) and (may_exit or not all(map(is_full, masks)))

    @cached_property
    def warp_barriers_passed(self) -> EventCount:
        return EventCount(self.protocol, self.warp.chosen)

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

    def spanning(self, pair: Pair) -> Phases:
        """The barriers at which both threads are sure to meet, wherever they are in their blocks."""
        return self.grid if pair.scope > Scope.BLOCK else self.block

    def _stays_in_its_phase(self, pair: Pair, touch: MemoryAccess) -> bool:
        outlasts_its_phase = touch.asynchronous or touch.non_coherent
        return not outlasts_its_phase and pair.scope is not Scope.THREAD and self._all_arrive(self.spanning(pair), pair)

    def end_of_reach(self, pair: Pair, touch: MemoryAccess) -> int | None:
        """A position past which a barrier orders every access after this one, unless that outlasts its phase."""
        return (
            self._horizons(self.spanning(pair)).end_of_reach(touch) if self._stays_in_its_phase(pair, touch) else None
        )

    def are_apart(self, pair: Pair, one: MemoryAccess, other: MemoryAccess) -> bool:
        """Whether a glance shows that the two are never in one phase."""
        if not (self._stays_in_its_phase(pair, one) and self._stays_in_its_phase(pair, other)):
            return False
        phases = self.spanning(pair)
        return self._horizons(phases).are_apart(one, other) or self._starts(phases, one).isdisjoint(
            self._starts(phases, other)
        )

    def concurrent(self, phases: Phases, pair: Pair, one: MemoryAccess, other: MemoryAccess) -> Term:
        """None of those barriers orders the two accesses."""
        return any_of(
            self.same_phase(phases, pair, one, other),
            self._outlasts(phases, pair, pair.first, pair.second, one, other),
            self._outlasts(phases, pair, pair.second, pair.first, other, one),
        )

    def _outlasts(
        self, phases: Phases, pair: Pair, early_side: Side, late_side: Side, early: MemoryAccess, late: MemoryAccess
    ) -> Term:
        """`late` follows a barrier that does not cover `early`, whose thread has exited or whose copy is in flight."""
        exits = FALSE if self._all_arrive(phases, pair) else self.exits(phases, early_side, early)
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

    def exits(self, phases: Phases, side: Side, touch: MemoryAccess) -> Term:
        """The thread that moves the access's bytes ends without meeting another of those barriers."""
        lane = mover(self.protocol.symbols, touch, side)
        return all_of(lane.exists, lane.side(phases.exits_after(lane.touch)))

    def _all_arrive(self, phases: Phases, pair: Pair) -> bool:
        if (phases, pair.scope) not in self._uniform:
            roles = ("thread", "block") if pair.scope > Scope.BLOCK else ("thread",)
            self._uniform[phases, pair.scope] = all(phases.is_uniform(event, roles) for event in phases.chosen)
        return self._uniform[phases, pair.scope]

    def _pending_at(self, side: Side, copy: MemoryAccess, barrier: Instance) -> Term:
        """The copying thread has not waited for the copy by the time it meets that barrier, or never meets it."""
        assert barrier.event
        there = Substitution(
            {side(counter): number for counter, number in zip(barrier.event.counters, barrier.rounds, strict=True)}
        )
        arrives = there(side(barrier.event.reached)) if barrier.event.is_known_for_others else FALSE
        return implies(
            arrives,
            self.copies.in_flight(side(self.copies.group(copy)), there(side(self.copies.completed(barrier.event)))),
        )

"""A grid barrier made by hand.

    __syncthreads();
    if (t == 0) { __threadfence(); atomicAdd(&n, 1); while (atomicAdd(&n, 0) < goal); __threadfence(); }
    __syncthreads();

The first thread of each block adds 1 to a counter and waits for the others. If no block adds again before it has seen
the last round complete, a count of k for each block means that every block has added k times. With the fences, all
that precedes those additions is then ordered before what follows the wait.
"""

from functools import reduce

from raceproof.ir.scopes import Scope
from raceproof.ir.values import Type
from raceproof.smt.arithmetic import wrap
from raceproof.smt.booleans import all_of, any_of, at_most, less, negate
from raceproof.smt.terms import FALSE, ONE, TRUE, ZERO, Term, multiply
from raceproof.static.facts.atomics import Atomics, observes
from raceproof.static.facts.counter_bounds import amount_of
from raceproof.static.order.release_acquire import BlockLeader, has_acquired
from raceproof.static.order.rule import AccessPair, OrderingRule
from raceproof.static.pairs import Side
from raceproof.static.protocol.counts import EventCount
from raceproof.static.protocol.events import Event, MemoryAccess
from raceproof.static.protocol.phases import Phases
from raceproof.static.protocol.symbols import value_width
from raceproof.static.thread_points import ThreadPoint


class _GridBarrier:
    def __init__(self, atomics: Atomics, arrivals: list[MemoryAccess], first: Term) -> None:
        self._atomics = atomics
        self._arrivals = arrivals
        self._first = first
        self._allocation = arrivals[0].allocation
        self._width = value_width(self._allocation, Type("int", 8 * arrivals[0].size.low))
        self._reads: dict[Event, Term] = {
            read: TRUE
            for read in atomics.reads
            if read.allocation is self._allocation and read.offset is arrivals[0].offset and read not in arrivals
            if read.size is arrivals[0].size and observes(read)
        }
        self._looks = Phases(atomics.protocol, self._reads)
        self._count = EventCount(atomics.protocol, dict.fromkeys(arrivals, TRUE))
        self._leader = BlockLeader(atomics, arrivals)

    def is_regular(self) -> bool:
        return bool(self._reads and self._leader.side) and all(map(self._is_in_turn, self._arrivals))

    def _is_in_turn(self, arrival: MemoryAccess) -> bool:
        leader = self._leader.side
        assert leader
        earlier = leader(self._count.before(arrival))
        is_early = all_of(less(0, earlier), negate(self._has_seen(arrival, leader, earlier)))
        return self._atomics.questions.never(self._atomics.thread, leader(arrival.reached), is_early)

    def _has_seen(self, event: Event, side: Side, rounds: Term) -> Term:
        """The thread's latest look before the event found that many rounds complete, or the counter has wrapped."""
        goal, own = (
            self._first + reduce(multiply, self._atomics.protocol.symbols.grid_size, count)
            for count in (rounds, side(self._count.before(event)))
        )
        found = [
            (side(look.condition), side(look.value(wrap(look.event.loaded, self._width))))
            for look in self._looks.latest(event)
            if isinstance(look.event, MemoryAccess) and look.event.loaded
        ]
        wraps = less(self._width.high, own)
        return any_of(
            *(all_of(looked, any_of(at_most(goal, value), less(value, self._first), wraps)) for looked, value in found)
        )

    def orders(self, early: Event, early_side: Side, late: Event, late_side: Side) -> Term:
        leader, protocol, ways = self._leader.side, self._atomics.protocol, []
        assert leader
        for start in self._leader.before_and_released(early):
            rounds = early_side(start.value(leader(self._count.before(start.event)))) if start.event else ZERO
            for end in self._leader.before(late):
                if end.event:
                    at_end = ThreadPoint(end.event, lambda term: late_side(leader(term)), end.rounds).value
                    acquired = at_end(has_acquired(protocol, self._reads, end.event, Scope.GRID))
                    seen = self._has_seen(end.event, at_end, rounds + 1)
                    ways.append(all_of(early_side(start.condition), late_side(end.condition), acquired, seen))
        if any_of(*ways) is not FALSE:
            protocol.assumptions.add(f"the counter {self._allocation.name} does not wrap")
        return any_of(*ways)


class GridBarriers(OrderingRule):
    def __init__(self, atomics: Atomics) -> None:
        self._counters: list[_GridBarrier] = []
        for read in {each.allocation: each for each in atomics.reads if each.allocation.space == "global"}.values():
            writers = atomics.writers(read) or []
            is_steady = all(amount_of(each) is ONE and each.offset is read.offset for each in writers)
            if writers and is_steady and read.offset.is_constant and any(each.loops for each in atomics.reads):
                first = atomics.first_value(ThreadPoint.at(writers[0], atomics.thread.first))
                if first and (counter := _GridBarrier(atomics, writers, first)).is_regular():
                    self._counters.append(counter)

    def unordered(self, accesses: AccessPair) -> Term:
        pair, one, other, _ = accesses
        ways = (
            any_of(each.orders(one, pair.first, other, pair.second), each.orders(other, pair.second, one, pair.first))
            for each in (self._counters if pair.scope > Scope.BLOCK else ())
        )
        return negate(any_of(*ways))

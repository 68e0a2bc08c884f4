"""Spin locks.

    while (atomicCAS(&lock, 0, 1));  __threadfence();  total += x;  __threadfence();  atomicExch(&lock, 0);

A location is a lock if every write to it either takes it by swapping its 0 away, or gives it back from the thread that
holds it. Two threads then never hold it at once, and their accesses under it are ordered if an acquire follows the
taking and a release precedes the giving. The first thread of a block may hold it for the others, between two barriers.

A thread may hold several. It holds the one that a statement last took until it next gives back that very location.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import product
from typing import NamedTuple

from raceproof.ir.scopes import Scope
from raceproof.smt.booleans import all_of, any_of, differ, equal, negate
from raceproof.smt.terms import FALSE, TRUE, ZERO, Term
from raceproof.static.facts.atomics import Atomics, operation
from raceproof.static.order.release_acquire import BlockLeader, are_released, has_acquired
from raceproof.static.order.rule import AccessPair, OrderingRule
from raceproof.static.protocol.events import Event, MemoryAccess
from raceproof.static.protocol.phases import Phases


def _takes(touch: MemoryAccess) -> bool:
    swaps = operation(touch) == "exch" or (operation(touch) == "cas" and touch.expected is ZERO)
    return swaps and touch.value is not None and 0 < touch.value.low <= touch.value.high < 1 << 8 * touch.size.low


def _gives(touch: MemoryAccess) -> bool:
    return touch.atomicity is not None and Atomics.written(touch) is ZERO


def _linked(take: MemoryAccess, writers: list[MemoryAccess]) -> list[MemoryAccess]:
    """Those that may meet it, or meet another of them: not an array's second half, which may hold counters.

    They all have one size and alignment.
    """
    low, high = take.offset.low, take.offset.high
    while True:
        found = [each for each in writers if each.offset.low <= high and low <= each.offset.high]
        ends = [low, high, *(end for each in found for end in (each.offset.low, each.offset.high))]
        if (min(ends), max(ends)) == (low, high):
            return found
        low, high = min(ends), max(ends)


class _Holding(NamedTuple):
    """One way of holding a lock at some event."""

    take: MemoryAccess
    condition: Term
    offset: Term


class _Lock:
    def __init__(self, atomics: Atomics, takes: list[MemoryAccess], gives: list[MemoryAccess]) -> None:
        self._atomics = atomics
        self._takes: dict[Event, Term] = {take: equal(take.loaded, 0) for take in takes if take.loaded}
        self._gives = gives
        self._steps = {
            take: Phases(atomics.protocol, {take: self._takes[take], **self._gives_that_end(take)})
            for take in takes
            if take.loaded
        }

    def _gives_that_end(self, take: MemoryAccess) -> dict[Event, Term]:
        """Each write that may give back what this statement last took, with the condition under which it does."""
        taken, endings = Phases(self._atomics.protocol, {take: self._takes[take]}), dict[Event, Term]()
        for give in self._gives:
            earlier = [each for each in taken.latest(give) if each.event]
            same = any_of(*(all_of(each.condition, equal(each.value(take.offset), give.offset)) for each in earlier))
            if not self._always(give, negate(same)):
                other = any_of(
                    *(all_of(each.condition, differ(each.value(take.offset), give.offset)) for each in earlier)
                )
                endings[give] = TRUE if self._always(give, negate(other)) else same
        return endings

    def _holdings(self, event: Event) -> list[_Holding]:
        return [
            _Holding(take, instance.condition, instance.value(take.offset))
            for take, steps in self._steps.items()
            for instance in steps.latest(event)
            if instance.event is take
        ]

    def _always(self, event: Event, condition: Term) -> bool:
        return self._atomics.questions.never(self._atomics.thread, event.reached, negate(condition))

    def _is_held_at(self, give: MemoryAccess, acquired_in: Scope | None = None) -> bool:
        ways = (
            all_of(
                held.condition,
                equal(held.offset, give.offset),
                TRUE if acquired_in is None else self._acquired(held, give, acquired_in),
            )
            for held in self._holdings(give)
        )
        return self._always(give, any_of(*ways))

    def is_given_by_its_holder(self) -> bool:
        return all(map(self._is_held_at, self._gives))

    def _acquired(self, held: _Holding, event: Event, scope: Scope) -> Term:
        return has_acquired(self._atomics.protocol, {held.take: self._takes[held.take]}, event, scope)

    @cached_property
    def _passes_order_on(self) -> bool:
        """An update carries a release along, but a store does so only through its own thread's acquire and release."""
        if all(operation(give) != "store" for give in self._gives):
            return True
        symbols, give = self._atomics.protocol.symbols, self._gives[0]
        one_block = give.allocation.space == "shared" or all(index.is_constant for index in symbols.block)
        scope: Scope = Scope.BLOCK if one_block else Scope.GRID
        acquires = all(self._is_held_at(give, scope) for give in self._gives)
        return acquires and are_released(self._atomics, self._takes, self._gives, scope)

    @cached_property
    def _leader(self) -> BlockLeader:
        return BlockLeader(self._atomics, self._gives)

    def _protections(self, access: Event, scope: Scope) -> Iterator[tuple[Term, Term]]:
        """Each way in which a lock is held around the access, with that lock's offset."""
        for held in self._holdings(access):
            if are_released(self._atomics, {access: TRUE}, self._gives, scope):
                yield all_of(held.condition, self._acquired(held, access, scope)), held.offset
        for barrier in self._leader.before_and_released(access) if scope > Scope.BLOCK else ():
            if barrier.event and (leader := self._leader.side):
                for held in self._holdings(barrier.event):
                    guards = all_of(held.condition, self._acquired(held, barrier.event, scope))
                    yield all_of(barrier.condition, barrier.value(leader(guards))), barrier.value(leader(held.offset))

    def excludes(self, accesses: AccessPair) -> Term:
        pair, one, other, _ = accesses
        if pair.scope > Scope.BLOCK and self._gives[0].allocation.space == "shared":
            return FALSE
        both_hold = any_of(
            *(
                all_of(pair.first(held), pair.second(also_held), equal(pair.first(offset), pair.second(other_offset)))
                for (held, offset), (also_held, other_offset) in product(
                    self._protections(one, pair.scope), self._protections(other, pair.scope)
                )
            )
        )
        return both_hold if both_hold is not FALSE and self._passes_order_on else FALSE


class Locks(OrderingRule):
    def __init__(self, atomics: Atomics) -> None:
        self._locks: list[_Lock] = []
        places = {
            (atomics.field(each), each.offset.low, each.offset.high): each for each in atomics.reads if _takes(each)
        }
        for take in places.values():
            writers = _linked(take, atomics.writers(take) or [])
            start = min(
                (each.loops[0] if each.loops else each).position for each in writers or [take] if each.atomicity
            )
            writers = [each for each in writers if each.position >= start or atomics.may_follow_an_acquire(each)]
            takes, gives = list(filter(_takes, writers)), list(filter(_gives, writers))
            if gives and len(takes) + len(gives) == len(writers):
                lock = _Lock(atomics, takes, gives)
                self._locks += [lock] * lock.is_given_by_its_holder()

    def unordered(self, accesses: AccessPair) -> Term:
        return negate(any_of(*(lock.excludes(accesses) for lock in self._locks)))

"""Spin locks.

    while (atomicCAS(&lock, 0, 1));  __threadfence();  total += x;  __threadfence();  atomicExch(&lock, 0);

A location is a lock if every write to it either takes it by swapping its 0 away, or gives it back from the thread that
holds it. Two threads then never hold it at once, and their accesses under it are ordered if an acquire follows the
taking and a release precedes the giving. The first thread of a block may hold it for the others, between two barriers.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import product

from raceproof.ir.scopes import Scope
from raceproof.smt.booleans import all_of, any_of, equal, negate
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


class _Lock:
    def __init__(self, atomics: Atomics, takes: list[MemoryAccess], gives: list[MemoryAccess]) -> None:
        self._atomics = atomics
        self._takes: dict[Event, Term] = {take: equal(take.loaded, 0) for take in takes if take.loaded}
        self._gives = gives
        self._steps = Phases(atomics.protocol, {**self._takes, **dict.fromkeys(gives, TRUE)})

    def _holdings(self, event: Event) -> list[tuple[Term, Term]]:
        """Each way of holding a lock at the event, with that lock's offset."""
        return [
            (instance.condition, instance.value(instance.event.offset))
            for instance in self._steps.latest(event)
            if instance.event in self._takes and isinstance(instance.event, MemoryAccess)
        ]

    def _always(self, event: Event, condition: Term) -> bool:
        return self._atomics.questions.never(self._atomics.thread, event.reached, negate(condition))

    def is_given_by_its_holder(self) -> bool:
        return all(
            self._always(
                give, any_of(*(all_of(held, equal(offset, give.offset)) for held, offset in self._holdings(give)))
            )
            for give in self._gives
        )

    def _acquired(self, event: Event, scope: Scope) -> Term:
        return has_acquired(self._atomics.protocol, self._takes, event, scope)

    @cached_property
    def _passes_order_on(self) -> bool:
        """An update carries a release along, but a store does so only through its own thread's acquire and release."""
        if all(operation(give) != "store" for give in self._gives):
            return True
        symbols, give = self._atomics.protocol.symbols, self._gives[0]
        one_block = give.allocation.space == "shared" or all(index.is_constant for index in symbols.block)
        scope: Scope = Scope.BLOCK if one_block else Scope.GRID
        acquires = all(self._always(give, self._acquired(give, scope)) for give in self._gives)
        return acquires and are_released(self._atomics, self._takes, self._gives, scope)

    @cached_property
    def _leader(self) -> BlockLeader:
        return BlockLeader(self._atomics, self._gives)

    def _protections(self, access: Event, scope: Scope) -> Iterator[tuple[Term, Term]]:
        """Each way in which a lock is held around the access, with that lock's offset."""
        holdings = self._holdings(access)
        if holdings and are_released(self._atomics, {access: TRUE}, self._gives, scope):
            yield from ((all_of(held, self._acquired(access, scope)), offset) for held, offset in holdings)
        for barrier in self._leader.before_and_released(access) if scope > Scope.BLOCK else ():
            if barrier.event and (leader := self._leader.side):
                acquired = self._acquired(barrier.event, scope)
                for held, offset in self._holdings(barrier.event):
                    protects = all_of(barrier.condition, barrier.value(leader(all_of(held, acquired))))
                    yield protects, barrier.value(leader(offset))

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
        for take in {touch.allocation: touch for touch in atomics.reads if _takes(touch)}.values():
            writers = atomics.writers(take) or []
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

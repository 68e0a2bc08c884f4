"""Spin locks: a location that is taken by swapping its 0 away, and given back only by the thread that holds it.

Accesses made while holding it exclude each other, if an acquire follows the taking and a release precedes the giving.
"""

from raceproof.ir import instructions as ins
from raceproof.static.atomics import Atomics, atomicity_of, operation
from raceproof.static.logic.booleans import all_of, any_of, equal, negate
from raceproof.static.logic.terms import FALSE, TRUE, ZERO, Term
from raceproof.static.pairs import Relation
from raceproof.static.phases import Instance, Phases
from raceproof.static.protocol import Event, Touch
from raceproof.static.questions import Conflict
from raceproof.static.races import covers


def _takes(touch: Touch) -> bool:
    swaps = operation(touch) == "exch" or (operation(touch) == "cas" and touch.expected is ZERO)
    return swaps and touch.value is not None and 0 < touch.value.low <= touch.value.high < 1 << 8 * touch.size.low


def _gives(touch: Touch) -> bool:
    return touch.atomicity is not None and Atomics.written(touch) is ZERO


class _Lock:
    def __init__(self, atomics: Atomics, takes: list[Touch], gives: list[Touch]) -> None:
        self._atomics = atomics
        self._takes: dict[Event, Term] = {take: equal(take.loaded, 0) for take in takes if take.loaded}
        self._gives = gives
        self._steps = Phases(atomics.protocol, {**self._takes, **dict.fromkeys(gives, TRUE)})

    def _holdings(self, event: Event) -> list[tuple[Term, Term]]:
        """Each way of holding a lock at the event, with that lock's offset."""
        return [
            (instance.condition, instance.value(instance.event.offset))
            for instance in self._steps.latest(event)
            if instance.event in self._takes and isinstance(instance.event, Touch)
        ]

    def _always(self, event: Event, condition: Term) -> bool:
        thread = self._atomics.thread
        return self._atomics.questions.is_impossible(thread, all_of(thread.exists, event.reached, negate(condition)))

    def is_given_by_its_holder(self) -> bool:
        return all(
            self._always(
                give, any_of(*(all_of(held, equal(offset, give.offset)) for held, offset in self._holdings(give)))
            )
            for give in self._gives
        )

    def _fences(self, relation: Relation, acquiring: bool) -> dict[Event, Term]:
        atomicities = {fence: atomicity_of(fence) for fence in self._atomics.protocol.markers(ins.Fence)}
        return {
            fence: TRUE
            for fence, atomicity in atomicities.items()
            if covers(atomicity.scope, relation) and (atomicity.acquires if acquiring else atomicity.releases)
        }

    def _acquired(self, event: Event, relation: Relation) -> Term:
        def acquires(instance: Instance) -> bool:
            atomicity = instance.event and atomicity_of(instance.event)
            return bool(atomicity and atomicity.acquires and covers(atomicity.scope, relation))

        phases = Phases(self._atomics.protocol, {**self._takes, **self._fences(relation, acquiring=True)})
        return any_of(*(instance.condition for instance in phases.latest(event) if acquires(instance)))

    def _is_released(self, events: dict[Event, Term], relation: Relation) -> bool:
        """Whether a release stands between these events and each giving back."""
        phases = Phases(self._atomics.protocol, {**self._fences(relation, acquiring=False), **events})
        return all(
            (atomicity_of(give).releases and covers(atomicity_of(give).scope, relation))
            or self._always(
                give, negate(any_of(*(each.condition for each in phases.latest(give) if each.event in events)))
            )
            for give in self._gives
        )

    def _passes_order_on(self) -> bool:
        """An update carries a release along, but a store does so only through its own thread's acquire and release."""
        if all(operation(give) != "store" for give in self._gives):
            return True
        symbols, give = self._atomics.protocol.symbols, self._gives[0]
        one_block = give.allocation.space == "shared" or all(index.is_constant for index in symbols.block)
        relation: Relation = "same block" if one_block else "other block"
        acquires = all(self._always(give, self._acquired(give, relation)) for give in self._gives)
        return acquires and self._is_released(self._takes, relation)

    def excludes(self, conflict: Conflict) -> Term:
        pair, (one, other) = conflict.pair, conflict.events
        if pair.relation == "other block" and self._gives[0].allocation.space == "shared":
            return FALSE
        both_hold = any_of(
            *(
                all_of(pair.first(held), pair.second(also_held), equal(pair.first(offset), pair.second(other_offset)))
                for held, offset in self._holdings(one)
                for also_held, other_offset in self._holdings(other)
            )
        )
        if (
            both_hold is FALSE
            or not self._is_released({one: TRUE, other: TRUE}, pair.relation)
            or not self._passes_order_on()
        ):
            return FALSE
        return all_of(
            both_hold, pair.first(self._acquired(one, pair.relation)), pair.second(self._acquired(other, pair.relation))
        )


class Locks:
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

    def leave_unordered(self, conflict: Conflict) -> Term:
        return negate(any_of(*(lock.excludes(conflict) for lock in self._locks)))

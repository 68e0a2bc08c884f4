"""Every pair of accesses that could race, less those that a glance or one joint query rules out."""

from collections.abc import Iterator
from itertools import combinations_with_replacement, product

from raceproof.ir.pointsto import LOADED, may_alias
from raceproof.launch import Rules
from raceproof.smt.arithmetic import modulo
from raceproof.smt.booleans import all_of, equal, less, within
from raceproof.smt.terms import FALSE, TRUE, ZERO, Term, constant_part
from raceproof.static.checks.access_groups import families
from raceproof.static.order.barriers import Ordering
from raceproof.static.pairs import Pair, Relation
from raceproof.static.protocol.events import Protocol, Touch
from raceproof.static.questions import Conflict, Questions

_WIDEST_SCOPE_NEEDED = {
    "same thread": ("thread", "block", "device", "system"),
    "same block": ("block", "device", "system"),
    "other block": ("device", "system"),
}


def covers(scope: str, relation: Relation) -> bool:
    return scope in _WIDEST_SCOPE_NEEDED[relation]


def _leaves_its_thread(touch: Touch) -> bool:
    """Whether the thread only asks for the access, so that it can race with the thread's own."""
    return touch.asynchronous or touch.is_row


class Races:
    def __init__(self, protocol: Protocol, rules: Rules, ordering: Ordering, questions: Questions) -> None:
        self._protocol = protocol
        self._ordering = ordering
        self._questions = questions
        relations: list[Relation] = ["same block"]
        relations += ["other block"] if rules.scope == "grid" else []
        relations += ["same thread"] if any(map(_leaves_its_thread, protocol.touches)) else []
        pairs = [Pair(protocol.symbols, relation) for relation in relations]
        self._pairs = [pair for pair in pairs if pair.exists is not FALSE]

    def conflicts(self) -> Iterator[Conflict]:
        written = {touch.allocation for touch in self._protocol.touches if touch.writes}
        racing = [
            each
            for each in families(self._protocol)
            if any(may_alias(each.joined.allocation, other) for other in written)
        ]
        for pair in self._pairs:
            phases = [self._ordering.possible_phases(pair, family.joined) for family in racing]
            for ((ones, one), first), ((others, other), second) in combinations_with_replacement(
                zip(racing, phases, strict=True), 2
            ):
                if (first and second and first.isdisjoint(second)) or not self._may_clash(pair, one, other):
                    continue
                # In lock-step, and within one thread, the members' order matters too.
                jointly = (
                    len(ones) + len(others) > 2 and not self._ordering.lock_step and pair.relation != "same thread"
                )
                if jointly and self._is_impossible(self.conflict(pair, one, other)):
                    continue
                for members in combinations_with_replacement(ones, 2) if ones is others else product(ones, others):
                    conflict = self.conflict(pair, *members)
                    if conflict.clash is not FALSE:
                        yield conflict

    def _is_impossible(self, conflict: Conflict) -> bool:
        return self._questions.is_impossible(conflict.pair, self._questions.core(conflict))

    @staticmethod
    def _may_clash(pair: Pair, one: Touch, other: Touch) -> bool:
        if not (one.writes or other.writes) or not may_alias(one.allocation, other.allocation):
            return False
        if pair.relation == "other block" and one.allocation.space == "shared":
            return False
        if pair.relation == "same thread":
            return _leaves_its_thread(one) or _leaves_its_thread(other)
        return not all(touch.atomicity and covers(touch.atomicity.scope, pair.relation) for touch in (one, other))

    def conflict(self, pair: Pair, one: Touch, other: Touch) -> Conflict:
        clash = self._ordering.unordered(pair, one, other)
        if clash is not FALSE:
            legal = all_of(pair.first(self._legal(one)), pair.second(self._legal(other)))
            clash = all_of(overlap(pair, one, other), clash, legal)
        return Conflict("race", pair, (one, other), clash)

    def _legal(self, touch: Touch) -> Term:
        """An access stays in its allocation."""
        capacity = self._protocol.symbols.capacity(touch.allocation)
        inside = TRUE if capacity is None else within(touch.offset, 0, -touch.size + capacity)
        # An access that is never inside is a fault of another kind, which must not hide a race.
        return all_of(touch.fits, less(0, touch.size), TRUE if inside is FALSE else inside)


def distance(pair: Pair, one: Touch, other: Touch) -> Term:
    """How many bytes the first thread's access starts after the second's."""
    first, second = pair.first(one.offset), pair.second(other.offset)
    if one.allocation is other.allocation:
        return first - second
    bases = [0 if touch.allocation is LOADED else pair.symbols.base(touch.allocation) for touch in (one, other)]
    return first + bases[0] - second - bases[1]


def overlap(pair: Pair, one: Touch, other: Touch) -> Term:
    gap, first_size, second_size = distance(pair, one, other), pair.first(one.size), pair.second(other.size)
    stride = (gap - constant_part(gap)).stride
    if stride and first_size.is_constant and second_size.is_constant:
        # Few distances are possible, and equations suit the solver better than ranges.
        start = 1 - first_size.low
        possible = range(start + (constant_part(gap) - start) % stride, second_size.low, stride)
        if len(possible) < 2:
            return equal(gap, possible[0]) if possible else FALSE
    return all_of(less(-first_size, gap), less(gap, second_size))


def same_value(pair: Pair, one: Touch, other: Touch) -> Term:
    """Both are plain writes of one value to the same bytes."""
    if one.mode != "write" or other.mode != "write" or one.value is None or other.value is None:
        return FALSE
    if one.size is not other.size or one.value is other.value is ZERO:
        return TRUE if one.value is other.value is ZERO else FALSE
    values = pair.first(one.value) - pair.second(other.value)
    if one.size.is_constant and one.size.low <= 8:
        modulus = 1 << 8 * one.size.low
        values = values if max(values.high, -values.low) < modulus else modulo(values, modulus)
    return all_of(equal(distance(pair, one, other), 0), equal(values, 0))

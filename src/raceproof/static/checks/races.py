"""Every pair of accesses that could race, less those that a glance or one joint query rules out.

    s[t] = 1;  x = s[t + 1];

A race needs two threads that reach the accesses, bytes in common, and no ordering rule that applies. Two plain writes
of one value are benign, and get a note.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations_with_replacement, product

from raceproof.ir.launch import Rules
from raceproof.ir.pointsto import LOADED, may_alias
from raceproof.ir.scopes import Scope
from raceproof.smt.arithmetic import modulo
from raceproof.smt.booleans import all_of, equal, less, negate, within
from raceproof.smt.solving.query import UNSAT
from raceproof.smt.solving.solver import Effort
from raceproof.smt.terms import FALSE, TRUE, ZERO, Term, constant_part
from raceproof.static.checks.access_groups import AccessGroup, access_groups
from raceproof.static.checks.check import Check
from raceproof.static.order.happens_before import HappensBefore
from raceproof.static.order.rule import AccessPair
from raceproof.static.pairs import Pair
from raceproof.static.protocol.events import MemoryAccess
from raceproof.static.protocol.phases import instance_of, precedes
from raceproof.static.questions import Decision, Questions
from raceproof.static.strided import assumed_strides, coordinates
from raceproof.static.violations import Inexactness, Violation

_OFTEN = 3


class RaceCheck(Check):
    presumes_earlier_checks = True

    def __init__(self, questions: Questions, order: HappensBefore, rules: Rules) -> None:
        super().__init__(questions)
        self._protocol = protocol = questions.protocol
        self._order = order
        self._strides = assumed_strides(protocol.symbols)
        scopes: list[Scope] = [Scope.BLOCK]
        scopes += [Scope.GRID] if rules.scope == "grid" else []
        scopes += [Scope.THREAD] if any(touch.leaves_its_thread for touch in protocol.accesses) else []
        pairs = [Pair(protocol.symbols, scope) for scope in scopes]
        self.pairs = [pair for pair in pairs if pair.exists is not FALSE]

    def violations(self) -> Iterator[Violation]:
        written = {touch.allocation for touch in self._protocol.accesses if touch.writes}
        groups = [
            each
            for each in access_groups(self._protocol)
            if any(may_alias(each.joined.allocation, other) for other in written)
        ]
        for pair in self.pairs:
            for (ones, one), (others, other) in self._worth_asking(pair, groups):
                # In lock-step, and within one thread, the members' order matters too.
                jointly = len(ones) + len(others) > 2 and not self._order.lock_step and pair.scope is not Scope.THREAD
                pipelines = self._order.pipelines
                jointly &= pipelines is None or (pipelines.treats_alike(ones) and pipelines.treats_alike(others))
                if jointly and self.questions.is_impossible(pair, self.questions.core(self._race(pair, one, other))):
                    continue
                for members in combinations_with_replacement(ones, 2) if ones is others else product(ones, others):
                    race = self._race(pair, *members)
                    if race.condition is not FALSE:
                        yield race
        self._note_own_stale_read()

    def _worth_asking(self, pair: Pair, groups: list[AccessGroup]) -> Iterator[tuple[AccessGroup, AccessGroup]]:
        """The tests go from cheap to dear, since a kernel can have a million pairs."""
        phases, groups = self._order.phases, sorted(groups, key=lambda group: group.joined.position)
        has_stragglers = any(group.joined.asynchronous or group.joined.non_coherent for group in groups)
        seen: Counter[object] = Counter()
        never_meet: set[object] = set()
        for number, first in enumerate(groups):
            one = first.joined
            end = None if has_stragglers else phases.end_of_reach(pair, one)
            for second in groups[number:]:
                other = second.joined
                if end is not None and other.position > end:
                    break
                places = tuple((each.allocation, each.owner, each.offset, each.size) for each in (one, other))
                if places in never_meet or _are_far_apart(one, other) or not self.may_clash(pair, one, other):
                    continue
                seen[places] += 1
                # Where the same two addresses keep coming up, one question may settle them under all guards.
                if seen[places] == _OFTEN and self.questions.never(pair, overlap(pair, one, other)):
                    never_meet.add(places)
                elif not phases.are_apart(pair, one, other):
                    yield first, second

    def decide(self, violation: Violation, effort: Effort) -> Decision:
        """Each step asks a stronger question, and only if the one before left the race possible."""
        decision = self.questions.decide(violation, effort)
        if decision.answer is UNSAT:
            return decision
        pair, (one, other) = violation.pair, violation.events
        assert isinstance(one, MemoryAccess) and isinstance(other, MemoryAccess)
        unordered = self._order.unordered_by_costly_rules(AccessPair(pair, one, other, violation.condition))
        if unordered is not TRUE:
            # The rule has often asked just this, and `decide` would leave out the large tests that the proof needs.
            if self.questions.never(pair, violation.reached, violation.condition, unordered):
                return Decision(violation, UNSAT, FALSE)
            decision = self.questions.decide(replace(decision.violation, unordered=unordered), effort)
        if one.mode == other.mode == "write" and not _are_comparable(pair, one, other):
            decision = decision._replace(violation=decision.violation.weakened(Inexactness.VALUES_NOT_COMPARED))
        if (pipelines := self._order.pipelines) and decision.answer.model:
            decision = self.questions.preferring(decision, pipelines.examples(AccessPair(pair, one, other)))
        benign = _same_value(pair, one, other)
        if decision.answer is UNSAT or benign is FALSE:
            return decision
        harmful = self.questions.decide(decision.violation, effort, negate(benign))
        if harmful.answer is UNSAT and decision.answer.model:
            self._note_benign(one, other)
        return harmful

    def undecided(self, violation: Violation) -> str:
        one, other = violation.events
        assert isinstance(one, MemoryAccess)
        return f"the accesses to {one.allocation.name} here and at {other.instruction.location} conflict"

    def _note_benign(self, one: MemoryAccess, other: MemoryAccess) -> None:
        places = " and ".join(dict.fromkeys(str(touch.instruction.location) for touch in (one, other)))
        note = f"benign: threads may write the same value to the same element of {one.allocation.name} at {places}"
        self._protocol.notes[note] = None

    def _note_own_stale_read(self) -> None:
        accesses, thread = self._protocol.accesses, Pair(self._protocol.symbols, Scope.THREAD)
        for read, write in product([each for each in accesses if each.non_coherent], accesses):
            if write.writes and write.allocation is read.allocation:
                before = precedes(instance_of(write), instance_of(read).rewritten(thread.second))
                reached = all_of(write.reached, thread.second(read.reached))
                if not self.questions.never(thread, reached, before, overlap(thread, write, read)):
                    note = (
                        f"the non-coherent read at {read.instruction.location} may miss what its own thread writes at"
                        f" {write.instruction.location}; only two threads can race, so that is no finding"
                    )
                    self._protocol.notes[note] = None
                    return

    @staticmethod
    def may_clash(pair: Pair, one: MemoryAccess, other: MemoryAccess) -> bool:
        if not (one.writes or other.writes) or not may_alias(one.allocation, other.allocation):
            return False
        is_shared = one.allocation.space == "shared"
        if pair.scope > Scope.BLOCK and is_shared and one.owner is other.owner is None:
            return False
        if pair.scope is Scope.THREAD and not (one.leaves_its_thread or other.leaves_its_thread):
            return False
        scope = min(pair.scope, Scope.CLUSTER) if is_shared else pair.scope
        # Atomics are aligned, so two of one size that overlap cover exactly the same bytes.
        in_scope = all(touch.atomicity and touch.atomicity.scope >= scope for touch in (one, other))
        return not (in_scope and one.size is other.size)

    def _race(self, pair: Pair, one: MemoryAccess, other: MemoryAccess) -> Violation:
        condition = self._order.unordered_by_cheap_rules(AccessPair(pair, one, other))
        if condition is not FALSE:
            legal = all_of(pair.first(self._legal(one)), pair.second(self._legal(other)))
            condition = all_of(self._overlap(pair, one, other), condition, legal)
        race = Violation("race", pair, (one, other), condition)
        return race if self._order.is_complete else race.weakened(Inexactness.ORDER_LEFT_OUT)

    def _overlap(self, pair: Pair, one: MemoryAccess, other: MemoryAccess) -> Term:
        strides = self._strides.get(one.allocation.name) if one.allocation is other.allocation else None
        first, second = (coordinates(each.offset, strides) if strides else None for each in (one, other))
        if not (first and second and first.along.keys() == second.along.keys()):
            return overlap(pair, one, other)
        return all_of(
            *(equal(pair.first(index), pair.second(second.along[stride])) for stride, index in first.along.items()),
            overlap(pair, replace(one, offset=first.rest), replace(other, offset=second.rest)),
        )

    def _legal(self, touch: MemoryAccess) -> Term:
        """An access stays in its allocation."""
        capacity = self._protocol.symbols.capacity(touch.allocation)
        inside = TRUE if capacity is None else within(touch.offset, 0, -touch.size + capacity)
        # An access that is never inside is a fault of another kind, which must not hide a race.
        return all_of(touch.fits, less(0, touch.size), TRUE if inside is FALSE else inside)


def _are_far_apart(one: MemoryAccess, other: MemoryAccess) -> bool:
    gaps = (one.offset.low - other.offset.high - other.size.high, other.offset.low - one.offset.high - one.size.high)
    return one.allocation is other.allocation and max(gaps) >= 0


def distance(pair: Pair, one: MemoryAccess, other: MemoryAccess) -> Term:
    """How many bytes the first thread's access starts after the second's."""
    first, second = pair.first(one.offset), pair.second(other.offset)
    if one.allocation is other.allocation:
        return first - second
    bases = [0 if touch.allocation is LOADED else pair.symbols.base(touch.allocation) for touch in (one, other)]
    return first + bases[0] - second - bases[1]


def overlap(pair: Pair, one: MemoryAccess, other: MemoryAccess) -> Term:
    if one.owner is other.owner is None:
        return _overlap_in_one_block(pair, one, other)
    rank = pair.symbols.cluster_rank
    one_memory = all_of(pair.in_one_cluster, equal(pair.first(one.owner or rank), pair.second(other.owner or rank)))
    return all_of(one_memory, _overlap_in_one_block(pair, one, other))


def _overlap_in_one_block(pair: Pair, one: MemoryAccess, other: MemoryAccess) -> Term:
    gap, first_size, second_size = distance(pair, one, other), pair.first(one.size), pair.second(other.size)
    stride = (gap - constant_part(gap)).stride
    if stride and first_size.is_constant and second_size.is_constant:
        # Few distances are possible, and equations suit the solver better than ranges.
        start = 1 - first_size.low
        possible = range(start + (constant_part(gap) - start) % stride, second_size.low, stride)
        if len(possible) < 2:
            return equal(gap, possible[0]) if possible else FALSE
    return all_of(less(-first_size, gap), less(gap, second_size))


def _are_comparable(pair: Pair, one: MemoryAccess, other: MemoryAccess) -> bool:
    """Stores that overlap only in part may agree on the bytes that they share, though their values differ."""
    are_known = one.size is other.size and None not in (one.value, other.value)
    return are_known and distance(pair, one, other).stride % max(one.size.low, 1) == 0


def _same_value(pair: Pair, one: MemoryAccess, other: MemoryAccess) -> Term:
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

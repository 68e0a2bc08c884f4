"""A location that only gains bits, only loses them, only rises or only falls is changed by one operand only once.

    if (!(atomicOr(&seen[v / 32], bit) & bit)) parent[v] = me;

Updates of one location happen one at a time. If all are of one kind and no plain store comes between two of them, the
later one finds the earlier one's operand already taken in. So of two threads with one `bit`, one finds it set.
"""

from itertools import combinations

from raceproof.smt.arithmetic import Width, wrap
from raceproof.smt.booleans import all_of, any_of, at_most, differ, implies
from raceproof.smt.terms import TRUE, ZERO, Term, subterms
from raceproof.static.facts.atomics import Atomics, operation, same_word
from raceproof.static.protocol.events import MemoryAccess
from raceproof.static.protocol.inference import words
from raceproof.static.questions import FactSource
from raceproof.static.thread_points import instantiated

_BITWISE = ("or", "and")
_EXTREMES = ("smax", "umax", "smin", "umin")


def _has_taken_in(update: MemoryAccess, old: Term, operand: Term) -> Term:
    """An update of this kind with that operand would leave `old` as it is."""
    op, size = operation(update), update.size.low
    if op in _BITWISE:
        bits = operand if op == "or" else -operand - 1
        found = words.binary("and", words.word(old), words.word(bits), 8 * size).term
        return Atomics.equal_words(found, bits if op == "or" else ZERO, size)
    old, operand = (wrap(each, Width(8 * size, op[0] == "s")) for each in (old, operand))
    return at_most(operand, old) if op.endswith("max") else at_most(old, operand)


class MonotoneFacts(FactSource):
    def __init__(self, atomics: Atomics) -> None:
        self._atomics = atomics
        self._updates = {
            touch.loaded.symbol: touch
            for touch in atomics.reads
            if touch.loaded and operation(touch) in (*_BITWISE, *_EXTREMES) and self._is_the_only_kind(touch)
        }

    def _is_the_only_kind(self, update: MemoryAccess) -> bool:
        writers = self._atomics.writers(update)
        return writers is not None and all(operation(each) == operation(update) for each in writers if each.atomicity)

    def about(self, formula: Term) -> Term:
        terms = subterms(formula) if self._updates else ()
        results = [term for term in terms if term.op == "apply" and term.symbol in self._updates]
        return all_of(*(self._one_is_later(*two) for two in combinations(results, 2)))

    def _one_is_later(self, old: Term, other_old: Term) -> Term:
        first, second = self._updates[old.symbol], self._updates[other_old.symbol]
        if first.allocation is not second.allocation or operation(first) != operation(second):
            return TRUE
        assert first.value and second.value
        one, other = instantiated(first, old), instantiated(second, other_old)
        operand, other_operand = one.value(first.value), other.value(second.value)
        apart = any_of(*map(differ, old.args, other_old.args)) if first is second else TRUE
        both = all_of(
            one.reached, other.reached, same_word(one, other), apart, self._atomics.no_reset_between(one, other)
        )
        if operation(first) in _BITWISE:
            # Only for equal operands, so that the fact speaks of the very bits that each thread tests.
            both = all_of(both, Atomics.equal_words(operand, other_operand, first.size.low))
            operand, other_operand = other_operand, operand
        return implies(both, any_of(_has_taken_in(first, old, other_operand), _has_taken_in(first, other_old, operand)))

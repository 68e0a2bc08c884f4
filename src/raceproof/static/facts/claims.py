"""A value that no thread writes can be swapped out of a location only once.

    if (atomicCAS(&owner[v], -1, me) == -1) level[v] = d;

Swaps of one location happen one at a time. After the first has replaced -1, only a write of -1 could bring it back.
So if no writer can store that value, two successful swaps cannot both have returned it.
"""

from functools import cache
from itertools import combinations

from raceproof.smt.booleans import all_of, any_of, differ, implies, negate
from raceproof.smt.polynomials import is_uniform
from raceproof.smt.terms import FALSE, TRUE, Term, subterms
from raceproof.static.facts.atomics import Atomics, operation, same_word
from raceproof.static.protocol.events import MemoryAccess
from raceproof.static.questions import FactSource
from raceproof.static.thread_points import ThreadPoint, instantiated


class ClaimFacts(FactSource):
    def __init__(self, atomics: Atomics) -> None:
        self._atomics = atomics
        self._swaps = {
            touch.loaded.symbol: touch
            for touch in atomics.reads
            if touch.loaded and operation(touch) in ("cas", "exch")
        }
        self._never_writes = cache(self._check_never_writes)
        self._checking = False

    def about(self, formula: Term) -> Term:
        results = [term for term in subterms(formula) if term.op == "apply" and term.symbol in self._swaps]
        facts = []
        for old, other_old in () if self._checking else combinations(results, 2):
            first, second = self._swaps[old.symbol], self._swaps[other_old.symbol]
            if first.allocation is second.allocation:
                one, other = instantiated(first, old), instantiated(second, other_old)
                apart = any_of(*map(differ, old.args, other_old.args)) if first is second else TRUE
                both = all_of(
                    self._swaps_out(one, old), self._swaps_out(other, other_old), same_word(one, other), apart
                )
                same = self._atomics.equal_words(old, other_old, first.size.low)
                facts.append(implies(all_of(both, self._is_never_written(first, old)), negate(same)))
        return all_of(*facts)

    def _swaps_out(self, point: ThreadPoint, old: Term) -> Term:
        assert isinstance(point.event, MemoryAccess)
        expected = point.event.expected
        return all_of(
            point.reached,
            self._atomics.equal_words(old, point.value(expected), point.event.size.low) if expected else TRUE,
        )

    def _is_never_written(self, swap: MemoryAccess, old: Term) -> Term:
        writers, size = self._atomics.writers(swap), swap.size.low
        if writers is None:
            return FALSE
        conditions = []
        for writer in (each for each in writers if each not in self._atomics.initialisers(swap)):
            value, sought = self._atomics.written(writer), swap.expected
            if value and not value.has_applications and is_uniform(value):
                conditions.append(negate(self._atomics.equal_words(value, old, size)))
            elif not (value and sought and sought.is_constant and self._never_writes(writer, value, sought)):
                return FALSE
        return all_of(*conditions)

    def _check_never_writes(self, writer: MemoryAccess, value: Term, sought: Term) -> bool:
        self._checking = True
        never = self._atomics.questions.never(
            self._atomics.thread, writer.reached, self._atomics.equal_words(value, sought, writer.size.low)
        )
        self._checking = False
        return never

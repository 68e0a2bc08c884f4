"""A prefix sum of elements that are not negative leaves each thread the room that its own element asks for.

    int at = exclusive_scan(count);  for (j = 0; j < count; j++) out[at + j] = x;

The sum before a later thread holds the sum before an earlier one, that one's element, and the elements in between.
This is arithmetic on the sum's definition, whatever any thread does. `inference.scans` finds where a kernel has one.
"""

from functools import cache
from itertools import permutations

from raceproof.ir.scopes import Scope
from raceproof.smt.booleans import all_of, at_most, equal, implies, less, within
from raceproof.smt.terms import Term, subterms
from raceproof.static.pairs import Pair
from raceproof.static.protocol.prefix_sums import PrefixSum
from raceproof.static.questions import FactSource, Questions

_LIKELY_LIMITS = (1 << 8, 1 << 16)


class PrefixSumFacts(FactSource):
    def __init__(self, questions: Questions) -> None:
        self._questions = questions
        self._bounds = cache(self._find_bounds)

    def _find_bounds(self, element: Term) -> tuple[int, int]:
        """An assumption about an input array may bound the elements more tightly than their type does."""
        thread, never = Pair(self._questions.protocol.symbols, Scope.THREAD), self._questions.never
        low = 0 if element.low < 0 and never(thread, less(element, 0)) else element.low
        limits = (limit for limit in _LIKELY_LIMITS if limit < element.high and never(thread, less(limit, element)))
        return low, next(limits, element.high)

    def about(self, formula: Term) -> Term:
        sums = [each for each in subterms(formula) if each.op == "apply" and isinstance(each.symbol.subject, PrefixSum)]
        pairs = (two for two in permutations(sums, 2) if two[0].symbol is two[1].symbol)
        return all_of(*map(self._from_the_start, sums), *(self._between(*two) for two in pairs))

    def _from_the_start(self, total: Term) -> Term:
        prefix, end = total.symbol.subject, total.args[0]
        low, high = self._bounds(prefix.element)
        is_meant = all_of(within(end, 0, prefix.length), prefix.is_meant_for(total.args[1:]))
        return implies(is_meant, within(total, end * low, end * high))

    def _between(self, earlier: Term, later: Term) -> Term:
        prefix, start, end, rest = earlier.symbol.subject, earlier.args[0], later.args[0], earlier.args[1:]
        low, high = self._bounds(prefix.element)
        in_order = all_of(at_most(0, start), less(start, end), at_most(end, prefix.length))
        others, number = later - earlier - prefix.element_at(start, rest), end - start - 1
        alike = all_of(prefix.is_meant_for(rest), *map(equal, rest, later.args[1:]))
        return implies(all_of(in_order, alike), within(others, number * low, number * high))

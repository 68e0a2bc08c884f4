"""The sum of some value over the threads, or the warps, of a block that come before a given one."""

from typing import NamedTuple

from raceproof.smt.booleans import all_of
from raceproof.smt.rewriting import Substitution, in_domain
from raceproof.smt.terms import ZERO, Symbol, Term, apply, in_order


class PrefixSum(NamedTuple):
    """The subject of a function whose first argument says how many elements are added, and whose others are `rest`."""

    place: Term  # a variable for the thread or warp
    element: Term
    length: int  # of threads or warps
    rest: tuple[Term, ...]  # the element's other variables

    @staticmethod
    def symbol(index: Term, element: Term, count: int) -> Symbol:
        subject = PrefixSum(index, element, count, in_order(element.variables - {index}))
        low, high = min(element.low, 0) * count, max(element.high, 0) * count
        return Symbol("a prefix sum", "opaque", low, high, element.stride or 1, subject=subject)

    def element_at(self, index: Term, rest: tuple[Term, ...]) -> Term:
        return Substitution({self.place: index, **dict(zip(self.rest, rest, strict=True))})(self.element)

    def is_meant_for(self, rest: tuple[Term, ...]) -> Term:
        return all_of(*map(in_domain, self.rest, rest))


def sum_before(symbol: Symbol, index: Term) -> Term:
    return ZERO if index is ZERO else apply(symbol, [index, *symbol.subject.rest])

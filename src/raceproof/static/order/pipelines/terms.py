"""Reads from a term's form how it depends on threads and on rounds. These are hints: a wrong one costs only a proof."""

from collections.abc import Iterable, Iterator
from math import lcm

from raceproof.smt.arithmetic import DIVISIONS
from raceproof.smt.rewriting import Model
from raceproof.smt.terms import Term, subterms

_MAX_PERIOD = 64
_MAX_MARGIN = 24


def comparisons(terms: Iterable[Term]) -> list[Term]:
    return [term for term in subterms(*terms) if term.op in ("<=0", "==0")]


def largest_parts(term: Term, variables: frozenset[Term]) -> Iterator[Term]:
    """The largest subterms that are made of those variables alone."""
    pending, seen = [term], {term}
    while pending:
        part = pending.pop()
        if part.variables <= variables and part.variables and not part.has_applications:
            yield part
        elif not part.variables.isdisjoint(variables):
            pending += [arg for arg in part.args if arg not in seen]
            seen.update(part.args)


def period_in(terms: Iterable[Term], counter: Term) -> int:
    """After how many rounds the remainders of the counter repeat: 6 for `k % 3` and `k / 3 % 2`."""
    period, divided = 1, {counter: 1}
    for term in subterms(*terms):
        if term is counter or counter not in term.variables:
            continue
        divided[term] = lcm(*(divided.get(arg, 1) for arg in term.args))
        if term.op in DIVISIONS and term.args[1].is_constant and term.args[1].low > 0:
            whole = divided[term] * term.args[1].low
            if term.op in ("//", "/"):
                divided[term] = whole
            elif lcm(period, whole) <= _MAX_PERIOD:
                period, divided[term] = lcm(period, whole), 1
    return period


def margin_in(terms: Iterable[Term], counter: Term, period: int) -> int:
    """The round from which the tests on the counter alone repeat: 2 for `k >= 2`."""
    margin = 1
    for test in comparisons(terms):
        if test.variables == {counter} and not test.has_applications:
            outcomes = [Model({counter: number}).value(test) for number in range(_MAX_MARGIN + period)]
            changes = (number + 1 for number in range(_MAX_MARGIN) if outcomes[number] != outcomes[number + period])
            margin = max([margin, *changes])
    return margin

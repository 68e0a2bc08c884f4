"""Closed forms for a sum over a loop's earlier rounds.

    for (k = 0; k < n; k++) if (k % 4 == 0 && k < m) arrive();

The summand must repeat with a short period, or be constant between bounds that are linear in the round. The rounds are
split by their remainder and at each bound, and each stretch adds a constant times its length.
"""

from math import lcm

from raceproof.smt.arithmetic import floor_divide
from raceproof.smt.booleans import all_of, at_most, choose, maximum, minimum
from raceproof.smt.polynomials import linear_in
from raceproof.smt.rewriting import assuming, at
from raceproof.smt.terms import (
    FALSE,
    TRUE,
    ZERO,
    Symbol,
    Term,
    combine,
    constant_part,
    monomials,
    subterms,
    variable,
)

_MAX_PERIOD = 16
_MAX_BOUNDS = 4


def likely_period(term: Term, counter: Term) -> int:
    remainders = (part for part in subterms(term) if part.op == "mod" and counter in part.variables)
    period = lcm(*(part.args[1].low for part in remainders if part.args[1].is_constant))
    return period if period <= _MAX_PERIOD else 1


def sum_of_earlier_rounds(each: Term, counter: Term) -> Term | None:
    if counter not in each.variables:
        return _times(each, counter)
    period = likely_period(each, counter)
    lap, total = variable(Symbol("lap", "counter", 0, max(counter.high // period, 1))), ZERO
    for start in range(period):
        laps = floor_divide(counter + (period - 1 - start), period)
        part = _between(at(each, counter, lap * period + start), lap, ZERO, laps, _MAX_BOUNDS)
        if part is None:
            return None
        total += part
    return total


def _between(each: Term, index: Term, start: Term, end: Term, bounds: int) -> Term | None:
    """The sum from `start` up to but not including `end`."""
    if index not in each.variables:
        return _times(each, maximum(end - start, ZERO))
    test = next((term for term in subterms(each) if term.op in ("<=0", "==0") and index in term.variables), None)
    linear = linear_in(test, index) if test and bounds else None
    if not test or not linear or not linear[1].is_constant:
        return None
    if test.op == "==0":
        as_bounds = all_of(at_most(test.args[0], 0), at_most(0, test.args[0]))
        return _between(assuming(each, test, as_bounds), index, start, end, bounds)
    offset, slope = linear[0], linear[1].low
    turn = floor_divide(-offset, slope) + 1 if slope > 0 else floor_divide(offset - 1, -slope) + 1
    early, late = (TRUE, FALSE) if slope > 0 else (FALSE, TRUE)
    before = _between(assuming(each, test, early), index, start, minimum(end, turn), bounds - 1)
    after = _between(assuming(each, test, late), index, maximum(start, turn), end, bounds - 1)
    return before and after and before + after


def _times(each: Term, count: Term) -> Term:
    """The product, kept linear where the first factor only chooses between constants."""
    parts = [
        (
            choose(part.args[0], *(_times(arm, count) for arm in part.args[1:]))
            if part.op == "choice"
            else part * count,
            scale,
        )
        for part, scale in (() if each.is_constant else monomials(each))
    ]
    return combine([*parts, (count, constant_part(each))])

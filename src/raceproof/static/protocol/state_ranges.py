"""Bounds for the values that loops carry round a ring.

    for (tile ...) for (k ...) { use(ring[stage]);  if (++stage == 3) stage = 0; }

Starting from no values, each carried value gets all that its first value and its next can be, for all values so far of
those that it depends on, with both arms of every other choice. Once nothing is added, induction over the run shows that
the sets hold every value. One that outgrows the limit has no bound.
"""

from collections import defaultdict
from itertools import product

from raceproof.smt.arithmetic import few_values
from raceproof.smt.rewriting import replacing
from raceproof.smt.terms import Symbol, Term, constant, subterms
from raceproof.static.protocol.events import Protocol, Repeat
from raceproof.static.protocol.symbols import Domain

_MAX_VALUES = 20
_MAX_SOURCES = 4

Values = dict[Symbol, frozenset[int]]


def state_ranges(protocol: Protocol) -> dict[object, Domain]:
    """By the register that holds the value."""
    state = [each for loop in protocol.events if isinstance(loop, Repeat) for each in loop.state]
    values: Values = {each.value.symbol: frozenset() for each in state}
    before = None
    while values != before:
        before = dict(values)
        for each in (each for each in state if each.value.symbol in values):
            found = [values[each.value.symbol], _outcomes(each.first, values), _outcomes(each.following, values)]
            joined = frozenset[int]().union(*filter(None, found))
            values[each.value.symbol] = joined
            if None in found or len(joined) > _MAX_VALUES:
                del values[each.value.symbol]
    by_register: dict[object, list[frozenset[int] | None]] = defaultdict(list)
    for each in state:
        by_register[each.value.symbol.subject].append(values.get(each.value.symbol))
    return {
        register: Domain(min(map(min, filter(None, sets))), max(map(max, filter(None, sets))))
        for register, sets in by_register.items()
        if all(sets)
    }


def _outcomes(term: Term, values: Values) -> frozenset[int] | None:
    sources = [each for each in subterms(term) if each.op == "apply" and each.symbol in values]
    if len(sources) > _MAX_SOURCES:
        return None
    found: set[int] = set()
    # A source with no value yet may stand in an arm that is not taken. Zero is tried for it, which only adds values.
    for numbers in product(*(values[each.symbol] or [0] for each in sources)):
        outcomes = few_values(replacing(term, dict(zip(sources, map(constant, numbers), strict=True))))
        if outcomes is None:
            return None
        found |= outcomes
    return frozenset(found)

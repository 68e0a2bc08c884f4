"""Finding a distance to another block inside a term."""

from raceproof.smt.booleans import choose, less
from raceproof.smt.terms import Symbol, apply, constant, variable
from raceproof.static.protocol.inference.cluster_places import _DISTANCE, holds_a_distance


def nested_choices(innermost):
    """Each level uses the one below three times, so there are 3^40 paths to the innermost term."""
    term = innermost
    for level in range(40):
        other = variable(Symbol(f"x{level}", "opaque", 0, 1 << 30))
        term = choose(less(term, other), term + other, term * 3)
    return term


def test_a_term_that_shares_its_parts_is_searched_once():
    loaded = apply(Symbol("loaded", "opaque", 0, 1 << 30), [constant(0)])
    assert not holds_a_distance(nested_choices(loaded))
    assert holds_a_distance(nested_choices(apply(_DISTANCE, [constant(1)])))

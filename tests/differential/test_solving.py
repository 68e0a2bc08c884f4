"""The encodings, the lemmas and the solver's ladder, against Python's integers."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from differential.strategies import Terms, examples, numbers
from raceproof.smt.arithmetic import floor_divide
from raceproof.smt.booleans import all_of, differ, equal, maximum, negate
from raceproof.smt.rewriting import Model
from raceproof.smt.solving import lemmas
from raceproof.smt.solving.bitvectors import BitVectorEncoding
from raceproof.smt.solving.linear import LinearEncoding
from raceproof.smt.solving.query import QUICK_STEPS
from raceproof.smt.solving.solver import Solver
from raceproof.smt.terms import ONE, subterms

SMALL = st.integers(-9, 9) | st.integers(0, 300)


@pytest.fixture(scope="module")
def solver():
    with Solver(time.monotonic() + 86400) as made:
        yield made


def linear_has_gaps(term):
    return any(each.op == "bitand" for each in subterms(term))


def pinned(terms):
    return all_of(*(equal(term, value) for term, value in terms.values.items()))


@pytest.mark.parametrize("encoding", [LinearEncoding, BitVectorEncoding])
@examples(100)
@given(data=st.data())
def test_an_encoding_admits_the_true_value_and_if_exact_no_other(solver, encoding, data):
    terms = Terms(data.draw, data.draw(st.sampled_from([SMALL, numbers])))
    term, value = terms.number(2)
    query = solver.open(pinned(terms), encoding())
    assert query.check(QUICK_STEPS, equal(term, value)).status != "unsat"
    if encoding is BitVectorEncoding or not (linear_has_gaps(term) or query.encoding.products):
        assert query.check(QUICK_STEPS, differ(term, value)).status != "sat"


@examples(100)
@given(data=st.data())
def test_a_formula_with_a_known_model_is_never_refuted(solver, data):
    terms = Terms(data.draw, SMALL)
    conditions = [terms.condition(1) for _ in range(3)]
    formula = all_of(*(condition if holds else negate(condition) for condition, holds in conditions))
    answer = solver.decide(formula)
    assert answer.status != "unsat"
    assert answer.model is None or answer.model.value(formula)


@examples(100)
@given(data=st.data())
def test_the_lemmas_hold_at_the_true_values(solver, data):
    terms = Terms(data.draw, data.draw(st.sampled_from([SMALL, numbers])), variables=4)
    row, width, column, other = (terms.number(data.draw(st.integers(0, 1)))[0] for _ in range(4))
    index, divisor = (row - other) * width + column * (width + 1), maximum(width, ONE)
    factorings = [
        (row, width),
        *lemmas.of_polynomials([index], [width + 1]),
        *lemmas.of_divisions([(divisor, floor_divide(top, divisor)) for top in (row, column)]),
        *lemmas.of_pairs([term for term in subterms(index) if term.op == "product"]),
    ]
    model, encoding = Model(terms.values), LinearEncoding()
    encoding.explain(factorings)
    parts = [part for left, right in factorings for part in subterms(left, right, left * right)]
    true = all_of(*(equal(part, model.value(part)) for part in parts if part.op in ("variable", "product")))
    assert solver.open(true, encoding).check(QUICK_STEPS).status != "unsat"

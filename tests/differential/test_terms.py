"""Terms, their intervals and their simplifications, against Python's integers."""

from hypothesis import given
from hypothesis import strategies as st

from differential.strategies import Terms, examples
from raceproof.smt import booleans
from raceproof.smt.arithmetic import few_values
from raceproof.smt.rewriting import Model, Substitution
from raceproof.smt.terms import lower_bound, subterms, upper_bound


def assert_describes(root, model):
    for term in subterms(root):
        value = model.value(term)
        assert term.low <= value <= term.high
        assert value % term.stride == 0 if term.stride else value == 0
    assert lower_bound(root) <= model.value(root) <= upper_bound(root)
    assert model.value(root) in (few_values(root) or [model.value(root)])


@examples(400)
@given(st.data())
def test_a_number_has_its_value_within_its_interval_and_stride(data):
    terms = Terms(data.draw)
    term, value = terms.number(3)
    assert Model(terms.values).value(term) == value
    assert_describes(term, Model(terms.values))


@examples(200)
@given(st.data())
def test_a_condition_and_its_simplifications_have_its_truth(data):
    terms = Terms(data.draw)
    model = Model(terms.values)
    (condition, holds), (other, other_holds) = terms.condition(2), terms.condition(1)
    assert model.value(condition) == holds
    assert model.value(booleans.negate(condition)) != holds
    assert model.value(booleans.given(condition, other if other_holds else booleans.negate(other))) == holds
    assert any(map(model.value, booleans.disjuncts(condition))) == holds


@examples(200)
@given(st.data())
def test_substitution_keeps_the_value(data):
    terms = Terms(data.draw)
    term, value = terms.number(3)
    replacements = {}
    for old, old_value in list(terms.values.items()):
        new, new_value = terms.pick([terms.variable(), terms.number(1)])
        replacements[old] = terms.pick([old, old_value, new + (old_value - new_value)])
    replaced = Substitution(replacements)(term)
    assert Model(terms.values).value(replaced) == value
    assert_describes(replaced, Model(terms.values))

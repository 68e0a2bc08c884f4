"""Host arithmetic, turned into assumptions, has the value that the machine computes."""

from hypothesis import given, settings
from hypothesis import strategies as st

from raceproof.core.expression import Name, evaluate
from raceproof.host import build, terms, walks
from raceproof.host.integers import Bounded, Translator, limits

BITS = 8
SIGNED, UNSIGNED = terms.lost(BITS), terms.lost(BITS)

constants = st.integers(0, 255).map(lambda value: terms.constant(BITS, value))
divisors = st.integers(1, 126).map(lambda value: terms.constant(BITS, value))
counts = st.integers(0, 7).map(lambda value: terms.constant(BITS, value))


def through(widen, op, left, right):
    wide = build.binary(op, build.resize(widen, left, 32), build.resize(widen, right, 32))
    return build.resize("trunc", wide, BITS)


def compound(inner):
    tests = st.builds(build.compare, st.sampled_from(["eq", "ne", "slt", "sge", "ult", "ugt"]), inner, inner)
    return st.one_of(
        st.builds(build.binary, st.sampled_from(["add", "sub", "mul", "and", "or", "xor"]), inner, inner),
        st.builds(build.binary, st.sampled_from(["sdiv", "udiv", "srem", "urem"]), inner, divisors),
        st.builds(build.binary, st.sampled_from(["shl", "lshr", "ashr"]), inner, counts),
        st.builds(through, st.sampled_from(["zext", "sext"]), st.sampled_from(["add.nsw", "mul.nsw"]), inner, inner),
        st.builds(build.choice, tests, inner, inner),
        st.builds(lambda test, op: build.resize(op, test, BITS), tests, st.just("zext")),
    )


values = st.recursive(st.sampled_from([SIGNED, UNSIGNED]) | constants, compound, max_leaves=5)


@settings(max_examples=1000, deadline=None, derandomize=True, database=None)
@given(values, st.booleans(), st.integers(-128, 127), st.integers(0, 255))
def test_translation_keeps_the_value_and_bounds_it(term, signed, s, u):
    translator = Translator([term], [], ())
    translator.named = {
        SIGNED: Bounded(Name("s"), *limits(BITS, True)),
        UNSIGNED: Bounded(Name("u"), *limits(BITS, False)),
    }
    value = translator.value(term, signed)
    folded = walks.substitute(term, {SIGNED: terms.constant(BITS, s), UNSIGNED: terms.constant(BITS, u)})
    expected = folded.signed if signed else folded.value
    assert value.low <= expected <= value.high
    if not translator.host_variables:
        assert evaluate(value.expression, {"s": s, "u": u}.__getitem__, None) == expected

"""Machine integers, against two's complement arithmetic."""

import operator

from hypothesis import given
from hypothesis import strategies as st

from differential.strategies import Terms, c_quotient, c_remainder, examples, numbers, read
from raceproof.smt.arithmetic import Width
from raceproof.smt.rewriting import Model
from raceproof.static.protocol.inference import words

RING = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
BITWISE = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
BY_SIGN = {"div": c_quotient, "rem": c_remainder, "min": min, "max": max}
OPERATIONS = [*RING, *BITWISE, "shl", "lshr", "ashr", *(sign + name for sign in "su" for name in BY_SIGN)]
COMPARISONS = ["eq", "ne", *(sign + name for sign in "su" for name in ("lt", "le", "gt", "ge"))]
WIDTHS = st.sampled_from([8, 16, 32, 32, 64])


def concrete(op, left, right, bits):
    if op in RING | BITWISE:
        return (RING | BITWISE)[op](left, right)
    if op[1:] in BY_SIGN:
        return BY_SIGN[op[1:]](read(left, bits, op[0] == "s"), read(right, bits, op[0] == "s"))
    distance = min(read(right, bits, False), bits)
    return left << distance if op == "shl" else read(left, bits, op == "ashr") >> distance


def assert_holds(word, pattern, bits, terms):
    value = Model(terms.values).value(word.term)
    assert (value - pattern) % (1 << bits) == 0
    assert word.low <= value <= word.high


def build(terms, bits, depth):
    """A word and its bit pattern. Each step is checked on the way."""
    kind = terms.pick(["variable", "literal", *([*OPERATIONS, "signed", "extend", "truncate", "select"] * bool(depth))])
    if kind == "variable":
        term, value = terms.pick(terms.leaves)
        word = words.word(term)
    elif kind == "literal":
        value = read(terms.draw(numbers), bits, False)
        word = words.literal(bits, value)
    elif kind == "truncate":
        word, value = build(terms, 64, depth - 1)
    elif kind == "extend":
        width = Width(terms.pick([each for each in (8, 16, 32) if each <= bits]), terms.pick((True, False)))
        word, value = build(terms, width.bits, depth - 1)
        word, value = word.read(width), read(value, *width)
    else:
        (left, x), (right, y) = build(terms, bits, depth - 1), build(terms, bits, terms.pick((0, depth - 1)))
        if kind == "select":
            condition, holds = terms.condition(0)
            word, value = words.select(condition, left, right), x if holds else y
        elif kind == "signed":
            op = terms.pick(RING)
            value = RING[op](read(x, bits, True), read(y, bits, True))
            word, fits = words.without_overflow(op, left, right, bits)
            if value != read(value, bits, True):
                return left, x
            assert Model(terms.values).value(fits)
        else:
            word, value = words.binary(kind, left, right, bits), concrete(kind, x, y, bits)
    assert_holds(word, value, bits, terms)
    return word, read(value, bits, False)


@examples(500)
@given(st.data(), WIDTHS, st.booleans())
def test_each_operation_gives_the_machines_bits(data, bits, signed):
    terms = Terms(data.draw)
    word, pattern = build(terms, bits, 3)
    assert Model(terms.values).value(word.read(Width(bits, signed)).term) == read(pattern, bits, signed)


@examples(300)
@given(st.data(), WIDTHS, st.sampled_from(COMPARISONS))
def test_each_comparison_agrees_with_the_machine(data, bits, op):
    terms = Terms(data.draw)
    left, x = build(terms, bits, 2)
    alike, value = terms.variable(x + terms.pick((-1, 0, 0, 1)) * terms.pick((1, 1 << bits)))
    right, y = terms.pick([build(terms, bits, 1), (words.word(alike), value)])
    expected = getattr(operator, op[-2:])(read(x, bits, op[0] == "s"), read(y, bits, op[0] == "s"))
    assert Model(terms.values).value(words.compare(op, left, right, bits)) == expected

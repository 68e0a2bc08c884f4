"""Hypothesis strategies for terms, each paired with the value that plain Python arithmetic gives it."""

import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from raceproof.smt import arithmetic, booleans
from raceproof.smt.terms import Symbol, constant, variable

EDGES = [sign * (1 << bits) + step for bits in (7, 8, 16, 31, 32, 63, 64) for sign in (1, -1) for step in (-1, 0, 1)]
numbers = st.integers(-9, 9) | st.integers(0, 70) | st.sampled_from([4, 8, 16, 32, -4, -32, 255, *EDGES])


def examples(count):
    """The same examples in each run. With LONG_TESTS=1, twenty times as many, at random."""
    long = bool(os.environ.get("LONG_TESTS"))
    return settings(
        max_examples=count * (20 if long else 1),
        derandomize=not long,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def c_quotient(top, bottom):
    return 0 if bottom == 0 else abs(top) // abs(bottom) * (-1 if (top < 0) != (bottom < 0) else 1)


def c_remainder(top, bottom):
    return 0 if bottom == 0 else top - bottom * c_quotient(top, bottom)


def read(value, bits, signed):
    value %= 1 << bits
    return value - (1 << bits) if signed and value >> bits - 1 else value


def _positive(term):
    return booleans.maximum(term, constant(1))


BINARY = {
    "+": (lambda x, y: x + y, lambda x, y: x + y),
    "-": (lambda x, y: x - y, lambda x, y: x - y),
    "*": (lambda x, y: x * y, lambda x, y: x * y),
    "//": (lambda x, y: arithmetic.floor_divide(x, _positive(y)), lambda x, y: x // max(y, 1)),
    "mod": (lambda x, y: arithmetic.modulo(x, _positive(y)), lambda x, y: x % max(y, 1)),
    "/": (arithmetic.quotient, c_quotient),
    "%": (arithmetic.remainder, c_remainder),
    "&": (arithmetic.bit_and, lambda x, y: x & y),
    "|": (arithmetic.bit_or, lambda x, y: x | y),
    "^": (arithmetic.bit_xor, lambda x, y: x ^ y),
    "min": (booleans.minimum, min),
    "max": (booleans.maximum, max),
    "<<": (lambda x, y: x * arithmetic.power_of_two(y), lambda x, y: x << min(max(y, 0), 64)),
    "low bits": (
        lambda x, y: arithmetic.bit_and(x, arithmetic.power_of_two(y) - 1),
        lambda x, y: x % (1 << min(max(y, 0), 64)),
    ),
    "x & x - 1": (lambda x, _: arithmetic.bit_and(x, x - 1), lambda x, _: x & x - 1),
}
RELATIONS = {
    "<": (booleans.less, int.__lt__),
    "<=": (booleans.at_most, int.__le__),
    "==": (booleans.equal, int.__eq__),
    "!=": (booleans.differ, int.__ne__),
}
CONNECTIVES = {
    "and": (booleans.all_of, lambda x, y, _: x and y),
    "or": (booleans.any_of, lambda x, y, _: x or y),
    "implies": (booleans.implies, lambda x, y, _: not x or y),
    "either": (booleans.either, lambda x, y, z: y if x else z),
}


class Terms:
    """Builds terms over a few variables, for each of which it has chosen a value."""

    def __init__(self, draw, numbers=numbers, variables=3):
        self.draw, self.numbers = draw, numbers
        self.values = {}
        self.built = []
        self.leaves = [self.variable() for _ in range(variables)]

    def pick(self, options):
        return self.draw(st.sampled_from(list(options)))

    def variable(self, value=None):
        stride = self.pick((1, 1, 1, 2, 3, 4)) if value is None else 1
        value = stride * self.draw(self.numbers) if value is None else value
        below, above = (stride * abs(self.draw(self.numbers)) for _ in range(2))
        low = max(value - below, 0) if value >= 0 and self.pick((True, False)) else value - below
        term = variable(Symbol(f"x{len(self.values)}", "argument", low, value + above, stride))
        if not term.is_constant:
            self.values[term] = value
        return term, value

    def number(self, depth):
        kind = self.pick(("leaf", "constant", *([*BINARY, "+", "*", "wrap", "choose", "again"] if depth else ["leaf"])))
        if kind == "constant":
            value = self.draw(self.numbers)
            return constant(value), value
        if kind in ("leaf", "again"):
            return self.pick(self.leaves + (self.built if kind == "again" else []))
        x, x_value = self.number(depth - 1)
        if kind == "wrap":
            bits, signed = self.pick((8, 16, 32, 64)), self.pick((True, False))
            pair = (
                arithmetic.wrap(x, arithmetic.Width(bits, signed), self.pick((False, True))),
                read(x_value, bits, signed),
            )
        elif kind == "choose":
            (condition, holds), (y, y_value) = self.condition(depth - 1), self.number(depth - 1)
            pair = booleans.choose(condition, x, y), x_value if holds else y_value
        else:
            y, y_value = self.number(self.pick((0, depth - 1)))
            pair = BINARY[kind][0](x, y), BINARY[kind][1](x_value, y_value)
        self.built.append(pair)
        return pair

    def condition(self, depth):
        kind = self.pick([*RELATIONS, *(CONNECTIVES if depth else ())])
        if kind in RELATIONS:
            x, x_value = self.number(depth)
            near = x_value + self.pick((-1, 0, 1))
            y, y_value = self.pick([(constant(near), near), self.number(0)])
            return RELATIONS[kind][0](x, y), RELATIONS[kind][1](x_value, y_value)
        terms, values = zip(*(self.condition(depth - 1) for _ in range(3)), strict=True)
        return CONNECTIVES[kind][0](*terms[: 3 if kind == "either" else 2]), CONNECTIVES[kind][1](*values)

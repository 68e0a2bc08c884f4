"""The user's C expressions as terms, computed without overflow."""

import operator
from collections.abc import Callable, Iterator
from itertools import combinations

from raceproof.core import expression as syntax
from raceproof.core.errors import InputError
from raceproof.smt import arithmetic
from raceproof.smt.booleans import (
    all_of,
    any_of,
    as_condition,
    as_number,
    at_most,
    choose,
    differ,
    equal,
    implies,
    less,
    maximum,
    minimum,
    negate,
    within,
)
from raceproof.smt.terms import Term, constant

_ARITHMETIC: dict[str, Callable[[Term, Term], Term]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": arithmetic.quotient,
    "%": arithmetic.remainder,
    "<<": lambda left, right: left * arithmetic.power_of_two(right),
    ">>": lambda left, right: arithmetic.floor_divide(left, arithmetic.power_of_two(right)),
    "&": arithmetic.bit_and,
    "|": arithmetic.bit_or,
    "^": arithmetic.bit_xor,
    "min": minimum,
    "max": maximum,
}
_TESTS: dict[str, Callable[[Term, Term], Term]] = {
    "<": less,
    "<=": at_most,
    ">": lambda left, right: less(right, left),
    ">=": lambda left, right: at_most(right, left),
    "==": equal,
    "!=": differ,
    "&&": lambda left, right: all_of(as_condition(left), as_condition(right)),
    "||": lambda left, right: any_of(as_condition(left), as_condition(right)),
}


def as_term(part: syntax.Expression, leaf: Callable[[syntax.Name | syntax.Item], Term]) -> Term:
    """`leaf` gives the term for a name or an element of an array."""
    if isinstance(part, syntax.Number):
        return constant(part[0])
    if isinstance(part, syntax.Name | syntax.Item):
        return leaf(part)
    assert isinstance(part, syntax.Operation)
    match part.op, [as_term(operand, leaf) for operand in part.operands]:
        case "?:", [condition, if_true, if_false]:
            return choose(as_condition(condition), if_true, if_false)
        case "!", [value]:
            return as_number(negate(as_condition(value)))
        case op, [value]:
            return -value - int(op == "~")
        case (("/" | "%"), [_, divisor]) if divisor is constant(0):
            raise InputError(f"the assumption '{syntax.show(part)}' divides by zero")
        case op, [left, right]:
            return as_number(_TESTS[op](left, right)) if op in _TESTS else _ARITHMETIC[op](left, right)
    raise AssertionError(part)


def array_fact_instances(fact: syntax.ArrayFact, bounds: list[Term], elements: list[Term]) -> Iterator[Term]:
    """What `distinct`, `sorted` or `range` says of some elements, each of which is a function of its position."""
    if fact.kind == "range":
        yield from (within(element, bounds[0], bounds[1] - 1) for element in elements)
        return
    relation = differ if fact.kind == "distinct" else at_most
    for pair in combinations(elements, 2):
        for one, other in (pair, pair[::-1]):
            yield implies(less(one.args[0], other.args[0]), relation(one, other))

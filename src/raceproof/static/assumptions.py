"""Turns the user's assumptions into terms, and finds what they say of single sizes and arguments.

`distinct`, `sorted` and `range` speak of all elements of an array. A query gets their instances for the elements that
it reads, so it needs no quantifiers.
"""

import operator
from collections.abc import Callable, Iterator
from itertools import combinations
from math import lcm

from raceproof import expression as syntax
from raceproof.errors import InputError
from raceproof.ir.values import Allocation, Type
from raceproof.smt import arithmetic
from raceproof.smt.booleans import (
    all_of,
    any_of,
    as_condition,
    as_number,
    at_most,
    choose,
    conjuncts,
    differ,
    disjuncts,
    equal,
    implies,
    less,
    maximum,
    minimum,
    negate,
    within,
)
from raceproof.smt.rewriting import Model
from raceproof.smt.terms import TRUE, Term, constant, constant_part, monomials, subterms
from raceproof.static.protocol.symbols import Domain, Symbols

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


class Assumptions:
    def __init__(self, symbols: Symbols, assumed: list[syntax.Expression]) -> None:
        self._symbols = symbols
        self._array_facts = [part for part in assumed if isinstance(part, syntax.ArrayFact)]
        self.stated = list(dict.fromkeys(assumed))
        self.condition = all_of(
            *(as_condition(self._number(part)) for part in assumed if part not in self._array_facts)
        )

    @property
    def first_elements(self) -> Term:
        """Ranges of one array contradict each other only if it has an element, so this gives each array one."""
        ranges = [fact for fact in self._array_facts if fact.bounds]
        elements = [self._number(syntax.Item(fact.array, syntax.Number(0))) for fact in ranges]
        return all_of(*(instance for fact in ranges for instance in self._instances(fact, elements)))

    def room_for_distinct(self) -> Iterator[tuple[Allocation, Term]]:
        """How many elements an array can have if they are distinct and lie in a range."""
        distinct = {fact.array for fact in self._array_facts if fact.kind == "distinct"}
        for fact in self._array_facts:
            if fact.bounds and fact.array in distinct:
                yield self._array(fact.array)[0], self._number(fact.bounds[1]) - self._number(fact.bounds[0])

    def _array(self, name: str) -> tuple[Allocation, Type]:
        allocation = self._symbols.pointers.pointees.get(name)
        allocation = allocation or next(each for each in self._symbols.kernel.allocations if each.name == name)
        if allocation.element is None or not allocation.element.fields:
            raise InputError(f"{name} is not an array of integers")
        return allocation, allocation.element.fields[0].type

    def _number(self, part: syntax.Expression) -> Term:
        named = self._symbols.named
        match part:
            case syntax.Number(number):
                return constant(number)
            case syntax.Name(name):
                return named[name] if name in named else self._number(syntax.Item(name, syntax.Number(0)))
            case syntax.Item() if syntax.show(part) in named:
                return named[syntax.show(part)]
            case syntax.Item(array, position):
                allocation, element = self._array(array)
                return self._symbols.contents(allocation, self._number(position) * element.size, element)
        assert isinstance(part, syntax.Operation)
        match part.op, [self._number(operand) for operand in part.operands]:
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

    def about_elements(self, formula: Term) -> Term:
        """What `distinct`, `sorted` and `range` say of the elements that the formula reads."""
        if not self._array_facts:
            return TRUE
        reads = [term for term in subterms(formula) if term.op == "apply" and term.symbol.role == "contents"]
        return all_of(*(instance for fact in self._array_facts for instance in self._instances(fact, reads)))

    def _instances(self, fact: syntax.ArrayFact, reads: list[Term]) -> Iterator[Term]:
        array = self._array(fact.array)
        elements = [read for read in reads if read.symbol.subject == array and read.args[0].stride % array[1].size == 0]
        if fact.kind == "range":
            low, high = map(self._number, fact.bounds)
            yield from (within(element, low, high - 1) for element in elements)
            return
        for pair in combinations(elements, 2):
            for one, other in (pair, pair[::-1]):
                relation = differ if fact.kind == "distinct" else at_most
                yield implies(less(one.args[0], other.args[0]), relation(one, other))


def narrowed(condition: Term) -> dict[str, Domain]:
    """The sizes and arguments that a condition narrows, each taken alone. Empty domains are left to the solver."""
    tests: dict[Term, list[Term]] = {}
    for part in conjuncts(condition):
        if len(part.variables) == 1 and not part.has_applications:
            (subject,) = part.variables
            if subject.symbol.role in ("size", "argument"):
                tests.setdefault(subject, []).append(part)
    domains = {subject: _domain(subject, parts) for subject, parts in tests.items()}
    return {subject.symbol.name: domain for subject, domain in domains.items() if domain.low <= domain.high}


def _domain(subject: Term, tests: list[Term]) -> Domain:
    low, high, stride = subject.low, subject.high, subject.stride
    choices: set[int] | None = set(subject.symbol.choices) or None
    for test in tests:
        options = [_interval(subject, option) for option in disjuncts(test)]
        intervals = [option for option in options if option]
        if len(intervals) == len(options):
            low, high = max(low, min(start for start, _ in intervals)), min(high, max(end for _, end in intervals))
            if all(start == end for start, end in intervals):
                choices = {start for start, _ in intervals}
        elif test.op in ("==0", "<=0") and test.args[0].op in ("mod", "%") and test is equal(test.args[0], 0):
            dividend, divisor = test.args[0].args
            stride = lcm(stride, divisor.low) if dividend is subject and divisor.is_constant else stride
    low, high = -(-low // stride) * stride, high // stride * stride
    if choices is None and high - low < 64 * stride:
        choices = set(range(low, high + 1, stride))
    if choices is None:
        return Domain(low, high, stride)
    kept = sorted(
        choice for choice in choices if low <= choice <= high and Model({subject: choice}).value(all_of(*tests))
    )
    sparse = kept and len(kept) <= kept[-1] - kept[0]
    return Domain(kept[0], kept[-1], stride, tuple(kept) if sparse else ()) if kept else Domain(1, 0)


def _interval(subject: Term, test: Term) -> tuple[int, int] | None:
    if test.op not in ("==0", "<=0") or [monomial for monomial, _ in monomials(test.args[0])] != [subject]:
        return None
    offset, rising = constant_part(test.args[0]), next(monomials(test.args[0]))[1] > 0
    if test.op == "==0":
        return -offset, -offset
    return (subject.low, -offset) if rising else (offset, subject.high)

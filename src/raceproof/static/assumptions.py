"""Turns the user's assumptions into terms, and finds what they say of single sizes and arguments.

`distinct`, `sorted` and `range` speak of all elements of an array. A query gets their instances for the elements that
it reads, so it needs no quantifiers.
"""

from collections.abc import Iterator
from math import lcm

from raceproof.core import expression as syntax
from raceproof.core.errors import InputError
from raceproof.ir.values import Allocation, Type
from raceproof.smt.booleans import (
    all_of,
    as_condition,
    conjuncts,
    disjuncts,
    equal,
)
from raceproof.smt.expressions import array_fact_instances, as_term
from raceproof.smt.rewriting import Model
from raceproof.smt.terms import TRUE, Term, constant_part, monomials, subterms
from raceproof.static.protocol.symbols import Domain, Symbols


class Assumptions:
    def __init__(self, symbols: Symbols, assumed: list[syntax.Expression]) -> None:
        self._symbols = symbols
        facts = [part for part in assumed if isinstance(part, syntax.ArrayFact)]
        self._array_facts = [fact for fact in facts if fact.is_about_contents]
        self.stated = list(dict.fromkeys(assumed))
        self.condition = all_of(*(as_condition(self.number(part)) for part in assumed if part not in facts))

    @property
    def first_elements(self) -> Term:
        """Ranges of one array contradict each other only if it has an element, so this gives each array one."""
        ranges = [fact for fact in self._array_facts if fact.bounds]
        elements = [self.number(syntax.Item(fact.array, syntax.Number(0))) for fact in ranges]
        return all_of(*(instance for fact in ranges for instance in self._instances(fact, elements)))

    def room_for_distinct(self) -> Iterator[tuple[Allocation, Term]]:
        """How many elements an array can have if they are distinct and lie in a range."""
        for array in dict.fromkeys(fact.array for fact in self._array_facts if fact.kind == "distinct"):
            yield from ((self._array(array)[0], size) for size in self.range_sizes(array))

    def range_sizes(self, array: str) -> list[Term]:
        """How many values lie in each range that is assumed of the array."""
        ranges = (fact.bounds for fact in self._array_facts if fact.bounds and fact.array == array)
        return [self.number(high) - self.number(low) for low, high in ranges]

    def _array(self, name: str) -> tuple[Allocation, Type]:
        allocation = self._symbols.pointers.pointees.get(name)
        allocation = allocation or next(each for each in self._symbols.kernel.allocations if each.name == name)
        if allocation.element is None or not allocation.element.fields:
            raise InputError(f"{name} is not an array of integers")
        return allocation, allocation.element.fields[0].type

    def number(self, part: syntax.Expression) -> Term:
        return as_term(part, self._leaf)

    def _leaf(self, part: syntax.Name | syntax.Item) -> Term:
        """`p.dims[2]` may be an argument, and a bare name may be a variable in memory."""
        if (name := syntax.show(part)) in self._symbols.named:
            return self._symbols.named[name]
        array, position = part if isinstance(part, syntax.Item) else (name, syntax.Number(0))
        allocation, element = self._array(array)
        return self._symbols.contents(allocation, self.number(position) * element.size, element)

    def about_elements(self, formula: Term) -> Term:
        """What `distinct`, `sorted` and `range` say of the elements that the formula reads."""
        if not self._array_facts:
            return TRUE
        reads = [term for term in subterms(formula) if term.op == "apply" and term.symbol.role == "contents"]
        return all_of(*(instance for fact in self._array_facts for instance in self._instances(fact, reads)))

    def _instances(self, fact: syntax.ArrayFact, reads: list[Term]) -> Iterator[Term]:
        array = self._array(fact.array)
        elements = [read for read in reads if read.symbol.subject == array and read.args[0].stride % array[1].size == 0]
        return array_fact_instances(fact, list(map(self.number, fact.bounds)), elements)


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

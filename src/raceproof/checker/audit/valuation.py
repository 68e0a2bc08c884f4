"""Evaluates the static engine's terms with the values of a run.

Functions that the protocol leaves open, such as what a load returns, learn their values from the run. What is still
open after that goes to the solver, which only has to find some values that fit.
"""

from collections.abc import Mapping

from raceproof.smt.arithmetic import compute
from raceproof.smt.rewriting import rebuild
from raceproof.smt.terms import Symbol, Term, constant, constant_part, monomials, subterms
from raceproof.static.protocol.prefix_sums import PrefixSum

FunctionTable = dict[tuple[Symbol, tuple[int | None, ...]], int]


class RunValuation:
    """The values of one or two threads in given rounds. All valuations of a run share its table."""

    def __init__(self, variables: Mapping[Term, int], table: FunctionTable, known: dict[Term, int] | None = None):
        """`known` holds values that are the same in every round, and gains those that are found."""
        self.variables = variables
        self._table = table
        self._in_every_round = {} if known is None else known
        self._known: dict[Term, int] = {}
        self._counters = frozenset(each for each in variables if each.symbol.role == "counter")

    def value(self, term: Term) -> int | None:
        """None if it depends on something that the run has not shown."""
        return self._value(term, set())

    def _value(self, term: Term, unknown: set[Term]) -> int | None:
        if term.low == term.high:
            return term.low
        known = self._in_every_round if self._counters.isdisjoint(term.variables) else self._known
        if term in known:
            return known[term]
        value = None if term in unknown else self._computed(term, unknown)
        if value is None:
            unknown.add(term)
        else:
            known[term] = value
        return value

    def _computed(self, term: Term, unknown: set[Term]) -> int | None:
        if term.op == "variable":
            return self.variables.get(term)
        if term.op == "choice":
            taken = self._value(term.args[0], unknown)
            return None if taken is None else self._value(term.args[1 if taken else 2], unknown)
        operands = [self._value(arg, unknown) for arg in term.args]
        if term.op == "apply":
            summed = self._prefix_sum(term, operands[0]) if isinstance(term.symbol.subject, PrefixSum) else None
            return self._table.get((term.symbol, tuple(operands))) if summed is None else summed
        if term.op in ("all", "product") and 0 in operands:
            return 0
        return None if None in operands else compute(term, operands)  # type: ignore[arg-type]

    def _prefix_sum(self, term: Term, count: int | None) -> int | None:
        """By its definition, if the run has shown each element."""
        total = 0
        for index in range(count or 0):
            element = self.value(term.symbol.subject.element_at(constant(index), term.args[1:]))
            if element is None:
                return None
            total += element
        return None if count is None else total

    def agrees(self, term: Term, seen: int, modulus: int) -> bool | None:
        """Whether the term can have the value that the run showed. If one open function makes it so, that is kept."""
        if (value := self.value(term)) is not None:
            return (value - seen) % modulus == 0
        if term.op == "apply":
            arguments, value = tuple(map(self.value, term.args)), term.low + (seen - term.low) % modulus
            if None in arguments or term.high - term.low >= modulus:
                return None
            self._table[term.symbol, arguments] = value
            return value <= term.high and value % term.stride == 0
        if term.op == "choice" and (taken := self.value(term.args[0])) is not None:
            return self.agrees(term.args[1 if taken else 2], seen, modulus)
        if term.op == "wrap":
            found = self.agrees(term.args[0], seen, min(modulus, 1 << term.data[0].bits))
            return found and self.agrees(term, seen, modulus)
        if term.op == "sum":
            parts = [(part, scale, self.value(part)) for part, scale in monomials(term)]
            (part, scale), *others = [(part, scale) for part, scale, value in parts if value is None]
            if not others and abs(scale) == 1:
                rest = constant_part(term) + sum(each * (value or 0) for _, each, value in parts)
                return self.agrees(part, (seen - rest) * scale, modulus)
        return None

    def residue(self, formula: Term) -> Term:
        """The formula with all that the run has shown put in."""
        done: dict[Term, Term] = {}
        unknown: set[Term] = set()
        for term in subterms(formula):
            is_leaf = term.op in ("variable", "apply")
            value = self._value(term, unknown) if is_leaf else None
            if value is not None:
                done[term] = constant(value)
            else:
                done[term] = rebuild(term, [done[arg] for arg in term.args]) if term.args else term
        return done[formula]

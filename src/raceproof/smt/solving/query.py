"""One formula on a solver's stack, which can be asked again with one more condition.

A model counts only after we have evaluated the formula under it ourselves, so an abstraction never yields a false one.
"""

from collections.abc import Iterable
from typing import NamedTuple

from raceproof.smt.booleans import all_of, conjuncts, equal, within
from raceproof.smt.rewriting import Model, nearest_zero
from raceproof.smt.solving.backend import Z3, Status
from raceproof.smt.solving.encoding import Encoding
from raceproof.smt.solving.linear import LinearEncoding
from raceproof.smt.terms import TRUE, Term, constant_part, monomials

QUICK_STEPS = 150_000
THOROUGH_STEPS = 3_000_000
_FAR = 1 << 20


class Answer(NamedTuple):
    """`sat` with no model means that only the abstraction has one."""

    status: Status
    model: Model | None = None


UNSAT = Answer("unsat")
UNKNOWN = Answer("unknown")


def _is_far_limit(part: Term) -> bool:
    nonlinear = part.op == "<=0" and any(each.op == "product" for each, _ in monomials(part.args[0]))
    return nonlinear and constant_part(part.args[0]) <= -_FAR


class Query:
    """Limits that only huge values break, such as those of a type, wait until a model breaks one."""

    def __init__(self, formula: Term, encoding: Encoding, backend: Z3) -> None:
        self.formula = formula
        self.encoding = encoding
        self.backend = backend
        defers = isinstance(encoding, LinearEncoding)
        self._deferred = [part for part in conjuncts(formula) if defers and _is_far_limit(part)]
        self.encoded = all_of(*(part for part in conjuncts(formula) if part not in self._deferred))
        self._guess: Model | None = None  # the abstraction's latest model
        encoding.require(self.encoded)
        backend.start(encoding.script())

    def add(self, facts: Iterable[Term]) -> None:
        for fact in facts:
            self.encoding.require(fact)

    def check(self, steps: int, extra: Term = TRUE) -> Answer:
        flag = "" if extra is TRUE else self.encoding.flag(extra)
        self.backend.extend(self.encoding.script())
        status = self.backend.check(steps, flag)
        if status != "sat":
            return Answer(status)
        unknowns = self.encoding.unknowns
        numbers = self.backend.values([self.encoding.name(term) for term in unknowns])
        if numbers is None:
            return UNKNOWN
        values = {term: self.encoding.decode(term, number) for term, number in zip(unknowns, numbers, strict=True)}
        self._guess = model = Model({term: value for term, value in values.items() if term.op == "variable"})
        if model.value(all_of(self.formula, extra), values):
            return Answer("sat", model)
        if self._deferred and not model.value(all_of(*self._deferred)):
            broken = [part for part in self._deferred if not model.value(part)]
            self._deferred = [part for part in self._deferred if part not in broken]
            self.add(broken)
            return self.check(steps, extra)
        return Answer("sat")

    def add_all_limits(self) -> None:
        self.add(self._deferred)
        self._deferred = []

    def search(self, extra: Term, guesses: int) -> Answer:
        """Where the abstraction's model is false, makes the products exact at its multipliers and asks again."""
        answer = self.check(QUICK_STEPS, extra)
        for _ in range(guesses):
            linear, guess = self.encoding, self._guess
            if answer.status != "sat" or answer.model or not isinstance(linear, LinearEncoding) or not guess:
                break
            values = {factor: guess.value(factor) for factor in linear.multipliers()}
            if not values:
                break
            linear.linearise(values)
            there = self.check(QUICK_STEPS, all_of(extra, *(equal(factor, value) for factor, value in values.items())))
            answer = there if there.model else self.check(QUICK_STEPS, extra)
        return answer

    def small_model(self) -> Model | None:
        """Searches among small multipliers, then larger ones."""
        factors = self.encoding.multipliers() if isinstance(self.encoding, LinearEncoding) else []
        for limit in (2, 8, 64, 4096) if factors else ():
            small = (
                within(each, nearest_zero(each) - limit // 8, nearest_zero(each) + limit * each.stride)
                for each in factors
            )
            if model := self.search(all_of(*small), 3).model:
                return model
        return None

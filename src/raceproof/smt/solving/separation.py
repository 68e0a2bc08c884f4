"""Takes an equation of two indices apart, one dimension at a time.

`n * (row - row') + (col - col') == 0` gives `row == row'` and `col == col'` once `|col - col'| < |n|` is shown. Each
such step is a small question that needs few lemmas, where all of them at once would swamp the solver.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from math import gcd
from typing import NamedTuple

from raceproof.smt.booleans import all_of, any_of, at_most, conjuncts, content, equal, implies, negate, within
from raceproof.smt.polynomials import is_uniform, whole_strides
from raceproof.smt.rewriting import Substitution, replacing
from raceproof.smt.solving import lemmas
from raceproof.smt.solving.linear import LinearEncoding
from raceproof.smt.solving.query import QUICK_STEPS, UNSAT, Answer, Query
from raceproof.smt.terms import (
    FALSE,
    ZERO,
    Term,
    combine,
    constant,
    constant_part,
    factors,
    monomials,
    subterms,
)

_MAX_STRIDES = 3
_MAX_DEFINITIONS = 6
_MAX_QUESTIONS = 16
_MAX_SLACK = 256


class Gap(NamedTuple):
    """`0 <= term <= slack`. Accesses that may overlap in part have some slack."""

    term: Term
    slack: int = 0

    @property
    def condition(self) -> Term:
        return within(self.term, 0, self.slack) if self.slack else equal(self.term, 0)


def _gaps(formula: Term) -> Iterator[Gap]:
    tops: dict[Term, int] = {}
    for part in conjuncts(formula):
        if part.op == "==0":
            yield Gap(part.args[0])
        elif part.op == "<=0" and len(part.args[0].args) > 2:
            top = -constant_part(part.args[0])
            moving = part.args[0] + top
            tops[moving] = top
            if -moving in tops and 0 <= (slack := top + tops[-moving]) <= _MAX_SLACK:
                yield Gap(moving + tops[-moving], slack)


def _by_intervals(gap: Gap) -> list[Gap]:
    """Splits at each constant stride that the smaller summands cannot reach."""
    parts = sorted(monomials(gap.term), key=lambda part: -abs(part[1]))
    radix = 0
    for count, (_, scale) in enumerate(parts[:-1], 1):
        radix = gcd(radix, scale)
        rest = combine(parts[count:], constant_part(gap.term))
        # radix * whole lies from -rest.high to slack - rest.low
        least, most = -(rest.high // radix), (gap.slack - rest.low) // radix
        if least >= most:
            whole = combine([(monomial, scale // radix) for monomial, scale in parts[:count]], -least)
            return [Gap(whole), *_by_intervals(Gap(rest + radix * least, gap.slack))]
    return [gap]


def _is_nonlinear(equation: Term) -> bool:
    return any(monomial.op == "product" for monomial, _ in monomials(equation.args[0]))


def _defined(formula: Term) -> Term:
    """Puts the definition of an argument into the products that hold it, so that like products are one term."""
    used: set[Term] = set()
    for _ in range(_MAX_DEFINITIONS):
        multiplied = {factor for term in subterms(formula) if term.op == "product" for factor in term.args}
        definitions = (
            (part, subject, subject - part.args[0] * scale)
            for part in conjuncts(formula)
            if part.op == "==0" and is_uniform(part)
            for subject, scale in reversed(list(monomials(part.args[0])))
            if subject.op == "variable" and subject.symbol.role == "argument" and abs(scale) == 1
            if (subject in multiplied or _is_nonlinear(part))
        )
        usable = (each for each in definitions if each[1] not in each[2].variables and each[0] not in used)
        found = next(usable, None)
        if found is None:
            break
        part, subject, value = found
        formula = all_of(Substitution({subject: value})(formula), part)
        used.add(part)
    return formula


def _with_equal_rounds(formula: Term) -> Term:
    """Puts one thread's round in terms of the other's, so that what both compute from it is one term."""
    equations = [part for part in conjuncts(formula) if part.op == "==0" and len(part.args[0].args) == 2]
    rounds: dict[Term, Term] = {}
    for part in equations:
        twin, scale = list(monomials(part.args[0]))[-1]
        if twin.op == "variable" and twin.symbol.role == "counter" and abs(scale) == 1:
            value = twin - part.args[0] * scale
            if value.variables == {twin.symbol.subject} and not value.has_applications:
                rounds[twin] = value
    return all_of(Substitution(rounds)(formula), *(equal(*each) for each in rounds.items())) if rounds else formula


def _without_wraps(formula: Term) -> Term:
    """Takes a wrap away where the formula says that the value fits, as it does for an index."""
    tests = set(conjuncts(formula))
    fitting = {
        term: fits
        for term in subterms(formula)
        if term.op == "wrap" and tests.issuperset(conjuncts(fits := within(term.args[0], term.low, term.high)))
    }
    # Only the innermost, since a replacement is not looked into.
    plain = {term: term.args[0] for term in fitting if fitting.keys().isdisjoint(subterms(term.args[0]))}
    return all_of(replacing(formula, plain), *map(fitting.__getitem__, plain)) if plain else formula


def _without_extremes(formula: Term) -> Term:
    """Replaces a stride such as `max(0, n)`, the trip count of a loop, where one test shows which operand it is."""
    multiplied = (factor for term in subterms(formula) if term.op == "product" for factor in term.args)
    for extreme in dict.fromkeys(factor for factor in multiplied if factor.op in ("min", "max")):
        tests = [part for part in conjuncts(formula) if part.op == "<=0" and extreme.variables <= part.variables]
        for lesser, greater in (extreme.args, extreme.args[::-1]):
            if proof := next((test for test in tests if (lesser - greater - test.args[0]).high <= 0), None):
                formula = all_of(replacing(formula, {extreme: lesser if extreme.op == "min" else greater}), proof)
                break
    return formula


def simplified(formula: Term) -> Term:
    """An equivalent formula, with the splits that need no solver."""
    formula = _defined(_without_extremes(_with_equal_rounds(_without_wraps(formula))))
    splits = {gap: pieces for gap in _gaps(formula) if len(pieces := _by_intervals(gap)) > 1}
    return _replaced(formula, splits)


def _replaced(formula: Term, splits: dict[Gap, list[Gap]]) -> Term:
    whole = {part for gap in splits for part in conjuncts(gap.condition)}
    kept = (part for part in conjuncts(formula) if part not in whole)
    return all_of(*kept, *(piece.condition for pieces in splits.values() for piece in pieces)) if splits else formula


def _equations(condition: Term) -> set[Term]:
    return {part for part in conjuncts(condition) if not is_uniform(part)}


class Separation:
    """Asks on a query whose encoding adds no lemma of its own."""

    def __init__(self, query: Query, encoding: LinearEncoding, strides: tuple[Term, ...]) -> None:
        self._query = query
        self._encoding = encoding
        self._sums = strides
        self._products = list(encoding.products)
        self._questions = iter(range(_MAX_QUESTIONS))
        self._splits: dict[Gap, list[Gap]] = {}

    @property
    def formula(self) -> Term:
        """Equivalent to the query's, with the equations in their parts."""
        return _replaced(self._query.formula, self._splits)

    def attempts(self) -> Iterator[Answer]:
        formula, encoding = self._query.formula, self._encoding
        encoding.explain(list(encoding.divisions))
        pieces = []
        for gap in _gaps(formula):
            pieces += (parts := [] if is_uniform(gap.term) else self._separated(gap))
            if len(parts) > 1:
                self._splits[gap] = parts
        pieces += self._numbers_behind(pieces)
        if all_of(formula, *(piece.condition for piece in pieces)) is FALSE:
            yield UNSAT
        terms = [piece.term for piece in pieces]
        encoding.branch_on(digit for term in terms[:3] for digit in lemmas.digits(term))
        encoding.explain(
            lemmas.of_polynomials([*terms, *lemmas.operand_gaps(subterms(self._query.encoded))], self._sums)
        )
        yield (answer := self._query.check(QUICK_STEPS))
        more = [*lemmas.of_divisions(list(encoding.divisions)), *lemmas.of_bounds(terms, self._products)]
        if answer.status == "sat" and encoding.explain(more):
            yield self._query.check(QUICK_STEPS)

    def _numbers_behind(self, pieces: list[Gap]) -> list[Gap]:
        """Where the digits of two numbers are equal, so are the numbers."""
        rules = list(lemmas.equal_digits(subterms(self._query.encoded)))
        self._query.add(implies(digits_agree, equal(difference, 0)) for digits_agree, difference in rules)
        known = set(conjuncts(all_of(*(piece.condition for piece in pieces))))
        found: list[Gap] = []
        while rule := next((each for each in rules if _equations(each[0]) <= known), None):
            rules.remove(rule)
            if self._query.check(QUICK_STEPS, negate(rule[0])).status == "unsat":
                whole = Gap(rule[1])
                self._query.add([whole.condition])
                found += [piece for each in _by_intervals(whole) for piece in self._separated(each)]
                known.update(conjuncts(all_of(whole.condition, *(piece.condition for piece in found))))
        return found

    def _separated(self, gap: Gap) -> list[Gap]:
        for stride in self._strides(gap.term):
            whole = whole_strides(gap.term, stride)
            rest = gap.term - stride * whole
            if not whole.is_constant and len(rest.args) < len(gap.term.args) + 2:
                divisor = gcd(content(whole), constant_part(whole))
                if self._stays_within(Gap(rest, gap.slack), stride * divisor):
                    found = [*_by_intervals(Gap(whole)), *_by_intervals(Gap(rest, gap.slack))]
                    self._query.add(each.condition for each in found)
                    return [piece for each in found for piece in self._separated(each)]
        return [gap]

    def _strides(self, index: Term) -> list[Term]:
        """The finest first: it is a factor of the most summands."""
        varying = [each for each, _ in monomials(index) if each.op == "product" and not is_uniform(each)]
        shared = [[factor for factor in dict.fromkeys(factors(each)) if is_uniform(factor)] for each in varying]
        counts = Counter(factor for each in shared for factor in each)
        sums = [each for each in self._sums if all(set(factors(part)) <= counts.keys() for part, _ in monomials(each))]
        return [*(factor for factor, _ in counts.most_common(_MAX_STRIDES)), *sums[:_MAX_STRIDES]]

    def _stays_within(self, rest: Gap, stride: Term) -> bool:
        """Whether no whole number of strides but 0 can bring the rest into its range."""
        sizes = [(at_most(ZERO, stride), stride), (at_most(stride, ZERO), -stride)]
        reaches = any_of(
            *(
                all_of(sign, negate(within(rest.term, constant(rest.slack + 1) - size, size - 1)))
                for sign, size in sizes
            )
        )
        if reaches is FALSE or next(self._questions, None) is None:
            return reaches is FALSE
        answer = self._query.check(QUICK_STEPS, reaches)
        is_open = answer.status == "sat" and not answer.model
        more = chain(
            lemmas.of_bounds([rest.term], self._products), lemmas.of_scaled_tests(rest.term, self._query.encoded)
        )
        if is_open and self._encoding.explain(more):
            answer = self._query.check(QUICK_STEPS, reaches)
        return answer.status == "unsat"

"""True linear facts about products, chosen to separate the dimensions of an index.

For `row * n + col` in two threads, the difference is `n * (row - row') + (col - col')`. The lemma for that product says
that it is 0, or at least `n` away from 0, which is all that the proof needs.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import combinations, islice
from math import gcd

from raceproof.static.logic.booleans import all_of, any_of, at_most, content, equal, implies
from raceproof.static.logic.terms import ONE, ZERO, Term, combine, constant_part, factors, monomials, product

_MAX_FACTORINGS = 60
_MAX_PAIRS = 250
_SMALL = 1 << 16


def product_lemma(left: Term, right: Term) -> Term:
    whole = left * right
    cases = [implies(any_of(equal(left, 0), equal(right, 0)), equal(whole, 0))]
    for left_sign in (1, -1):
        for right_sign in (1, -1):
            first, second = left * left_sign, right * right_sign
            size = whole * (left_sign * right_sign)
            cases.append(implies(all_of(at_most(1, first), at_most(1, second)), at_most(first + second - 1, size)))
    for bounded, other in ((left, right), (right, left)):
        cases.append(implies(equal(bounded, 1), equal(whole, other)))
        if bounded.low > 1:
            cases.append(implies(at_most(0, other), at_most(other * bounded.low, whole)))
        if 0 < bounded.high < _SMALL:
            cases.append(implies(at_most(0, other), at_most(whole, other * bounded.high)))
    return all_of(*cases)


def _without(monomial: Term, divisor: Term) -> Term | None:
    rest = list(factors(monomial))
    for factor in factors(divisor):
        if factor not in rest:
            return None
        rest.remove(factor)
    return product(rest)


def _divide(term: Term, stride: Term) -> Term:
    """The part of the polynomial that varies by whole strides: the quotient by the stride's leading monomial."""
    leading = max((monomial for monomial, _ in monomials(stride)), key=lambda monomial: len(factors(monomial)))
    parts = [(_without(monomial, leading), coefficient) for monomial, coefficient in monomials(term)]
    ratio = combine([(rest, coefficient) for rest, coefficient in parts if rest])
    return ZERO if ratio.is_constant else _primitive(ratio)


def _primitive(term: Term) -> Term:
    divisor = gcd(content(term), constant_part(term))
    return combine(
        [(monomial, scale // divisor) for monomial, scale in monomials(term)], constant_part(term) // divisor
    )


def factoring_lemmas(polynomials: Iterable[Term], strides: Iterable[Term]) -> Iterator[Term]:
    """Lemmas for each way of pulling a common factor, or one of the kernel's strides, out of the polynomials."""
    sums = [stride for stride in strides if stride.op == "sum" and (len(stride.args) > 1 or constant_part(stride))]
    pending, done = list(polynomials), set[tuple[Term, Term]]()
    for term in pending:
        nonlinear = [monomial for monomial, _ in monomials(term) if monomial.op == "product"]
        atoms = dict.fromkeys(factor for monomial in nonlinear for factor in monomial.args)
        fitting = [stride for stride in sums if atoms and stride.variables <= term.variables]
        for stride in [*atoms, *fitting]:
            ratio = _divide(term, stride)
            if ratio.op == "sum" and (stride, ratio) not in done and len(done) < _MAX_FACTORINGS:
                done.add((stride, ratio))
                pending.append(ratio)
                yield product_lemma(stride, ratio)
                if constant_part(ratio):
                    yield product_lemma(stride, _primitive(ratio - constant_part(ratio)))


def division_lemmas(divisions: list[tuple[Term, Term]]) -> Iterator[Term]:
    """Equal quotients leave equal multiples of the divisor, and different ones differ by a whole divisor."""
    for divisor, ratio in divisions:
        yield product_lemma(divisor, ratio)
    for (divisor, ratio), (other_divisor, other_ratio) in islice(combinations(divisions, 2), _MAX_PAIRS):
        if divisor is other_divisor:
            yield product_lemma(divisor, ratio - other_ratio)


def pair_lemmas(products: list[Term]) -> Iterator[Term]:
    """Monotonicity between all products that share a factor."""
    cofactors: dict[Term, list[Term]] = defaultdict(list)
    for term in products:
        for factor in dict.fromkeys(term.args):
            cofactors[factor].append(_without(term, factor) or ONE)
    pairs = ((factor, one - other) for factor, rest in cofactors.items() for one, other in combinations(rest, 2))
    for factor, difference in islice(pairs, _MAX_PAIRS):
        yield product_lemma(factor, difference)

"""True linear facts about products, chosen to separate the dimensions of an index.

For `row * n + col` in two threads, the difference is `n * (row - row') + (col - col')`. The lemma for that product says
that it is 0, or at least `n` away from 0, which is all that the proof needs.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import combinations, islice
from math import gcd

from raceproof.smt.arithmetic import DIVISIONS, floor_divide, quotient
from raceproof.smt.booleans import all_of, conjuncts, content, differ, either, equal, implies
from raceproof.smt.polynomials import is_uniform, whole_strides, without
from raceproof.smt.terms import ONE, ZERO, Term, combine, constant_part, factors, monomials, product

_MAX_FACTORINGS = 60
_MAX_PAIRS = 250
_SMALL = 1 << 16


Factoring = tuple[Term, Term]


def product_lemma(pair: Factoring, left: str, right: str, whole: str) -> str:
    """The lemma for a product, as SMT-LIB text over these names. Building it from terms would dominate the run time."""
    cases = [f"(=> (or (= {left} 0) (= {right} 0)) (= {whole} 0))"]
    signs = [[sign for sign, possible in ((1, each.high > 0), (-1, each.low < 0)) if possible] for each in pair]
    for left_sign in signs[0]:
        for right_sign in signs[1]:
            first, second = _signed(left, left_sign), _signed(right, right_sign)
            size = _signed(whole, left_sign * right_sign)
            cases.append(f"(=> (and (>= {first} 1) (>= {second} 1)) (>= {size} (+ {first} {second} (- 1))))")
    for factor, name, other in ((pair[0], left, right), (pair[1], right, left)):
        cases.append(f"(=> (= {name} 1) (= {whole} {other}))")
        if factor.low > 1:
            cases.append(f"(=> (>= {other} 0) (>= {whole} (* {factor.low} {other})))")
        if 0 < factor.high < _SMALL:
            cases.append(f"(=> (>= {other} 0) (<= {whole} (* {factor.high} {other})))")
    return f"(and {' '.join(cases)})"


def _signed(name: str, sign: int) -> str:
    return name if sign > 0 else f"(- {name})"


def _primitive(term: Term) -> Term:
    divisor = gcd(content(term), constant_part(term))
    return combine(
        [(monomial, scale // divisor) for monomial, scale in monomials(term)], constant_part(term) // divisor
    )


def of_polynomials(polynomials: Iterable[Term], strides: Iterable[Term]) -> Iterator[Factoring]:
    """Each way of pulling a common factor, or one of the kernel's strides, out of the polynomials."""
    sums = [stride for stride in strides if stride.op == "sum" and (len(stride.args) > 1 or constant_part(stride))]
    pending, done = list(polynomials), set[tuple[Term, Term]]()
    for term in pending:
        nonlinear = [monomial for monomial, _ in monomials(term) if monomial.op == "product"]
        atoms = dict.fromkeys(factor for monomial in nonlinear for factor in monomial.args)
        atoms = {factor: None for factor in atoms if is_uniform(factor)} or atoms
        fitting = [stride for stride in sums if atoms and stride.variables <= term.variables]
        for stride in [*atoms, *fitting]:
            ratio = whole_strides(term, stride)
            ratio = ZERO if ratio.is_constant else _primitive(ratio)
            if ratio.op == "sum" and (stride, ratio) not in done and len(done) < _MAX_FACTORINGS:
                done.add((stride, ratio))
                pending.append(ratio)
                yield stride, ratio
                if constant_part(ratio):
                    yield stride, _primitive(ratio - constant_part(ratio))


def digits(polynomial: Term) -> Iterator[Term]:
    """For each constant stride in an index, the number of whole strides. Branching on these solves mixed radices."""
    sizes, radix = sorted({abs(scale) for _, scale in monomials(polynomial)}, reverse=True), 0
    for size in sizes[:-1] if len(polynomial.args) > 4 else ():
        radix = gcd(radix, size)
        if radix > 1:
            yield combine([(part, scale // radix) for part, scale in monomials(polynomial) if abs(scale) >= size])


def of_divisions(divisions: list[tuple[Term, Term]]) -> Iterator[Factoring]:
    """Equal quotients leave equal multiples of the divisor, and different ones differ by a whole divisor."""
    yield from divisions
    for (divisor, ratio), (other_divisor, other_ratio) in islice(combinations(divisions, 2), _MAX_PAIRS):
        if divisor is other_divisor:
            yield divisor, ratio - other_ratio


def equal_digits(terms: Iterable[Term]) -> Iterator[tuple[Term, Term]]:
    """That two quotients and two remainders agree, and the difference of the numbers, which is then 0."""
    alike: dict[tuple[str, Term], list[Term]] = defaultdict(list)
    for term in terms:
        if term.op in ("mod", "%") and not is_uniform(term):
            # Each thread may have a divisor of its own, as in the last group of a grouped order of tiles.
            alike[term.op, term.args[1] if is_uniform(term.args[1]) else ZERO].append(term)
    pairs = (pair for group in alike.values() for pair in combinations(group, 2))
    for one, other in islice(pairs, _MAX_FACTORINGS):
        divide = floor_divide if one.op == "mod" else quotient
        digits_agree = all_of(equal(one, other), equal(divide(*one.args), divide(*other.args)))
        yield (
            all_of(differ(one.args[1], 0), equal(one.args[1], other.args[1]), digits_agree),
            one.args[0] - other.args[0],
        )


def of_bounds(goals: Iterable[Term], products: list[Term]) -> Iterator[Factoring]:
    """Compares the products that bear on these polynomials with the products of sizes, which may bound them."""
    summands = {monomial for goal in goals for monomial, _ in monomials(goal)}
    atoms = {factor for monomial in summands for factor in factors(monomial) if not is_uniform(factor)}
    bearing = [term for term in products if term in summands or not atoms.isdisjoint(term.args)]
    for term in bearing:
        yield term.args[0], product(term.args[1:])
    pairs = ((term, size) for term in bearing for size in products if size is not term and is_uniform(size))
    for term, size in islice(pairs, _MAX_FACTORINGS):
        common = product((Counter(term.args) & Counter(size.args)).elements())
        if common is not ONE:
            one, other = without(term, common) or ONE, without(size, common) or ONE
            cofactors = [one, other, one - other, *[one + other] * (min(one.low, other.low) < 0)]
            yield from ((common, cofactor) for cofactor in cofactors if cofactor is not ONE)


def of_scaled_tests(goal: Term, formula: Term) -> Iterator[Factoring]:
    """Multiplies a test such as `x < width` by the stride that `x` has in the goal."""
    summands = dict(monomials(goal))
    strides = dict.fromkeys(factor for each in summands for factor in factors(each) if is_uniform(factor))
    for test in (part.args[0] for part in conjuncts(formula) if part.op == "<=0"):
        varying = [monomial for monomial, _ in monomials(test) if not is_uniform(monomial)]
        fitting = (stride for stride in strides if all(stride * monomial in summands for monomial in varying))
        yield from ((stride, test) for stride in fitting if len(varying) > 1)


def operand_gaps(terms: Iterable[Term]) -> Iterator[Term]:
    """Differences between numbers that are taken apart alike: equal digits make these 0, as for an index."""
    operands: dict[object, dict[Term, None]] = defaultdict(dict)
    for term in terms:
        if term.op in (*DIVISIONS, "bitand"):
            for operand, other in [term.args, term.args[::-1]][: 1 + (term.op == "bitand")]:
                operands[other][operand.args[0] if operand.op == "wrap" else operand] = None
    return islice(
        (one - other for alike in operands.values() for one, other in combinations(alike, 2)), _MAX_FACTORINGS
    )


def of_pairs(products: list[Term]) -> Iterator[Factoring]:
    """Monotonicity between all products that share a factor."""
    cofactors: dict[Term, list[Term]] = defaultdict(list)
    for term in products:
        for factor in dict.fromkeys(term.args):
            cofactors[factor].append(without(term, factor) or ONE)
    pairs = ((factor, one - other) for factor, rest in cofactors.items() for one, other in combinations(rest, 2))
    for factor, difference in islice(pairs, _MAX_PAIRS):
        yield factor, difference


def bit_and_lemma(one: Term, other: Term) -> Term:
    """With one operand in common, `^` is one-to-one and its own inverse. It is written through `&`."""
    facts = []
    for value, key in (one.args, one.args[::-1]):
        for other_value, other_key in (other.args, other.args[::-1]):
            flipped, other_flipped = value + key - one * 2, other_value + other_key - other * 2
            same, inverse = equal(value, other_value), equal(flipped, other_value)
            one_to_one = either(same, equal(one, other), differ(flipped, other_flipped))
            facts.append(
                implies(
                    equal(key, other_key),
                    all_of(one_to_one, either(inverse, equal(other_flipped, value), differ(other_flipped, value))),
                )
            )
    return all_of(*facts)

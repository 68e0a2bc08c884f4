"""Comparisons, connectives and choices. The only connectives are `all` and `not`."""

from math import gcd

from raceproof.smt.terms import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Term,
    atom,
    combine,
    constant,
    constant_part,
    in_order,
    lift,
    make,
    monomials,
    remembered,
)

_MAX_UNFOLDED_DEPTH = 12
_MAX_PROPAGATED = 16


def _decided_by_choice(term: Term) -> tuple[Term, Term, Term] | None:
    """The condition and both outcomes, if the term is a choice that has a constant arm."""
    if term.op == "sum" and len(term.args) > 1:
        return None
    ((choice, scale),) = monomials(term)
    constants = sum(arm.is_constant for arm in choice.args[1:]) if choice.op == "choice" else 0
    if constants < 1 + (choice.depth > _MAX_UNFOLDED_DEPTH):
        return None
    condition, *arms = choice.args
    if_true, if_false = (combine([(arm, scale)], constant_part(term)) for arm in arms)
    return condition, if_true, if_false


def _divided(term: Term, divisor: int, offset: int) -> Term:
    return combine([(monomial, scale // divisor) for monomial, scale in monomials(term)], offset)


def content(term: Term) -> int:
    """The greatest common divisor of the coefficients."""
    return gcd(*[scale for _, scale in monomials(term)])


@remembered
def _not_positive(term: Term) -> Term:
    if term.high <= 0 or term.low > 0:
        return TRUE if term.high <= 0 else FALSE
    if parts := _decided_by_choice(term):
        return either(parts[0], _not_positive(parts[1]), _not_positive(parts[2]))
    divisor = content(term)
    if divisor > 1:
        term = _divided(term, divisor, -(-constant_part(term) // divisor))
    return make("<=0", (term,), None, 0, 1)


@remembered
def _is_zero(term: Term) -> Term:
    if term.is_constant or term.low > 0 or term.high < 0:
        return TRUE if term is ZERO else FALSE
    if parts := _decided_by_choice(term):
        return either(parts[0], _is_zero(parts[1]), _is_zero(parts[2]))
    if len(term.args) == 2 and term.op == "sum" and term.data in (((1, -1), 0), ((-1, 1), 0)):
        one, other = term.args
        if one.op == other.op == "wrap" and one.data[0] == other.data[0] and (one.args[0] - other.args[0]).is_constant:
            return FALSE if (one.args[0] - other.args[0]).low % (1 << one.data[0].bits) else TRUE
    if constant_part(term) % gcd(*[scale * monomial.stride for monomial, scale in monomials(term)]):
        return FALSE
    divisor = content(term) * (1 if next(monomials(term))[1] > 0 else -1)
    if constant_part(term) % divisor:
        return FALSE
    term = term if divisor == 1 else _divided(term, divisor, constant_part(term) // divisor)
    if term.op == "bitand" and abs(constant_part(gap := term.args[0] - term.args[1])) == 1 and gap.is_constant:
        # x & (x - 1): the usual test for a power of two
        tested = term.args[0] if gap is ONE else term.args[1]
        powers = [0, *(1 << exponent for exponent in range(tested.high.bit_length()))]
        return any_of(*(equal(tested, power) for power in powers))
    if term.low == 0 or term.high == 0:
        return _not_positive(term if term.low == 0 else -term)
    return make("==0", (term,), None, 0, 1)


@remembered
def at_most(left: Term | int, right: Term | int) -> Term:
    return _not_positive(lift(left) - right)


@remembered
def less(left: Term | int, right: Term | int) -> Term:
    return _not_positive(combine([(lift(left), 1), (lift(right), -1)], 1))


@remembered
def equal(left: Term | int, right: Term | int) -> Term:
    return _is_zero(lift(left) - right)


def differ(left: Term | int, right: Term | int) -> Term:
    return negate(equal(left, right))


def within(term: Term, low: Term | int, high: Term | int) -> Term:
    return all_of(at_most(low, term), at_most(term, high))


def negate(condition: Term) -> Term:
    if condition.negation is None:
        if condition.op == "<=0":
            condition.negation = make("<=0", (combine([(condition.args[0], -1)], 1),), None, 0, 1)
        else:
            condition.negation = make("not", (condition,), None, 0, 1)
        condition.negation.negation = condition
    return condition.negation


def conjuncts(condition: Term) -> tuple[Term, ...]:
    return condition.args if condition.op == "all" else () if condition is TRUE else (condition,)


def disjuncts(condition: Term) -> list[Term]:
    return [negate(part) for part in conjuncts(negate(condition))]


@remembered
def all_of(*conditions: Term) -> Term:
    if FALSE in conditions:
        return FALSE
    members = {part: None for condition in conditions for part in conjuncts(condition)}
    if any(member.negation in members for member in members):
        return FALSE
    if len(members) < 2:
        return next(iter(members), TRUE)
    satisfied = []
    for member in members:
        if member.op == "not" and member.args[0].op == "all":
            parts = member.args[0].args
            if any(part.negation in members for part in parts):
                satisfied.append(member)
            elif not members.keys().isdisjoint(parts):
                rest = all_of(*[part for part in parts if part not in members])
                return all_of(negate(rest), *[other for other in members if other is not member])
    if satisfied:
        return all_of(*[member for member in members if member not in satisfied])
    return make("all", in_order(members), None, 0, 1)


@remembered
def any_of(*conditions: Term) -> Term:
    possible = [condition for condition in conditions if condition is not FALSE]
    if len(possible) < 2:
        return possible[0] if possible else FALSE
    common = set(conjuncts(possible[0])).intersection(*map(conjuncts, possible[1:]))
    if common:
        possible = [all_of(*[part for part in conjuncts(each) if part not in common]) for each in possible]
    return all_of(negate(all_of(*map(negate, possible))), *in_order(common))


def implies(condition: Term, consequence: Term) -> Term:
    return any_of(negate(condition), consequence)


def either(condition: Term, if_true: Term, if_false: Term) -> Term:
    """A choice between two conditions."""
    if if_true is if_false:
        return if_true
    if if_true is TRUE or if_false is TRUE:
        return any_of(condition, if_false) if if_true is TRUE else implies(condition, if_true)
    return any_of(all_of(condition, if_true), all_of(negate(condition), if_false))


@remembered
def given(condition: Term, known: Term) -> Term:
    """A simpler condition that agrees with this one wherever `known` holds."""
    if condition is TRUE or condition is FALSE or known is TRUE:
        return condition
    facts = set(conjuncts(known))
    if any(part.negation in facts for part in conjuncts(condition)):
        return FALSE
    if len(facts) <= _MAX_PROPAGATED and all_of(known, condition) is FALSE:
        return FALSE
    return all_of(*[part for part in conjuncts(condition) if part not in facts and facts.isdisjoint(disjuncts(part))])


@remembered
def choose(condition: Term, if_true: Term, if_false: Term) -> Term:
    """A choice between two integers. What both have in common is taken out, so that bases and counters stay in view."""
    if condition is TRUE or condition is FALSE or if_true is if_false:
        return if_false if condition is FALSE else if_true
    if condition.op == "<=0":
        if condition in (less(if_true, if_false), at_most(if_true, if_false)):
            return minimum(if_true, if_false)
        if condition in (less(if_false, if_true), at_most(if_false, if_true)):
            return maximum(if_true, if_false)
    common = combine(set(monomials(if_true)).intersection(monomials(if_false)))
    if_true, if_false = if_true - common, if_false - common
    low, high = min(if_true.low, if_false.low), max(if_true.high, if_false.high)
    return common + atom(
        "choice", (condition, if_true, if_false), None, low, high, gcd(if_true.stride, if_false.stride)
    )


def minimum(left: Term, right: Term) -> Term:
    gap = left - right
    if gap.high <= 0 or gap.low >= 0:
        return left if gap.high <= 0 else right
    low, high = min(left.low, right.low), min(left.high, right.high)
    return atom("min", in_order((left, right)), None, low, high, gcd(left.stride, right.stride))


def maximum(left: Term, right: Term) -> Term:
    gap = left - right
    if gap.high <= 0 or gap.low >= 0:
        return right if gap.high <= 0 else left
    low, high = max(left.low, right.low), max(left.high, right.high)
    return atom("max", in_order((left, right)), None, low, high, gcd(left.stride, right.stride))


def as_number(condition: Term) -> Term:
    return choose(condition, ONE, ZERO)


def as_condition(number: Term) -> Term:
    return differ(number, constant(0))

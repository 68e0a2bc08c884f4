"""Takes polynomials apart: dividing one by another, and finding how one depends on a variable."""

from raceproof.smt.terms import ONE, Term, combine, constant_part, factors, monomials, product


def is_uniform(term: Term) -> bool:
    """Whether it is made of sizes and arguments alone."""
    return all(each.symbol.role in ("size", "argument") for each in term.variables)


def without(monomial: Term, divisor: Term) -> Term | None:
    rest = list(factors(monomial))
    for factor in factors(divisor):
        if factor not in rest:
            return None
        rest.remove(factor)
    return product(rest)


def _leading(term: Term) -> tuple[Term, int]:
    parts = [*monomials(term), (ONE, constant_part(term))]
    return max(parts, key=lambda part: len(factors(part[0])))


def whole_strides(term: Term, stride: Term) -> Term:
    """The part of the polynomial that varies by whole strides: the quotient by the stride's leading monomial."""
    leading, _ = _leading(stride)
    parts = [(without(monomial, leading), scale) for monomial, scale in monomials(term)]
    return combine([(rest, scale) for rest, scale in parts if rest], constant_part(term) * (leading is ONE))


def exact_ratio(multiple: Term, divisor: Term) -> Term | None:
    """The polynomial by which the divisor was multiplied, if that is plain to see."""
    scaled, (_, scale) = whole_strides(multiple, divisor), _leading(divisor)
    if not scale:
        return None
    ratio = combine([(part, each // scale) for part, each in monomials(scaled)], constant_part(scaled) // scale)
    return ratio if ratio * divisor is multiple else None


def slope_in(term: Term, counter: Term) -> tuple[Term, Term] | None:
    """The one atom through which the term depends on the counter, and its coefficient, if it is linear in it."""
    moving = [(factors(monomial), scale) for monomial, scale in monomials(term) if counter in monomial.variables]
    atoms = [[factor for factor in each if counter in factor.variables] for each, _ in moving]
    if not atoms or len(atoms[0]) > 1 or any(each != atoms[0] for each in atoms):
        return None
    rest = [(product(factor for factor in each if factor is not atoms[0][0]), scale) for each, scale in moving]
    return atoms[0][0], combine(rest)


def linear_in(test: Term, counter: Term) -> tuple[Term, Term] | None:
    """`start` and `step` such that the test is about `start + step * counter`."""
    slope = slope_in(test.args[0], counter)
    return (test.args[0] - slope[1] * counter, slope[1]) if slope and slope[0] is counter else None

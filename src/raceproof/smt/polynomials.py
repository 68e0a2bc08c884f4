"""Division of one polynomial by another."""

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

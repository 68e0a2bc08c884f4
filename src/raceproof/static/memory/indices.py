"""Takes apart the polynomials that indices and their bounds are."""

from math import gcd

from raceproof.smt.arithmetic import floor_divide, quotient
from raceproof.smt.booleans import content
from raceproof.smt.polynomials import is_uniform, without
from raceproof.smt.rewriting import Model
from raceproof.smt.terms import ONE, Term, combine, constant, constant_part, factors, monomials, remembered, subterms


def is_fixed(term: Term) -> bool:
    """Whether a condition could name it: it is made of sizes, arguments and the first contents of memory."""
    applied = (each.symbol for each in subterms(term) if each.op == "apply") if term.has_applications else ()
    return is_uniform(term) and all(symbol.role == "contents" for symbol in applied)


def atoms_of(term: Term) -> list[Term]:
    return list(dict.fromkeys(factor for monomial, _ in monomials(term) for factor in factors(monomial)))


@remembered
def slope(term: Term, atom: Term) -> Term:
    """The factor of the atom in the polynomial. It holds the atom again if that is squared."""
    parts = ((without(monomial, atom), scale) for monomial, scale in monomials(term) if atom in factors(monomial))
    return combine((rest or ONE, scale) for rest, scale in parts)


def typical_value(term: Term) -> int:
    """Its value for ordinary sizes, by which rival bounds are ranked."""

    def usual(each: Term) -> int:
        name = each.symbol.name
        wished = 256 if name.startswith("blockDim") else 1 << 22 if name.startswith(("gridDim", "limit")) else 1003
        return min(max(wished, each.low), each.high)

    return Model({each: usual(each) for each in term.variables}).value(term)


def at_least_quotient(dividend: Term, divisor: int) -> Term:
    """At least the floored quotient, in a form that C can write, as in `(n + 3) / 4 - 1`."""
    common = gcd(content(dividend), divisor)
    parts = ((part, scale // common) for part, scale in monomials(dividend))
    dividend, divisor = combine(parts, constant_part(dividend) // common), divisor // common
    floored = floor_divide(dividend, divisor)
    if not any(atom.op == "//" and atom not in atoms_of(dividend) for atom in atoms_of(floored)):
        return floored
    shift = constant_part(dividend) // divisor
    return quotient(dividend - shift * divisor, constant(divisor)) + shift

"""Division, powers of two, bitwise operators and wrapping, on mathematical integers."""

from functools import reduce
from itertools import product
from math import gcd
from typing import NamedTuple

from raceproof.core.division import c_quotient, c_remainder
from raceproof.smt.booleans import choose, content
from raceproof.smt.polynomials import exact_ratio
from raceproof.smt.terms import (
    ZERO,
    Term,
    atom,
    combine,
    constant,
    constant_part,
    in_order,
    lift,
    lower_bound,
    monomials,
    multiply,
    remembered,
    upper_bound,
)

MAX_EXPONENT = 64
DIVISIONS = ("//", "mod", "/", "%")  # quotient and remainder, floored and as in C


class Width(NamedTuple):
    """A machine integer type."""

    bits: int
    signed: bool

    @property
    def low(self) -> int:
        return -(1 << self.bits - 1) if self.signed else 0

    @property
    def high(self) -> int:
        return self.low + (1 << self.bits) - 1

    def wrapped(self, value: int) -> int:
        return (value - self.low) % (1 << self.bits) + self.low


def _split(term: Term, divisor: int) -> tuple[Term, Term]:
    """`whole` and `rest` with `term == divisor * whole + rest`."""
    whole = combine([(monomial, scale // divisor) for monomial, scale in monomials(term) if scale % divisor == 0])
    rest = term - whole * divisor
    if rest.low // divisor == rest.high // divisor:
        return whole + rest.low // divisor, rest - rest.low // divisor * divisor
    return whole, rest


def _common_factor(term: Term, divisor: int) -> tuple[int, Term, Term] | None:
    """A factor of the divisor, with `term == factor * coarse + fine` and `0 <= fine < factor`."""
    for factor in sorted({gcd(divisor, scale) for _, scale in monomials(term)} - {1, divisor}, reverse=True):
        coarse, fine = _split(term, factor)
        if fine.low >= 0 and fine.high < factor:
            return factor, coarse, fine
    return None


def _digit(dividend: Term, divisor: Term, floors: bool) -> Term | None:
    """Gives a number's digits in an open radix the one form `x / stride % size`, however the source takes them."""
    if dividend.op not in DIVISIONS:
        return None
    number, first = dividend.args
    floored = dividend.op in ("//", "mod")
    if (first.is_constant and divisor.is_constant) or (floored != floors and min(number.low, first.low) < 0):
        return None
    divide, rest_of = (floor_divide, modulo) if floors and number.low < 0 else (quotient, remainder)
    if dividend.op in ("//", "/"):
        return divide(number, stride) if (stride := first * divisor).low > 0 or divide is quotient else None
    size = exact_ratio(first, divisor)
    return rest_of(divide(number, divisor), size) if size and (size.low > 0 or divide is quotient) else None


@remembered
def floor_divide(dividend: Term, divisor: Term | int) -> Term:
    """The divisor must be positive."""
    divisor = lift(divisor)
    whole = ZERO
    if digit := _digit(dividend, divisor, floors=True):
        return digit
    if divisor.is_constant:
        whole, dividend = _split(dividend, divisor.low)
        if dividend.op == "//" and dividend.args[1].is_constant:
            return whole + floor_divide(dividend.args[0], dividend.args[1] * divisor)
        if common := _common_factor(dividend, divisor.low):
            return whole + floor_divide(common[1], divisor.low // common[0])
    corners = [top // bottom for top in (dividend.low, dividend.high) for bottom in (divisor.low, divisor.high)]
    return whole + atom("//", (dividend, divisor), None, min(corners), max(corners))


@remembered
def modulo(dividend: Term, divisor: Term | int) -> Term:
    """The divisor must be positive."""
    divisor = lift(divisor)
    if divisor.is_constant:
        size = divisor.low
        if size & size - 1 == 0:
            dividend = unwrapped(dividend, size.bit_length() - 1)
        dividend = combine(
            [(monomial, scale) for monomial, scale in monomials(dividend) if scale * monomial.stride % size],
            constant_part(dividend),
        )
        dividend = _split(dividend, size)[1]
        if dividend.op == "mod" and dividend.args[1].is_constant and dividend.args[1].low % size == 0:
            return modulo(dividend.args[0], size)
        if common := _common_factor(dividend, size):
            return modulo(common[1], size // common[0]) * common[0] + common[2]
    if dividend.low >= 0 and dividend.high < divisor.low:
        return dividend
    high = min(divisor.high - 1, dividend.high) if dividend.low >= 0 else divisor.high - 1
    return atom("mod", (dividend, divisor), None, 0, high, gcd(dividend.stride, divisor.stride))


def truncated_quotient(dividend: int, divisor: int) -> int:
    return 0 if divisor == 0 else c_quotient(dividend, divisor)


def truncated_remainder(dividend: int, divisor: int) -> int:
    return 0 if divisor == 0 else c_remainder(dividend, divisor)


def quotient(dividend: Term, divisor: Term) -> Term:
    """C's `/`. Dividing by zero gives 0."""
    if dividend.low >= 0 and divisor.low > 0:
        return floor_divide(dividend, divisor)
    if digit := _digit(dividend, divisor, floors=False):
        return digit
    if divisor.is_constant and divisor.low and content(dividend) % divisor.low == constant_part(dividend) == 0:
        return floor_divide(dividend, abs(divisor.low)) * (1 if divisor.low > 0 else -1)
    bottoms = [divisor.low, divisor.high, *(near for near in (-1, 0, 1) if divisor.low < near < divisor.high)]
    corners = [truncated_quotient(top, bottom) for top in (dividend.low, dividend.high) for bottom in bottoms]
    return atom("/", (dividend, divisor), None, min(corners), max(corners))


def remainder(dividend: Term, divisor: Term) -> Term:
    """C's `%`. Dividing by zero gives 0."""
    if dividend.low >= 0 and divisor.low > 0:
        return modulo(dividend, divisor)
    if dividend.is_constant and divisor.is_constant:
        return constant(truncated_remainder(dividend.low, divisor.low))
    if divisor.is_constant and divisor.low and dividend.stride % divisor.low == 0:
        return ZERO
    largest = max(-divisor.low, divisor.high, 1) - 1
    return atom(
        "%", (dividend, divisor), None, max(-largest, min(dividend.low, 0)), min(largest, max(dividend.high, 0))
    )


def power(exponent: int) -> int:
    return 1 << min(max(exponent, 0), MAX_EXPONENT)


def power_of_two(exponent: Term) -> Term:
    """The exponent is clamped to 0..64, which is exact for shifts of up to 64 bits."""
    return atom("2**", (exponent,), None, power(exponent.low), power(exponent.high), power(exponent.low))


def shift_factor(distance: Term, bits: int) -> Term:
    """What a shift of an integer of any width multiplies or divides by."""
    return reduce(multiply, (power_of_two(distance - first) for first in range(0, bits, MAX_EXPONENT)))


def bit_and(left: Term, right: Term) -> Term:
    """Negative numbers have endless leading ones."""
    if left.is_constant:
        left, right = right, left
    if right.is_constant:
        return _masked(left, right.low)
    if left is right:
        return left
    for aligned, small in ((left, right), (right, left)):
        if small.low >= 0 and small.high < aligned.stride & -aligned.stride:
            return ZERO
        if (small + 1).op == "2**":
            return modulo(aligned, small + 1)
        if (-small).op == "2**":
            return aligned - modulo(aligned, -small)
        if small.op == "choice" and small.args[1].is_constant and small.args[2].is_constant:
            return choose(small.args[0], bit_and(aligned, small.args[1]), bit_and(aligned, small.args[2]))
    highs = [operand.high for operand in (left, right) if operand.low >= 0]
    low = 0 if highs else -1 << max(left.low.bit_length(), right.low.bit_length())
    stride = max(left.stride & -left.stride, right.stride & -right.stride)
    return atom("bitand", in_order((left, right)), None, low, min(highs or [max(left.high, right.high)]), stride)


def _masked(value: Term, mask: int) -> Term:
    if mask < 0:
        return value - _masked(value, ~mask)
    result = ZERO
    while mask:
        lowest = mask & -mask
        end = (mask + lowest) & ~mask
        result += modulo(floor_divide(value, lowest), end // lowest) * lowest
        mask -= end - lowest
    return result


def bit_or(left: Term, right: Term) -> Term:
    return left + right - bit_and(left, right)


def bit_xor(left: Term, right: Term) -> Term:
    return left + right - bit_and(left, right) * 2


@remembered
def wrap(term: Term, width: Width, of_index: bool = False) -> Term:
    """The value that the machine type holds. One `of_index` may be taken to fit where it serves as an index."""
    if width.low <= term.low and term.high <= width.high:
        return term
    term = unwrapped(term, width.bits, only_of_index=of_index)
    low, high = lower_bound(term), upper_bound(term)
    if width.wrapped(high) - width.wrapped(low) == high - low:
        return term + (width.wrapped(low) - low)
    # A plain value has no sum to fit, so both kinds of wrap are one term.
    is_argument = term.op == "variable" and term.symbol.role == "argument"
    of_index |= is_argument and width.bits >= 32 and term.high - term.low < 1 << width.bits
    return atom("wrap", (term,), (width, of_index), width.low, width.high, gcd(term.stride, 1 << width.bits))


@remembered
def unwrapped(term: Term, bits: int, only_of_index: bool = False) -> Term:
    """A term with the same low `bits`, without the wraps that cannot affect them."""

    def inside(monomial: Term) -> Term:
        needless = monomial.op == "wrap" and monomial.data[0].bits >= bits and (monomial.data[1] or not only_of_index)
        return monomial.args[0] if needless else monomial

    return combine([(inside(monomial), scale) for monomial, scale in monomials(term)], constant_part(term))


def few_values(term: Term, limit: int = 70) -> frozenset[int] | None:
    """All values of a term that can take only a few, because it is built from powers of two and choices."""
    if term.is_constant:
        return frozenset([term.low])
    if term.op == "variable":
        return frozenset(term.symbol.choices) or None
    if term.op == "2**":
        return frozenset(1 << exponent for exponent in range(term.low.bit_length() - 1, term.high.bit_length()))
    if term.op == "apply" or term.depth > 10:
        return None
    operands = term.args[1:] if term.op == "choice" else term.args
    sets = [few_values(operand, limit) or frozenset() for operand in operands[:3]]
    if len(operands) > 2 or not all(sets):
        return None
    if term.op == "choice":
        values = sets[0] | sets[1]
    else:
        values = frozenset(compute(term, list(numbers)) for numbers in product(*sets))
    return values if len(values) <= limit else None


def compute(term: Term, operands: list[int]) -> int:
    """The value of the term's own operation."""
    match term.op, operands:
        case (("constant" | "true" | "false"), _):
            return term.low
        case "sum", _:
            return constant_part(term) + sum(map(int.__mul__, operands, term.data[0]))
        case (("product" | "group" | "all"), _):
            result = 1
            for operand in operands:
                result *= operand
            return result
        case "<=0", [value]:
            return int(value <= 0)
        case (("==0" | "not"), [value]):
            return int(value == 0)
        case "choice", [condition, if_true, if_false]:
            return if_true if condition else if_false
        case "min", _:
            return min(operands)
        case "max", _:
            return max(operands)
        case "//", [top, bottom]:
            return top // bottom
        case "mod", [top, bottom]:
            return top % bottom
        case "/", [top, bottom]:
            return truncated_quotient(top, bottom)
        case "%", [top, bottom]:
            return truncated_remainder(top, bottom)
        case "2**", [exponent]:
            return power(exponent)
        case "bitand", [left, right]:
            return left & right
        case "wrap", [value]:
            width: Width = term.data[0]
            return width.wrapped(value)
    raise AssertionError(term.op)

"""Machine integers. A word's term is right modulo 2^bits, and is wrapped only where its full value is read."""

from collections.abc import Callable
from typing import NamedTuple

from raceproof.smt import arithmetic
from raceproof.smt.arithmetic import DIVISIONS, Width, shift_factor, unwrapped, wrap
from raceproof.smt.booleans import (
    all_of,
    any_of,
    as_condition,
    as_number,
    at_most,
    choose,
    equal,
    implies,
    less,
    maximum,
    minimum,
    negate,
    within,
)
from raceproof.smt.polynomials import exact_ratio, without
from raceproof.smt.rewriting import rebuild
from raceproof.smt.terms import ONE, TRUE, Term, constant, factors, monomials

INDEX_FITS = "an index that depends on an open size fits its type"  # what `as_index` assumes
# Constants this large belong to hashes and the like, whose sums are meant to wrap.
_HUGE = 1 << 30
_HASH_MULTIPLIER = 1 << 24  # so do odd factors from here on, such as FNV's 16777619


class Word(NamedTuple):
    """The bounds hold whenever the word is really computed, so they may be tighter than the term's."""

    term: Term
    low: int
    high: int

    def read(self, width: Width, of_index: bool = True) -> "Word":
        if width.low <= self.low and self.high <= width.high:
            return self
        return word(wrap(self.term, width, of_index and width.bits >= 32), width.low, width.high)


def word(term: Term, low: int | None = None, high: int | None = None) -> Word:
    return Word(
        term, term.low if low is None else max(low, term.low), term.high if high is None else min(high, term.high)
    )


def literal(bits: int, pattern: int) -> Word:
    return word(constant(Width(bits, bits > 1).wrapped(pattern)))


def _ring(op: str, left: Word, right: Word) -> Word:
    if op == "add":
        return word(left.term + right.term, left.low + right.low, left.high + right.high)
    if op == "sub":
        difference = _as_remainder(left.term, right.term) or left.term - right.term
        return word(difference, left.low - right.high, left.high - right.low)
    corners = [one * other for one in (left.low, left.high) for other in (right.low, right.high)]
    return word(left.term * right.term, min(corners), max(corners))


def without_overflow(op: str, left: Word, right: Word, bits: int) -> tuple[Word, Term]:
    """Signed `add`, `sub` or `mul`, and the fact that it does not overflow."""
    width = Width(bits, True)
    result = _ring(op, left.read(width), right.read(width))
    if width.low <= result.low and result.high <= width.high:
        return result, TRUE
    if result.high < width.low or width.high < result.low:
        # It always overflows, so taking it not to would prove anything.
        return word(wrap(result.term, width)), TRUE
    return word(result.term, max(result.low, width.low), min(result.high, width.high)), within(
        result.term, width.low, width.high
    )


def _lazy(value: Word, bits: int) -> Word:
    term = unwrapped(value.term, bits, only_of_index=True)
    return value if term is value.term else word(term)


def is_hashing(op: str, left: Word, right: Word, bits: int) -> bool:
    constants = [abs(operand.low) for operand in (left, right) if operand.term.is_constant]
    return op == "mul" and bits == 32 and any(each >= _HASH_MULTIPLIER and each % 2 for each in constants)


def binary(op: str, left: Word, right: Word, bits: int) -> Word:
    width = Width(bits, op in ("sdiv", "srem", "ashr", "smin", "smax"))
    if op in ("add", "sub", "mul"):
        result = _ring(op, _lazy(left, bits), _lazy(right, bits))
        hashing = any(operand.term.is_constant and abs(operand.low) >= _HUGE for operand in (left, right))
        hashing |= is_hashing(op, left, right, bits)
        return result.read(width, of_index=False) if result.term.is_constant or (hashing and bits <= 32) else result
    if op in ("and", "or", "xor"):
        return _bitwise(op, left, right, bits)
    if op in ("shl", "lshr", "ashr"):
        scale = shift_factor(right.read(Width(bits, False), of_index=False).term, bits)
        if op == "shl":
            shifted = _ring("mul", _either_reading(left, bits), word(scale))
            return (
                shifted.read(Width(bits, True), of_index=False)
                if shifted.term.is_constant
                else _either_reading(shifted, bits)
            )
        return word(arithmetic.floor_divide(left.read(width, of_index=False).term, scale), width.low, width.high)
    selects = op[1:] in ("min", "max")
    left, right = (operand.read(width, of_index=selects) for operand in (left, right))
    return word(_EXACT[op[1:]](left.term, right.term), width.low, width.high)


def _remainder(number: Term, divisor: Term) -> Term:
    """Divisors are not zero, so an earlier remainder by a multiple of this one changes nothing."""
    truncated = number.op == "%" or (number.op == "mod" and number.args[0].low >= 0)
    needless = truncated and not number.args[1].is_constant and exact_ratio(number.args[1], divisor)
    return arithmetic.remainder(number.args[0] if needless else number, divisor)


def _as_remainder(number: Term, multiple: Term) -> Term | None:
    """`x - x / n * n` is `x % n`."""
    for factor in factors(next(monomials(multiple), (ONE, 0))[0]):
        if factor.op in DIVISIONS and not factor.args[1].is_constant:
            divisor = exact_ratio(multiple, factor)
            if divisor and factor is arithmetic.quotient(number, divisor):
                return _remainder(number, divisor)
    return None


def recombined(index: Term) -> Term:
    """`x / n * n + x % n` is `x`."""
    for monomial, scale in monomials(index):
        for digit in (factor for factor in factors(monomial) if factor.op in ("%", "mod")):
            number, divisor = digit.args
            divide = arithmetic.quotient if digit.op == "%" else arithmetic.floor_divide
            zero = digit + divisor * divide(number, divisor) - number
            other = index - zero * (without(monomial, digit) or ONE) * scale
            multiples = {each for each, _ in monomials(index)} - {each for each, _ in monomials(other)}
            if len(multiples) > 1 and other.size < index.size:
                return recombined(other)
    return index


_EXACT: dict[str, Callable[[Term, Term], Term]] = {
    "div": arithmetic.quotient,
    "rem": _remainder,
    "min": minimum,
    "max": maximum,
}


_BITWISE = {"and": arithmetic.bit_and, "or": arithmetic.bit_or, "xor": arithmetic.bit_xor}


def _either_reading(value: Word, bits: int) -> Word:
    signed = Width(bits, True)
    if signed.low <= value.low and value.high <= signed.high:
        return value
    return value.read(Width(bits, False), of_index=False)


def _bitwise(op: str, left: Word, right: Word, bits: int) -> Word:
    if all(operand.term.low >= 0 and operand.term.high <= 1 for operand in (left, right)) and op != "xor":
        return word(as_number((all_of if op == "and" else any_of)(as_condition(left.term), as_condition(right.term))))
    if left.term.is_constant:
        left, right = right, left
    if right.term.is_constant:
        right = literal(bits, right.low)
    # A mask without a sign hides the high bits, so the other operand need not be wrapped first.
    masked = op == "and" and right.low >= 0 and right.high < 1 << bits
    first = word(unwrapped(left.term, bits)) if masked else _either_reading(left, bits)
    second = _either_reading(right, bits)
    result = _BITWISE[op](first.term, second.term)
    if min(first.low, second.low) >= 0:
        return word(result, 0, (1 << max(first.high, second.high).bit_length()) - 1)
    if min(first.low, second.low) >= -(1 << bits - 1) and max(first.high, second.high) < 1 << bits - 1:
        return word(result, -(1 << bits - 1), (1 << bits - 1) - 1)
    return word(result)


def compare(op: str, left: Word, right: Word, bits: int) -> Term:
    if op in ("eq", "ne"):
        gap = _ring("sub", left, right)
        if max(gap.high, -gap.low) < 1 << bits:
            same = equal(left.term, right.term)
        else:
            width = Width(bits, min(left.low, right.low) < 0)
            same = equal(left.read(width).term, right.read(width).term)
        return same if op == "eq" else negate(same)
    first, second = (operand.read(Width(bits, op[0] == "s")).term for operand in (left, right))
    if op[1] == "g":
        first, second = second, first
    return less(first, second) if op[2] == "t" else at_most(first, second)


def select(condition: Term, if_true: Word, if_false: Word) -> Word:
    low, high = min(if_true.low, if_false.low), max(if_true.high, if_false.high)
    return word(choose(condition, if_true.term, if_false.term), low, high)


def _is_index_wrap(term: Term) -> bool:
    computed = term.op == "wrap" and term.data[1] and term.args[0].op not in ("variable", "apply", "wrap")
    return computed and any(each.symbol.open_size for each in term.variables)


def index_wraps(offset: Term) -> set[Term]:
    """The wraps that `as_index` removes whichever way the offset's choices fall."""
    if _is_index_wrap(offset):
        return {offset} | index_wraps(offset.args[0])
    return set().union(*map(index_wraps, offset.args)) if offset.op in ("sum", "product") else set()


def as_index(offset: Term, may_fall_below_zero: bool = False) -> tuple[Term, Term]:
    """The offset with its sums and products of open sizes taken to fit their types, and the fact that they do."""
    if _is_index_wrap(offset):
        inner, fits = as_index(offset.args[0], may_fall_below_zero)
        low = inner.low if may_fall_below_zero and offset.low == 0 else offset.low
        return inner, all_of(fits, within(inner, low, offset.high))
    if offset.op == "choice" and offset.depth < 12:
        condition = offset.args[0]
        (if_true, true_fits), (if_false, false_fits) = (as_index(arm, may_fall_below_zero) for arm in offset.args[1:])
        fits = all_of(implies(condition, true_fits), implies(negate(condition), false_fits))
        return choose(condition, if_true, if_false), fits
    if offset.op in ("sum", "product"):
        parts, facts = zip(*(as_index(arg, may_fall_below_zero) for arg in offset.args), strict=True)
        return recombined(offset if parts == offset.args else rebuild(offset, list(parts))), all_of(*facts)
    return offset, TRUE

"""Launch sizes that pass through floating point.

    int blocks = ceil(n / 256.0);       // blocks == (n + 255) / 256, for a positive n

Constants are folded. Beyond that, a float is followed while it is an exact ratio of integers, with at most one
inexact division at the end, and the ratio is rounded with integer arithmetic. If the dividend is below 2^24 for a
`float`, or 2^53 for a `double`, the quotient's error is less than its distance from any integer that it is not, so it
rounds to the same integer as the true one. Outside that range the result is lost.
"""

import math
import operator
import re
from collections.abc import Callable
from typing import NamedTuple

from raceproof.host import build, terms
from raceproof.host.routines import float_constant, float_value
from raceproof.host.terms import FLOAT, HostTerm

MAX_SCALE = 1 << 20  # of a constant's numerator or denominator; products with it then fit 64 bits

FLOAT_FUNCTION = re.compile(
    r"(?:llvm\.)?(ceil|floor|trunc|l{0,2}round|sqrt|fabs|fmin|fmax|minnum|maxnum|log2|exp2|pow)(?:f|\.f32|\.f64)?"
)
_PRECISION = {32: 24, 64: 53}
_ONE = terms.constant(64, 1)


def _round(number: float) -> float:
    whole = math.floor(abs(number))
    return math.copysign(whole + (abs(number) - whole >= 0.5), number)


def _if_whole(number: float) -> float:
    """Libraries differ in the last bit of these functions, except where the result is an integer."""
    if not number.is_integer():
        raise ValueError
    return number


_ROUNDINGS: dict[str, Callable[[float], float]] = {
    "ceil": math.ceil,
    "floor": math.floor,
    "trunc": math.trunc,
    "round": _round,
}
_FOLDS: dict[str, Callable[..., float]] = {
    **{"fadd": operator.add, "fsub": operator.sub, "fmul": operator.mul, "fdiv": operator.truediv},
    **{"fneg": operator.neg, "fabs": abs, "sqrt": math.sqrt, **_ROUNDINGS},
    **{"fmin": min, "minnum": min, "fmax": max, "maxnum": max},
    **dict.fromkeys(("fpext", "fptrunc", "sitofp", "uitofp"), float),
    **dict.fromkeys(("fptosi", "fptoui"), int),
    "log2": lambda number: _if_whole(math.log2(number)) if math.frexp(number)[0] == 0.5 else _if_whole(0.5),
    "exp2": lambda exponent: math.pow(2, _if_whole(exponent)),
    "pow": lambda base, exponent: math.pow(base, _if_whole(exponent)) if base == 2 or exponent == 2 else _if_whole(0.5),
}
_TESTS: dict[str, Callable[..., bool]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}


class _Ratio(NamedTuple):
    numerator: HostTerm
    denominator: HostTerm  # positive
    greatest: int  # a bound on the numerator's magnitude
    guards: tuple[HostTerm, ...] = ()  # under which the float is this ratio
    is_exact: bool = True  # or else it is the nearest float


def float_operation(op: str, bits: int, operands: list[HostTerm]) -> HostTerm:
    """`op` is one of LLVM's instructions, or a function of `math.h`."""
    if op in ("lround", "llround"):
        return float_operation("fptosi", bits, [float_operation("round", operands[0].bits, operands)])
    if operands[0].op == "ite" and len(operands) == 1 and all(arm.is_constant for arm in operands[0].args[1:]):
        return build.choice(operands[0].args[0], *(float_operation(op, bits, [arm]) for arm in operands[0].args[1:]))
    if all(each.is_constant for each in operands) and (folded := _folded(op, bits, operands)):
        return folded
    if op in ("ceil", "floor", "fptosi", "fptoui") and (power := _logarithm(operands[0], op == "ceil")) is not None:
        return terms.constant(bits, power) if "to" in op else float_constant(bits, power)
    result = HostTerm("of", bits, tuple(operands), FLOAT + op)
    if op in ("fptosi", "fptoui") and bits <= 64 and (ratio := _ratio(operands[0])):
        whole = _rounded(ratio, "trunc")
        # A float that does not fit the integer is undefined behaviour.
        return build.choice(build.all_of(whole.guards), build.resize("trunc", whole.numerator, bits), result)
    return result


def _folded(op: str, bits: int, operands: list[HostTerm]) -> HostTerm | None:
    numbers = [float_value(each) for each in operands]
    if op in ("sitofp", "uitofp"):
        number = operands[0].signed if op == "sitofp" else operands[0].value
        numbers = [number if abs(number) <= 1 << 53 else None]
    if any(number is None or math.isnan(number) for number in numbers):
        return None
    if op.startswith("fcmp.") and op[-2:] in _TESTS and len(op) == len("fcmp.oeq"):
        return terms.constant(1, _TESTS[op[-2:]](*numbers))
    try:
        result = _FOLDS[op](*numbers)
    except (KeyError, ArithmeticError, ValueError):
        return None
    return terms.constant(bits, int(result)) if op in ("fptosi", "fptoui") else float_constant(bits, result)


def _logarithm(term: HostTerm, upwards: bool) -> int | None:
    """`log2` of a small integer, rounded: it is far from a whole number, unless it is one."""
    number = float_value(term.args[0]) if term.op == "of" and term.value == FLOAT + "log2" else None
    if number is None or not (number.is_integer() and 1 <= number <= 1 << _PRECISION[term.bits] - 6):
        return None
    return (int(number) - 1).bit_length() if upwards else int(number).bit_length() - 1


def _ratio(term: HostTerm) -> _Ratio | None:
    if term.bits not in _PRECISION:
        return None
    if (number := float_value(term)) is not None:
        top, bottom = number.as_integer_ratio() if math.isfinite(number) else (0, 2 * MAX_SCALE)
        fits = abs(top) <= MAX_SCALE >= bottom
        return _Ratio(terms.constant(64, top), terms.constant(64, bottom), abs(top)) if fits else None
    if term.op != "of":
        return None
    op = term.value.removeprefix(FLOAT)
    if op in ("sitofp", "uitofp"):
        return _from_integer(term.args[0], op == "sitofp", term.bits)
    operands = [ratio for arg in term.args if (ratio := _ratio(arg))]
    if len(operands) < len(term.args):
        return None
    if op in _ROUNDINGS:
        return _rounded(operands[0], op) if operands[0].is_exact or op != "round" else None
    if op == "fpext":
        return operands[0]
    if not all(each.is_exact for each in operands):
        return None
    if op == "fptrunc":
        return _representable(operands[0], term.bits)
    return _arithmetic(op, term.bits, *operands) if op in ("fadd", "fsub", "fmul", "fdiv") else None


def _from_integer(value: HostTerm, is_signed: bool, bits: int) -> _Ratio | None:
    if value.bits > 64:
        return None
    if value.bits == 64:
        limit = 1 << min(_PRECISION[bits], 40)
        guards = _within(value, limit) if is_signed else (build.compare("ule", value, terms.constant(64, limit)),)
        return _Ratio(value, _ONE, limit, guards)
    wide = build.resize("sext" if is_signed else "zext", value, 64)
    return _representable(_Ratio(wide, _ONE, 1 << value.bits - is_signed), bits)


def _within(value: HostTerm, limit: int) -> tuple[HostTerm, ...]:
    low, high = terms.constant(64, -limit), terms.constant(64, limit)
    return build.compare("sle", low, value), build.compare("sle", value, high)


def _representable(ratio: _Ratio, bits: int) -> _Ratio:
    limit = 1 << _PRECISION[bits]
    if ratio.greatest <= limit:
        return ratio
    return ratio._replace(greatest=limit, guards=ratio.guards + _within(ratio.numerator, limit))


def _arithmetic(op: str, bits: int, left: _Ratio, right: _Ratio) -> _Ratio | None:
    """An exact ratio has a constant power of two as its denominator."""
    ours, theirs, guards = left.denominator.value, right.denominator.value, left.guards + right.guards

    def scaled(ratio: _Ratio, factor: int) -> HostTerm:
        return build.binary("mul.nsw", ratio.numerator, terms.constant(64, factor))

    if op == "fmul":
        numerator, denominator = build.binary("mul.nsw", left.numerator, right.numerator), ours * theirs
        greatest = left.greatest * right.greatest
    elif op == "fdiv":
        divisor, numerator, greatest = scaled(right, ours), scaled(left, theirs), left.greatest * theirs
        if not (divisor.is_constant and divisor.signed > 0 and divisor.value.bit_count() == 1):
            is_positive = build.compare("sgt", divisor, terms.ZERO)
            fits = max(greatest, right.greatest * ours) < 1 << 62 and is_positive is not terms.FALSE
            ratio = _Ratio(numerator, divisor, greatest, (*guards, is_positive), is_exact=False)
            return _representable(ratio, bits) if fits else None
        denominator = divisor.value
    else:
        denominator = max(ours, theirs)
        parts = scaled(left, denominator // ours), scaled(right, denominator // theirs)
        numerator = build.binary("add.nsw" if op == "fadd" else "sub.nsw", *parts)
        greatest = left.greatest * denominator // ours + right.greatest * denominator // theirs
    if greatest >= 1 << 62 or denominator > MAX_SCALE:
        return None
    return _representable(_Ratio(numerator, terms.constant(64, denominator), greatest, guards), bits)


def _rounded(ratio: _Ratio, op: str) -> _Ratio:
    top, bottom = ratio.numerator, ratio.denominator
    if bottom is _ONE:
        return ratio._replace(is_exact=True)
    almost = build.binary("sub.nsw", bottom, _ONE)
    half = build.binary("sdiv", bottom, terms.constant(64, 2))
    # What to add to a positive numerator, and to take from a negative one, before a division that truncates.
    up, down = {"ceil": (almost, terms.ZERO), "floor": (terms.ZERO, almost), "round": (half, half)}.get(
        op, (terms.ZERO, terms.ZERO)
    )
    if_positive = build.binary("sdiv", build.binary("add.nsw", top, up), bottom)
    if_negative = build.binary("sdiv", build.binary("sub.nsw", top, down), bottom)
    whole = build.choice(build.compare("sge", top, terms.ZERO), if_positive, if_negative)
    return _Ratio(whole, _ONE, ratio.greatest, ratio.guards)

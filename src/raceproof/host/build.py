"""Builds the terms of host code from others, with constants folded and a pointer kept as a base and an offset."""

import operator
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, reduce

from raceproof.core.division import c_quotient, c_remainder
from raceproof.host.terms import FALSE, TRUE, ZERO, HostTerm, constant, lost, split_pointer, summands

_FOLDS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "udiv": operator.floordiv,
    "urem": operator.mod,
    "sdiv": c_quotient,
    "srem": c_remainder,
    "shl": operator.lshift,
    "lshr": operator.rshift,
    "ashr": operator.rshift,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
}
_TESTS = {"eq": operator.eq, "ne": operator.ne, "lt": operator.lt, "le": operator.le}
_OPPOSITES = {"eq": "ne", "ne": "eq", "slt": "sle", "sle": "slt", "ult": "ule", "ule": "ult"}
ARITHMETIC = frozenset(_FOLDS)
COMPARISONS = frozenset(_OPPOSITES)


def binary(op: str, left: HostTerm, right: HostTerm) -> HostTerm:
    name, bits = op.removesuffix(".nsw"), left.bits
    if bits == 1 and name in ("and", "or"):
        return all_of([left, right]) if name == "and" else any_of([left, right])
    if bits == 1 and name == "xor":
        return negation(left) if right is TRUE else compare("ne", left, right)
    if (left.is_constant and name in ("add", "mul", "and", "or", "xor")) or (name == "add" and right.is_pointer):
        left, right = right, left
    if left.is_pointer and name in ("add", "sub"):
        if not right.holds_address:
            return moved(left, right if name == "add" else binary("mul.nsw", right, constant(64, -1)))
        if name == "sub" and split_pointer(left)[0] is split_pointer(right)[0]:
            return binary("sub.nsw", split_pointer(left)[1], split_pointer(right)[1])
    if name == "sub" and left is right:
        return constant(bits, 0)
    if right.is_constant:
        if (name[1:] in ("div", "rem") and right.value == 0) or ("sh" in name and right.value >= bits):
            return lost(bits)
        if left.is_constant:
            operands = (left.signed, right.signed) if name in ("sdiv", "srem", "ashr") else (left.value, right.value)
            return constant(bits, _FOLDS[name](*operands))
        if right.value == 0:
            return right if name in ("mul", "and") else left
        if right.value == 1 and name in ("mul", "sdiv", "udiv"):
            return left
    return HostTerm(op, bits, (left, right))


def compare(predicate: str, left: HostTerm, right: HostTerm) -> HostTerm:
    if predicate[1] == "g":
        predicate, left, right = predicate.replace("g", "l"), right, left
    if "offset" in (left.op, right.op) and split_pointer(left)[0] is split_pointer(right)[0]:
        return compare(predicate.replace("u", "s"), split_pointer(left)[1], split_pointer(right)[1])
    if left.is_constant and right.is_constant:
        operands = (left.signed, right.signed) if predicate[0] == "s" else (left.value, right.value)
        return constant(1, _TESTS[predicate[-2:]](*operands))
    if left is right:
        return constant(1, predicate[-2:] in ("eq", "le"))
    if narrow := _narrow_operands(predicate, left, right):
        return compare(predicate, *narrow)
    if predicate in ("eq", "ne"):
        left, right = (right, left) if left.is_constant else (left, right)
        if left.op == right.op == "object":
            return constant(1, predicate == "ne")
        if right.is_constant and right.value == 0:
            if left.op in ("zext", "sext"):
                return compare(predicate, left.args[0], constant(left.args[0].bits, 0))
            if left.bits == 1 or split_pointer(left)[0].op == "object":
                holds = left if left.bits == 1 else TRUE
                return holds if predicate == "ne" else negation(holds)
        if right.is_constant and left.op == "ite" and any(arm.is_constant for arm in left.args[1:]):
            return choice(left.args[0], *(compare(predicate, arm, right) for arm in left.args[1:]))
    return HostTerm(predicate, 1, (left, right))


def _narrow_operands(predicate: str, left: HostTerm, right: HostTerm) -> list[HostTerm]:
    """`(long)n == 4` is `n == 4`. Empty unless one operand is extended, and the other a constant that fits."""
    wide, number = (right, left) if left.is_constant else (left, right)
    keeps_order = wide.op == "sext" or (wide.op == "zext" and predicate[0] != "s")
    if not (number.is_constant and keeps_order and wide.args[0].bits > 1 and predicate[0] != "u"):
        return []
    narrow = [resize("trunc", each, wide.args[0].bits) for each in (left, right)]
    return narrow if resize(wide.op, narrow[number is right], wide.bits) is number else []


@lru_cache(maxsize=4096)
def negation(term: HostTerm) -> HostTerm:
    if term.is_constant:
        return constant(1, not term.value)
    if term.op in COMPARISONS:
        return HostTerm(_OPPOSITES[term.op], 1, term.args if term.op in ("eq", "ne") else term.args[::-1])
    return term.args[0] if term.op == "not" else HostTerm("not", 1, (term,))


def all_of(terms: Iterable[HostTerm]) -> HostTerm:
    parts = dict.fromkeys(part for term in terms for part in conjuncts(term) if part is not TRUE)
    if FALSE in parts or any(negation(part) in parts for part in parts):
        return FALSE
    return HostTerm("all", 1, tuple(parts)) if len(parts) > 1 else next(iter(parts), TRUE)


def any_of(terms: Iterable[HostTerm]) -> HostTerm:
    return negation(all_of(map(negation, terms)))


def conjuncts(term: HostTerm) -> tuple[HostTerm, ...]:
    return term.args if term.op == "all" else (term,)


def choice(condition: HostTerm, if_true: HostTerm, if_false: HostTerm) -> HostTerm:
    if condition.is_constant or if_true is if_false:
        return if_false if condition is FALSE else if_true
    if if_true.bits == 1:
        if if_true is TRUE or if_false is TRUE:
            return any_of([condition, if_false] if if_true is TRUE else [negation(condition), if_true])
        return any_of([all_of([condition, if_true]), all_of([negation(condition), if_false])])
    if "offset" in (if_true.op, if_false.op) and (base := split_pointer(if_true)[0]) is split_pointer(if_false)[0]:
        return moved(base, choice(condition, split_pointer(if_true)[1], split_pointer(if_false)[1]))
    return HostTerm("ite", if_true.bits, (condition, if_true, if_false))


def resize(op: str, term: HostTerm, bits: int) -> HostTerm:
    """`zext`, `sext` or `trunc`."""
    if term.bits == bits:
        return term
    if term.is_constant:
        return constant(bits, term.signed if op == "sext" else term.value)
    if term.op == "ite" and (bits == 1 or all(arm.is_constant for arm in term.args[1:])):
        return choice(term.args[0], *(resize(op, arm, bits) for arm in term.args[1:]))
    if op == "trunc" and term.op in ("zext", "sext"):
        return resize(term.op if term.args[0].bits < bits else op, term.args[0], bits)
    if op == "trunc" and term.op == "concat" and term.args[0].bits >= bits:
        return resize(op, term.args[0], bits)
    return resize(op, term.args[0], bits) if term.op == op else HostTerm(op, bits, (term,))


def moved(pointer: HostTerm, distance: HostTerm) -> HostTerm:
    if distance is ZERO:
        return pointer
    if pointer.is_constant and distance.is_constant:
        return constant(64, pointer.value + distance.value)
    base, offset = split_pointer(pointer)
    offset = binary("add.nsw", offset, distance)
    return base if offset is ZERO else HostTerm("offset", 64, (base, offset))


def as_pointer(value: HostTerm) -> HostTerm:
    """An integer as a base and an offset, where it is plain which is which. The driver's pointers are integers."""
    op = value.op.removesuffix(".nsw")
    if op in ("add", "sub"):
        for base, step in (value.args, value.args[::-1]) if op == "add" else (value.args,):
            is_count = not step.origins or step.op.removesuffix(".nsw") in ("mul", "shl", "zext", "sext")
            if is_count and not step.holds_address:
                return moved(as_pointer(base), step if op == "add" else binary("mul.nsw", step, constant(64, -1)))
    return value


def total(factors: Mapping[HostTerm, int]) -> HostTerm:
    """The opposite of `summands`."""
    parts = (
        constant(64, factor) if term is ZERO else binary("mul.nsw", resize("sext", term, 64), constant(64, factor))
        for term, factor in factors.items()
    )
    return reduce(lambda left, right: binary("add.nsw", left, right), parts, ZERO)


def difference(later: HostTerm, earlier: HostTerm) -> dict[HostTerm, int]:
    """Of two offsets, as `summands` gives it, without the factors that are zero."""
    found = summands(later)
    found.subtract(summands(earlier))
    return {term: factor for term, factor in found.items() if factor}


def alternatives(pointer: HostTerm, limit: int) -> list[tuple[HostTerm, HostTerm]] | None:
    """Each pointer that a choice may give, after the condition under which it does. None if there are too many."""
    found: list[tuple[HostTerm, HostTerm]] = []
    pending = [(TRUE, pointer)]
    for _ in range(2 * limit):
        if not pending:
            return found
        condition, pointer = pending.pop()
        base, offset = split_pointer(pointer)
        if base.op != "ite":
            found.append((condition, pointer))
            continue
        test, if_true, if_false = base.args
        for fact, arm in ((negation(test), if_false), (test, if_true)):
            if (both := all_of([condition, fact])) is not FALSE:
                pending.append((both, moved(arm, offset)))
    return None

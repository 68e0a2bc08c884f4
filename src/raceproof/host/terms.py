"""The values of host code, as expressions over unknowns. Integers wrap at their width, as the machine's do.

Equal terms are one object, and constants are folded as terms are built. An unknown is either an *input*, which may
really have any value, or *lost*: it stands for a value that the program computes and the reader could not follow.
Both are left open in a proof, but only inputs may be chosen to confirm that two pointers share a buffer.
"""

import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from itertools import count
from math import prod
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from raceproof.core.division import c_quotient, c_remainder
from raceproof.host.origins import NOWHERE, START, Offsets, Origin, Origins, at_any_offset, shifted, union

MAX_DEPTH = 60
MAX_SUMMANDS = 48
FLOAT = "float."  # begins the name of a function that computes in floating point

next_serial = count(1).__next__
_interned: "WeakValueDictionary[tuple[Any, ...], HostTerm]" = WeakValueDictionary()


class Storage(NamedTuple):
    """A variable, function or allocation that is known to be one particular object."""

    name: str  # LLVM's
    origin: Origin
    serial: int = 0  # grows with time; 0 for a global
    size: "HostTerm | None" = None  # in bytes


class ArraySlot(NamedTuple):
    """Where in an array of pointers one was found."""

    array: int  # equal numbers mean one array, with no write in between
    offset: "HostTerm"
    is_unique: bool  # no other slot that this offset may name holds the same buffer


@dataclass(eq=False, slots=True)
class Unknown:
    name: str = ""  # to show
    origins: Origins = field(default_factory=dict)
    is_lost: bool = True
    is_pointer: bool = False
    former: "HostTerm | None" = None  # it is in this pointer's buffer, unless code out of sight gave it a new one
    slot: ArraySlot | None = None
    # For a pointer that a loop carries: its number there, and the pairs of those that never share a buffer.
    carried: tuple[int, set[tuple[int, int]]] | None = None
    operands: "tuple[HostTerm, ...]" = ()  # the numbers from which a call that was not followed computed it
    serial: int = field(default_factory=next_serial)


class HostTerm:
    """`op` is an LLVM operation (`add.nsw` if it cannot overflow), a comparison, or one of:

    const    `value` is the unsigned bit pattern
    symbol   `value` is an `Unknown`
    object   an address; `value` is a `Storage`
    offset   a pointer and a number of bytes
    of       a value that depends on its operands alone; `value` names the function
    concat   the bytes of its operands, lowest first
    """

    __slots__ = (
        *("__weakref__", "_origins", "args", "bits", "depth", "op", "value"),
        *("holds_address", "is_constant", "is_lost", "is_pointer"),
    )
    op: str
    bits: int
    args: tuple["HostTerm", ...]
    value: Any
    depth: int
    is_constant: bool
    is_lost: bool  # it depends on a lost unknown
    is_pointer: bool
    holds_address: bool  # it is a pointer, or was computed from one
    _origins: Origins | None

    def __new__(cls, op: str, bits: int, args: tuple["HostTerm", ...] = (), value: Any = None) -> "HostTerm":
        key = (op, bits, args, value)
        term = _interned.get(key)
        if term is None:
            term = _interned[key] = _made(op, bits, args, value)
        return term

    def __reduce__(self) -> tuple[Any, ...]:
        return HostTerm, (self.op, self.bits, self.args, self.value)

    @property
    def signed(self) -> int:
        """The value of a constant in two's complement."""
        return int(self.value - (self.value >> self.bits - 1 << self.bits))

    @property
    def origins(self) -> Origins:
        """Where it may point, if it is used as a pointer."""
        if self._origins is None:
            self._origins = _origins_of(self)
        return self._origins


def _made(op: str, bits: int, args: tuple[HostTerm, ...], value: Any) -> HostTerm:
    term = object.__new__(HostTerm)
    term.op, term.bits, term.args, term.value, term.is_constant = op, bits, args, value, op == "const"
    if op == "symbol":
        is_pointer, is_lost, term._origins = value.is_pointer, value.is_lost, value.origins
    else:
        is_pointer = op in ("object", "offset") or (op == "ite" and (args[1].is_pointer or args[2].is_pointer))
        is_lost, term._origins = op == "of" and value.startswith(FLOAT), None
    depth, holds_address = 0, is_pointer
    for arg in args:
        depth = arg.depth if arg.depth > depth else depth
        holds_address = holds_address or (bits > 1 and arg.holds_address)
        is_lost = is_lost or arg.is_lost
    term.depth, term.holds_address, term.is_pointer, term.is_lost = depth + 1, holds_address, is_pointer, is_lost
    return term


def _origins_of(term: HostTerm) -> Origins:
    if term.op == "object":
        return {term.value.origin: START}
    if term.op == "offset":
        return shifted(term.args[0].origins, offsets_of(term.args[1]))
    if term.op == "ite":
        return union(term.args[1].origins, term.args[2].origins)
    # A signed quotient is how C counts the elements between two pointers.
    if term.bits == 1 or term.op == "sdiv" or (term.op == "of" and term.value != "part"):
        return NOWHERE
    return at_any_offset(origin for arg in term.args for origin in arg.origins)


@lru_cache(maxsize=4096)
def constant(bits: int, value: int) -> HostTerm:
    return HostTerm("const", bits, (), value % (1 << bits))


def symbol(bits: int, unknown: Unknown) -> HostTerm:
    return _made("symbol", bits, (), unknown)


def lost(bits: int, name: str = "", origins: Origins = NOWHERE, is_pointer: bool = False) -> HostTerm:
    return symbol(bits, Unknown(name, origins, True, is_pointer))


def forgotten(term: HostTerm) -> HostTerm:
    """Any value, except that as a pointer it has the term's origins."""
    return lost(term.bits, "", term.origins, term.is_pointer)


def bounded(term: HostTerm) -> HostTerm:
    return term if term.depth <= MAX_DEPTH else forgotten(term)


def new_object(name: str, origin: Origin, size: HostTerm | None = None) -> HostTerm:
    return _made("object", 64, (), Storage(name, origin, next_serial(), size))


def global_object(name: str, is_on_device: bool = False) -> HostTerm:
    return HostTerm("object", 64, (), Storage(name, Origin("device" if is_on_device else "global", name)))


TRUE, FALSE, ZERO = constant(1, 1), constant(1, 0), constant(64, 0)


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


def split_pointer(pointer: HostTerm) -> tuple[HostTerm, HostTerm]:
    return (pointer.args[0], pointer.args[1]) if pointer.op == "offset" else (pointer, ZERO)


def as_pointer(value: HostTerm) -> HostTerm:
    """An integer as a base and an offset, where it is plain which is which. The driver's pointers are integers."""
    op = value.op.removesuffix(".nsw")
    if op in ("add", "sub"):
        for base, step in (value.args, value.args[::-1]) if op == "add" else (value.args,):
            is_count = not step.origins or step.op.removesuffix(".nsw") in ("mul", "shl", "zext", "sext")
            if is_count and not step.holds_address:
                return moved(as_pointer(base), step if op == "add" else binary("mul.nsw", step, constant(64, -1)))
    return value


def summands(offset: HostTerm) -> Counter[HostTerm]:
    """An offset as factors of 64-bit terms. The constant is the factor of ZERO."""
    found: Counter[HostTerm] = Counter()
    pending, opened = [(offset, 1)], 0
    while pending:
        term, factor = pending.pop()
        opened += 1
        if term.is_constant:
            found[ZERO] += factor * term.signed
        elif term.op in ("add.nsw", "sub.nsw", "sext") and opened < MAX_SUMMANDS and term.args[0].bits > 1:
            pending += zip(term.args, (factor, -factor if term.op == "sub.nsw" else factor), strict=False)
        elif term.op == "mul.nsw" and term.args[1].is_constant:
            pending.append((term.args[0], factor * term.args[1].signed))
        else:
            found[resize("sext", term, 64)] += factor
    return found


def total(factors: Mapping[HostTerm, int]) -> HostTerm:
    """The opposite of `summands`."""
    parts = (
        constant(64, factor) if term is ZERO else binary("mul.nsw", term, constant(64, factor))
        for term, factor in factors.items()
    )
    return reduce(lambda left, right: binary("add.nsw", left, right), parts, ZERO)


def difference(later: HostTerm, earlier: HostTerm) -> dict[HostTerm, int]:
    """Of two offsets, as `summands` gives it, without the factors that are zero."""
    found = summands(later)
    found.subtract(summands(earlier))
    return {term: factor for term, factor in found.items() if factor}


@lru_cache(maxsize=4096)
def offsets_of(offset: HostTerm) -> Offsets:
    """The values that an offset can have."""
    if offset.is_constant:
        return Offsets(offset.signed)
    if offset.op == "ite":
        return offsets_of(offset.args[1]).joined(offsets_of(offset.args[2]))
    found = START
    for term, factor in summands(offset).items():
        each = Offsets(1) if term is ZERO else offsets_of(term) if term.op == "ite" else None
        found = found.plus((each or Offsets(0, _power_dividing(term))).times(factor))
    return found


def _power_dividing(term: HostTerm, depth: int = 0) -> int:
    """A power of two that divides a term even if it wraps, as 256 does `(n + 255) / 256 * 256`."""
    op = term.op.removesuffix(".nsw")
    if term.is_constant:
        return int(term.value & -term.value) or 1 << term.bits
    if depth > 4 or op not in ("add", "sub", "mul", "and", "shl", "zext", "sext", "trunc"):
        return 1
    powers = [_power_dividing(arg, depth + 1) for arg in term.args]
    if op == "shl":
        return powers[0] << (int(term.args[1].value) if term.args[1].is_constant else 0)
    return prod(powers) if op == "mul" else max(powers) if op == "and" else min(powers)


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

"""Symbolic values of host code. Equal terms are one object, and constants are folded as terms are built."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

from raceproof.core.division import c_quotient, c_remainder

MAX_DEPTH = 60

_serials = count()
_interned: "WeakValueDictionary[tuple[Any, ...], Term]" = WeakValueDictionary()


class Term:
    """`op` is an LLVM operation (`add.nsw` if it cannot overflow), a comparison, or one of:

    const    `value` is the unsigned bit pattern
    symbol   an unknown; `value` is a name to show and a serial number
    object   the address of a variable or function; `value` is its LLVM name and a serial number
    offset   a pointer and a number of bytes
    of       a value that depends on its operands alone; `value` names the function
    concat   the bytes of its operands, lowest first
    """

    __slots__ = ("__weakref__", "args", "bits", "depth", "holds_address", "is_constant", "op", "value")
    op: str
    bits: int
    args: tuple["Term", ...]
    value: Any
    depth: int
    holds_address: bool
    is_constant: bool

    def __new__(cls, op: str, bits: int, args: tuple["Term", ...] = (), value: Any = None) -> "Term":
        key = (op, bits, args, value)
        term = _interned.get(key)
        if term is None:
            term = _interned[key] = _made(op, bits, args, value)
        return term

    def __reduce__(self) -> tuple[Any, ...]:
        # The process that loads it numbers its own symbols from zero too.
        value = (self.value[0], -abs(self.value[1]) - 1) if self.op == "symbol" else self.value
        return Term, (self.op, self.bits, self.args, value)

    @property
    def signed(self) -> int:
        """The value of a constant in two's complement."""
        return int(self.value - (self.value >> self.bits - 1 << self.bits))


def _made(op: str, bits: int, args: tuple[Term, ...], value: Any) -> Term:
    term = object.__new__(Term)
    term.op, term.bits, term.args, term.value, term.is_constant = op, bits, args, value, op == "const"
    depth, holds_address = 0, op == "object"
    for arg in args:
        depth = arg.depth if arg.depth > depth else depth
        holds_address = holds_address or (bits > 1 and arg.holds_address)
    term.depth, term.holds_address = depth + 1, holds_address
    return term


@lru_cache(maxsize=4096)
def constant(bits: int, value: int) -> Term:
    return Term("const", bits, (), value % (1 << bits))


def symbol(bits: int, name: str = "") -> Term:
    return _made("symbol", bits, (), (name, next(_serials)))


def variable(name: str) -> Term:
    return _made("object", 64, (), (name, next(_serials)))


def global_object(name: str) -> Term:
    return Term("object", 64, (), (name, None))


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


def binary(op: str, left: Term, right: Term) -> Term:
    name, bits = op.removesuffix(".nsw"), left.bits
    if bits == 1 and name in ("and", "or"):
        return all_of([left, right]) if name == "and" else any_of([left, right])
    if bits == 1 and name == "xor":
        return negation(left) if right is TRUE else compare("ne", left, right)
    if left.is_constant and name in ("add", "mul", "and", "or", "xor"):
        left, right = right, left
    if right.is_constant:
        if (name[1:] in ("div", "rem") and right.value == 0) or ("sh" in name and right.value >= bits):
            return symbol(bits)
        if left.is_constant:
            operands = (left.signed, right.signed) if name in ("sdiv", "srem", "ashr") else (left.value, right.value)
            return constant(bits, _FOLDS[name](*operands))
        if right.value == 0:
            return right if name in ("mul", "and") else left
        if right.value == 1 and name in ("mul", "sdiv", "udiv"):
            return left
    return Term(op, bits, (left, right))


def compare(predicate: str, left: Term, right: Term) -> Term:
    if predicate[1] == "g":
        predicate, left, right = predicate.replace("g", "l"), right, left
    if "offset" in (left.op, right.op) and split_pointer(left)[0] is split_pointer(right)[0]:
        return compare(predicate.replace("u", "s"), split_pointer(left)[1], split_pointer(right)[1])
    if left.is_constant and right.is_constant:
        operands = (left.signed, right.signed) if predicate[0] == "s" else (left.value, right.value)
        return constant(1, _TESTS[predicate[-2:]](*operands))
    if left is right:
        return constant(1, predicate[-2:] in ("eq", "le"))
    if predicate in ("eq", "ne"):
        left, right = (right, left) if left.is_constant else (left, right)
        if right.is_constant and right.value == 0:
            if left.op in ("zext", "sext"):
                return compare(predicate, left.args[0], constant(left.args[0].bits, 0))
            if left.bits == 1 or left.op == "object":
                holds = left if left.bits == 1 else TRUE
                return holds if predicate == "ne" else negation(holds)
        if right.is_constant and left.op == "ite" and any(arm.is_constant for arm in left.args[1:]):
            return choice(left.args[0], *(compare(predicate, arm, right) for arm in left.args[1:]))
    return Term(predicate, 1, (left, right))


@lru_cache(maxsize=4096)
def negation(term: Term) -> Term:
    if term.is_constant:
        return constant(1, not term.value)
    if term.op in COMPARISONS:
        return Term(_OPPOSITES[term.op], 1, term.args if term.op in ("eq", "ne") else term.args[::-1])
    return term.args[0] if term.op == "not" else Term("not", 1, (term,))


def all_of(terms: Iterable[Term]) -> Term:
    parts = dict.fromkeys(part for term in terms for part in conjuncts(term) if part is not TRUE)
    if FALSE in parts or any(negation(part) in parts for part in parts):
        return FALSE
    return Term("all", 1, tuple(parts)) if len(parts) > 1 else next(iter(parts), TRUE)


def any_of(terms: Iterable[Term]) -> Term:
    return negation(all_of(map(negation, terms)))


def conjuncts(term: Term) -> tuple[Term, ...]:
    return term.args if term.op == "all" else (term,)


def choice(condition: Term, if_true: Term, if_false: Term) -> Term:
    if condition.is_constant or if_true is if_false:
        return if_false if condition is FALSE else if_true
    if if_true.bits == 1:
        if if_true is TRUE or if_false is TRUE:
            return any_of([condition, if_false] if if_true is TRUE else [negation(condition), if_true])
        return any_of([all_of([condition, if_true]), all_of([negation(condition), if_false])])
    return Term("ite", if_true.bits, (condition, if_true, if_false))


def resize(op: str, term: Term, bits: int) -> Term:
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
    return resize(op, term.args[0], bits) if term.op == op else Term(op, bits, (term,))


def moved(pointer: Term, distance: Term) -> Term:
    if distance is ZERO:
        return pointer
    base, offset = split_pointer(pointer)
    offset = binary("add.nsw", offset, distance)
    return base if offset is ZERO else Term("offset", 64, (base, offset))


def split_pointer(pointer: Term) -> tuple[Term, Term]:
    return (pointer.args[0], pointer.args[1]) if pointer.op == "offset" else (pointer, ZERO)


def concatenation(parts: list[Term]) -> Term:
    return parts[0] if len(parts) == 1 else Term("concat", sum(part.bits for part in parts), tuple(parts))


def pieces(term: Term, offset: int = 0) -> Iterator[tuple[int, Term]]:
    """The parts of a concatenation, by their byte offsets."""
    for part in term.args if term.op == "concat" else (term,):
        yield offset, part
        offset += part.bits // 8


def bytes_of(cells: Mapping[int, Term], offset: int, size: int) -> Term:
    """What a load finds among cells that do not overlap. Bytes that none covers are unknown."""
    if (exact := cells.get(offset)) is not None and exact.bits == size * 8:
        return exact
    parts, done = [], offset
    for start, cell in sorted(cells.items()):
        low, high = max(start, offset), min(start + cell.bits // 8, offset + size)
        if low < high:
            parts += [symbol((low - done) * 8)] * (low > done) + [_slice(cell, low - start, high - low)]
            done = high
    return concatenation(parts + [symbol((offset + size - done) * 8)] * (done < offset + size))


def _slice(term: Term, offset: int, size: int) -> Term:
    if term.bits == size * 8:
        return term
    if term.is_constant:
        return constant(size * 8, term.value >> offset * 8)
    if term.op == "concat":
        return bytes_of(dict(pieces(term)), offset, size)
    if term.op == "ite":
        return choice(term.args[0], *(_slice(arm, offset, size) for arm in term.args[1:]))
    return Term("of", size * 8, (term, constant(64, offset)), "part")


def scalar(term: Term) -> Term:
    """A concatenation of constants, as one."""
    if term.op == "concat" and all(part.is_constant for part in term.args):
        return constant(term.bits, sum(part.value << offset * 8 for offset, part in pieces(term)))
    return term


def subterms(roots: Iterable[Term], stop: Callable[[Term], bool] = lambda _: False) -> list[Term]:
    """Each once, in a fixed order. It does not look inside those at which it is to stop."""
    found = list(dict.fromkeys(roots))
    seen = set(found)
    for term in found:
        for arg in () if stop(term) else term.args:
            if arg not in seen:
                seen.add(arg)
                found.append(arg)
    return found


def substitute(term: Term, replacements: dict[Term, Term]) -> Term:
    """The mapping also serves as the memo."""
    if term not in replacements:
        args = tuple(substitute(arg, replacements) for arg in term.args)
        replacements[term] = term if args == term.args else _rebuild(term, args)
    return replacements[term]


def _rebuild(term: Term, args: tuple[Term, ...]) -> Term:
    match term.op:
        case "ite":
            return choice(*args)
        case "not":
            return negation(*args)
        case "all":
            return all_of(args)
        case "offset":
            return moved(*args)
        case "zext" | "sext" | "trunc":
            return resize(term.op, args[0], term.bits)
        case op if op in COMPARISONS:
            return compare(op, *args)
        case op if op.removesuffix(".nsw") in ARITHMETIC:
            return binary(op, *args)
    return Term(term.op, term.bits, args, term.value)

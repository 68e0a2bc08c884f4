"""The values of host code, as expressions over unknowns. Integers wrap at their width, as the machine's do.

Equal terms are one object, and `build` makes terms of others. An unknown is either an *input*, which may
really have any value, or *lost*: it stands for a value that the program computes and the reader could not follow.
Both are left open in a proof, but only inputs may be chosen to confirm that two pointers share a buffer.
"""

from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count
from math import prod
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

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
    owner: str | None = None  # see `owners`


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
    filled_from: "HostTerm | None" = None  # its operands were given to such a call with the memory that this was in
    owner: str | None = None  # see `owners`
    is_computed: bool = False  # by code in sight or by a library, so it may take only a few of its values
    start: "HostTerm | None" = None  # for a number that a loop carries: what it is in the first round
    step: tuple[str, int] | None = None  # and what each round does to it, as `("add", -1)`
    is_enumerated: bool = False  # its type is an enum
    may_be_null: bool = False  # as well as in one of its origins
    serial: int = field(default_factory=next_serial)

    def sources(self) -> "list[HostTerm]":
        links = (self.former, self.slot and self.slot.offset, self.filled_from, self.start)
        return [*self.operands, *(each for each in links if isinstance(each, HostTerm))]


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
        is_lost = op == "of" and (value.startswith(FLOAT) or (value == "part" and args[0].op != "symbol"))
        term._origins = None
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
    return symbol(term.bits, Unknown("", term.origins, True, term.is_pointer, may_be_null=may_be_null(term)))


@lru_cache(maxsize=4096)
def may_be_null(pointer: HostTerm) -> bool:
    """Whether the program may have set it so. An input and an allocation are taken to point somewhere."""
    base = split_pointer(pointer)[0]
    if base.op == "ite":
        return may_be_null(base.args[1]) or may_be_null(base.args[2])
    return base.value.may_be_null if base.op == "symbol" else base is ZERO


def bounded(term: HostTerm) -> HostTerm:
    return term if term.depth <= MAX_DEPTH else forgotten(term)


def new_object(name: str, origin: Origin, size: HostTerm | None = None, owner: str | None = None) -> HostTerm:
    return _made("object", 64, (), Storage(name, origin, next_serial(), size, owner))


def global_object(name: str, is_on_device: bool = False) -> HostTerm:
    return HostTerm("object", 64, (), Storage(name, Origin("device" if is_on_device else "global", name)))


TRUE, FALSE, ZERO = constant(1, 1), constant(1, 0), constant(64, 0)


def split_pointer(pointer: HostTerm) -> tuple[HostTerm, HostTerm]:
    return (pointer.args[0], pointer.args[1]) if pointer.op == "offset" else (pointer, ZERO)


def summands(offset: HostTerm) -> Counter[HostTerm]:
    """An offset as factors of terms, each read as signed. The constant is the factor of ZERO."""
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
            found[term] += factor
    return found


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

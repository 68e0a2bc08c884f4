"""What a register or a word of memory holds while a whole block is run.

A sum is kept by the ends of its ranges: with `P(j)` for the sum of some data over the threads before `j`, thread 5's
own is `P(6) - P(5)`. Adding neighbouring ranges cancels the inner ends, so the sums of a scan stay short.
"""

from collections import Counter
from enum import IntEnum
from typing import NamedTuple

from raceproof.ir.folding import signed_value
from raceproof.ir.target import WARP_SIZE
from raceproof.ir.values import Address, Constant, Register

_MAX_ENDS = 24


class Spread(IntEnum):
    """The threads within which a value is the same."""

    BLOCK = 0
    WARP = 1
    THREAD = 2

    def unit_of(self, thread: int) -> int:
        return (0, thread // WARP_SIZE, thread)[self]


class Data(NamedTuple):
    """A whole register that is unknown. `origin` is the register that first held it."""

    origin: Register
    spread: Spread


class Total(NamedTuple):
    """`constant` plus each `P(end)` of some data times its coefficient, modulo the register's width."""

    ends: frozenset[tuple[tuple[Data, int], int]]
    constant: int = 0


Content = Constant | Address | Total | None  # of one thread; None is unknown
Held = Data | Constant | Address | dict[int, Content]  # by all active threads


def own_part(data: Data, thread: int) -> Total:
    unit = data.spread.unit_of(thread)
    return Total(frozenset([((data, unit + 1), 1), ((data, unit), -1)]))


def as_total(content: Content) -> Total | None:
    if isinstance(content, Constant):
        return Total(frozenset(), signed_value(content))
    return content if isinstance(content, Total) else None


def added(left: Content, right: Content, sign: int) -> Total | None:
    one, other = as_total(left), as_total(right)
    if one is None or other is None:
        return None
    ends = Counter(dict(one.ends))
    for end, coefficient in other.ends:
        ends[end] += sign * coefficient
    kept = frozenset(each for each in ends.items() if each[1])
    return Total(kept, one.constant + sign * other.constant) if len(kept) <= _MAX_ENDS else None


def has_totals(held: Held) -> bool:
    return isinstance(held, dict) and any(isinstance(each, Total) for each in held.values())


def spread_of(held: Held) -> Spread:
    if isinstance(held, Data):
        return held.spread
    contents = set(held.values()) if isinstance(held, dict) else {held}
    return Spread.BLOCK if len(contents) == 1 and None not in contents else Spread.THREAD

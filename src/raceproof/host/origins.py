"""Where a pointer may point: a set of origins, each with the offsets that the pointer may have in it.

    float *p = a;
    while (more()) p = rare() ? b : p + 4;      // afterwards p is in `a` or `b`, at a multiple of 16 bytes

Every value of host code has such a set, and a value that is computed from others, or that replaces others when they
are forgotten, inherits theirs. Two pointers whose sets do not meet are therefore in different buffers.

An origin may stand for many buffers, such as all that one call of `cudaMalloc` gives in a loop. So origins can show
that pointers are apart, and never that they are together.
"""

from collections.abc import Hashable, Iterable, Mapping
from functools import lru_cache
from math import gcd
from typing import Literal, NamedTuple

MAX_PATH = 3


class Offsets(NamedTuple):
    """The byte offsets `start + k * step`, for every integer k."""

    start: int
    step: int = 0

    def plus(self, other: "Offsets", sign: int = 1) -> "Offsets":
        return _offsets(self.start + sign * other.start, gcd(self.step, other.step))

    def times(self, factor: int) -> "Offsets":
        return _offsets(self.start * factor, abs(self.step * factor))

    def joined(self, other: "Offsets") -> "Offsets":
        return _offsets(self.start, gcd(self.step, other.step, self.start - other.start))

    def overlaps(self, size: int, other: "Offsets", other_size: int) -> bool:
        """Whether so many bytes at one of these offsets can share a byte with so many at one of the others."""
        gap, step = other.start - self.start, gcd(self.step, other.step)
        return gap % step < size or -gap % step < other_size if step else -other_size < gap < size


def _offsets(start: int, step: int) -> Offsets:
    return Offsets(start % step if step else start, step)


START, ANY_OFFSET = Offsets(0), Offsets(0, 1)

OriginKind = Literal[
    "variable",  # on the stack
    "global",  # a variable or function of the host
    "device",  # a `__device__` or `__managed__` variable
    "allocation",
    "handle",  # a stream, an event or the like
    "input",  # a parameter of the function at which reading starts
    "record",  # any struct of one type, as functions leave it to each other
    "unseen",  # what a function with no body returned
    "joined",  # a buffer that two inputs may share
    "replaced",
    "anywhere",
]


class Origin(NamedTuple):
    """A variable or buffer. With a path, it is the buffer to which a field pointed before the code that was read ran.

    `Origin("input", 0, (Offsets(8),))` is the target of the pointer that is 8 bytes into the first parameter's struct.
    """

    kind: OriginKind
    name: Hashable
    path: tuple[Offsets, ...] = ()
    last: Offsets | None = None  # if given, any number of further fields follow the path, and then this one

    @property
    def is_foreign(self) -> bool:
        """Whether it was made by code that was not read, which may still hold its address."""
        return bool(self.path or self.last) or self.kind in FOREIGN_KINDS

    @property
    def is_buffer(self) -> bool:
        """Whether a kernel can be given it by way of a pointer that was lost."""
        return bool(self.path or self.last) or self.kind not in ("variable", "global", "handle")

    def field(self, at: Offsets) -> "Origin":
        if self in _BOUNDLESS:
            return self
        if at == ANY_OFFSET:
            return self.beyond()
        is_long = self.last or len(self.path) == MAX_PATH
        return self._replace(last=at) if is_long else self._replace(path=(*self.path, at))

    def beyond(self) -> "Origin":
        """All that its fields lead to."""
        return self if self in _BOUNDLESS else Origin(self.kind, self.name, self.path, ANY_OFFSET)

    def meets(self, other: "Origin") -> bool:
        """For two of one kind and name."""
        for ours, theirs in zip(self.path, other.path, strict=False):
            if ours != theirs and not ((ours.step or theirs.step) and ours.overlaps(1, theirs, 1)):
                return False
        if self.last and other.last:
            return self.last.overlaps(1, other.last, 1)
        deep, plain = (self, other) if self.last else (other, self)
        if deep.last is None:
            return len(self.path) == len(other.path)
        return len(plain.path) > len(deep.path) and deep.last.overlaps(1, plain.path[-1], 1)


FOREIGN_KINDS = frozenset(("input", "unseen", "joined", "replaced", "anywhere"))
# Marks a pointer that code out of sight may have moved, or replaced by a buffer of its own. It meets nothing.
REPLACED = Origin("replaced", None)
ANYWHERE = Origin("anywhere", None)  # meets every buffer
ALL_JOINED = Origin("joined", None)  # that of every input, where nothing is known of how they are related
_BOUNDLESS = (ANYWHERE, REPLACED, ALL_JOINED)  # what these lead to is what they are

Origins = Mapping[Origin, Offsets]  # never changed in place
NOWHERE: Origins = {}


@lru_cache(maxsize=4096)
def is_definite(origin: Origin) -> bool:
    """Two such origins meet only if they are equal."""
    return not origin.last and not any(at.step for at in origin.path)


def union(first: Origins, second: Origins) -> Origins:
    """`first` itself if the second adds nothing to it."""
    if not first or first is second:
        return second or first
    if second.items() <= first.items():
        return first
    if first.items() <= second.items():
        return second
    added = {
        origin: joined
        for origin, offsets in second.items()
        if (known := first.get(origin)) != offsets and (joined := known.joined(offsets) if known else offsets) != known
    }
    return {**first, **added} if added else first


def shifted(origins: Origins, by: Offsets) -> Origins:
    return origins if by == START else {origin: offsets.plus(by) for origin, offsets in origins.items()}


def at_any_offset(origins: Iterable[Origin]) -> Origins:
    return dict.fromkeys(origins, ANY_OFFSET)


def distance(first: Origins, second: Origins) -> Offsets | None:
    """How far the second pointer may be after the first, if they are in one buffer. None if they cannot be."""
    if any(at.step == 1 and origin in second and origin != REPLACED for origin, at in first.items()):
        return ANY_OFFSET
    found = None
    candidates: dict[Hashable, list[Origin]] = {}
    for ours in first:
        candidates.setdefault(ours.name, []).append(ours)
    for theirs, offsets in second.items():
        for ours in candidates.get(theirs.name, ()):
            if ours.kind == theirs.kind != "replaced" and (ours == theirs or ours.meets(theirs)):
                gap = offsets.plus(first[ours], -1)
                found = found.joined(gap) if found else gap
                if found.step == 1:
                    return found
    return found

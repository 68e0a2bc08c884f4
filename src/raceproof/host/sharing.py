"""Which of a launch's pointers lie in one buffer, and how far apart.

    k<<<...>>>(a, a + n, n);        // `out` is `n * 4` bytes after `in`

Pointers with one base are at a known distance. Pointers with different bases that may still share a buffer give
*guesses*: ways to put them into one. A launch is checked with them apart, and under each guess. A race under a guess
is never confirmed.
"""

from collections.abc import Iterator
from itertools import combinations
from math import gcd
from typing import NamedTuple

from raceproof.host import build, terms, walks
from raceproof.host.aliasing import possible_distance
from raceproof.host.origins import Offsets, Origin
from raceproof.host.terms import HostTerm, Unknown
from raceproof.ir.kernel import Kernel, Parameter

MAX_GUESSES = 6
UNREAD_DISTANCE = "distance"


class Displacement(NamedTuple):
    """A pointer argument that lies in the buffer of another, `constant + scale * argument` bytes after it."""

    pointer: str
    anchor: str
    constant: int
    scale: int = 0

    @property
    def argument(self) -> str:
        """What the distance is called, if it varies."""
        return f"{self.pointer}_offset"


def variable_named(origin: Origin, kernel: Kernel) -> str | None:
    """The `__device__` or `__managed__` variable that an origin is, if the kernel also uses it by name."""
    symbol = str(origin.name) if origin.kind == "device" and not origin.is_foreign else ""
    for allocation in kernel.allocations if symbol else ():
        is_named = allocation.symbol.partition(".")[0] == symbol.partition(".")[0]  # a static one may have a suffix
        if is_named and allocation.space in ("global", "constant") and not allocation.is_argument:
            return allocation.name
    return None


def guesses(alignments: dict[HostTerm, int], pairs: list[tuple[HostTerm, HostTerm]]) -> list[dict[HostTerm, HostTerm]]:
    """Replacements for some bases, which together cover all ways in which these pairs of them can share buffers."""
    bases = [base for base in alignments if any(base in pair for pair in pairs)]
    distances = {pair: possible_distance(*pair) for both in pairs for pair in (both, both[::-1])}
    if all(each and not each.step for each in distances.values()):
        found = []
        for groups in _groupings(bases, set(distances)):
            found.append(
                {
                    base: build.moved(group[0], terms.constant(64, distances[group[0], base].start))  # type: ignore[union-attr]
                    for group in groups
                    for base in group[1:]
                }
            )
            if len(found) > MAX_GUESSES + 1 or not all(_is_rigid(group, distances) for group in groups):
                break
        else:
            return [each for each in found if each]
    # At a distance that is left open, pointers may also be too far apart to meet.
    anchors = {base: base for base in bases}
    for first, second in pairs:
        kept, gone = sorted((anchors[first], anchors[second]), key=bases.index)
        anchors = {base: kept if anchor is gone else anchor for base, anchor in anchors.items()}
    steps = {base: terms.constant(64, gcd(alignments[base], alignments[anchor])) for base, anchor in anchors.items()}
    return [
        {
            base: build.moved(anchor, build.binary("mul.nsw", terms.symbol(64, Unknown(UNREAD_DISTANCE)), steps[base]))
            for base, anchor in anchors.items()
            if base is not anchor
        }
    ]


def _groupings(bases: list[HostTerm], pairs: set[tuple[HostTerm, HostTerm]]) -> Iterator[list[list[HostTerm]]]:
    """Each way to sort the bases into buffers."""
    if not bases:
        yield []
        return
    for groups in _groupings(bases[:-1], pairs):
        yield [*groups, [bases[-1]]]
        for group in groups:
            if all((member, bases[-1]) in pairs for member in group):
                yield [[*each, bases[-1]] if each is group else each for each in groups]


def _is_rigid(group: list[HostTerm], distances: dict[tuple[HostTerm, HostTerm], Offsets | None]) -> bool:
    """Whether the distances from its first member imply the others."""
    start = {base: 0 if base is group[0] else distances[group[0], base].start for base in group}  # type: ignore[union-attr]
    return all(distances[one, two] == (start[two] - start[one], 0) for one, two in combinations(group, 2))


def is_unread(distance: HostTerm) -> bool:
    """Whether a distance is a guess, which stands for any."""
    return any(
        each.op == "symbol" and each.value.name == UNREAD_DISTANCE and each.is_lost
        for each in walks.subterms([distance])
    )


def share_buffer(
    pointers: list[tuple[Parameter, HostTerm]], variable: str | None
) -> tuple[list[tuple[str, ...]], list[tuple[Displacement, HostTerm]]]:
    """Those at the first one's address, and the others with the part of their distance from it that varies."""

    def simplicity(pointer: tuple[Parameter, HostTerm]) -> tuple[bool, int, int]:
        parts = terms.summands(pointer[1])
        return is_unread(pointer[1]), len(parts.keys() - {terms.ZERO}), parts[terms.ZERO]

    first, start = min(pointers, key=simplicity)
    anchor, start = (variable, terms.ZERO) if variable else (first.name, start)
    same, shifted = [anchor], []
    for parameter, offset in pointers:
        difference = build.difference(offset, start)
        constant = difference.pop(terms.ZERO, 0)
        scale = gcd(*difference.values())
        if constant or scale or variable:
            distance = build.total({term: factor // scale for term, factor in difference.items()})
            shifted.append((Displacement(parameter.name, anchor, constant, scale), distance))
        elif parameter.name != anchor:
            same.append(parameter.name)
    return [tuple(same)] if len(same) > 1 else [], shifted

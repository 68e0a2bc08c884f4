"""What is known at one point of host code: the cells of memory, by region, and the facts of the way there."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

from raceproof.host import build, layouts, terms
from raceproof.host.terms import HostTerm

Cells = Mapping[int, HostTerm]  # by byte offset; never changed in place, so that states can share them


@dataclass
class HostState:
    memory: dict[HostTerm, Cells]  # by region
    facts: tuple[HostTerm, ...] = ()  # the outcome of each branch on the way here

    def given(self, fact: HostTerm) -> "HostState | None":
        """A copy in which the fact holds, if it can."""
        fresh = tuple(part for part in build.conjuncts(fact) if part is not terms.TRUE and part not in self.facts)
        if fact is terms.FALSE or any(build.negation(part) in self.facts for part in fresh):
            return None
        return HostState(dict(self.memory), self.facts + fresh)


@lru_cache(maxsize=4096)
def locate(pointer: HostTerm) -> tuple[HostTerm, int]:
    """The region that a pointer is in, and its offset there."""
    base, offset = terms.split_pointer(pointer)
    if offset.is_constant:
        return base, offset.signed
    parts = terms.summands(offset)
    constant = parts.pop(terms.ZERO, 0)
    return build.moved(base, build.total(parts)), constant


def size_of(cell: HostTerm) -> int:
    return max(cell.bits // 8, 1)


def set_cells(state: HostState, region: HostTerm, cells: Cells) -> None:
    if not cells:
        state.memory.pop(region, None)
    elif cells != state.memory[region]:
        state.memory[region] = cells


def gaps(cells: Cells, start: int, stop: int) -> Iterator[tuple[int, int]]:
    """The stretches that no cell covers, cut at each multiple of 8 so that each pointer is a term of its own."""
    inside = sorted((at, at + size_of(cell)) for at, cell in cells.items() if start - size_of(cell) < at < stop)
    first = start
    for low, high in [*inside, (stop, stop)]:
        while start < low:
            end = low if stop - first <= 8 else min(low, start + 8 - start % 8)
            yield start, end
            start = end
        start = max(start, high)


def overwritten(cells: Cells, offset: int, value: HostTerm) -> Cells:
    end = offset + value.bits // 8
    if (old := cells.get(offset)) is not None and old.bits == value.bits and value.op != "concat":
        return {**cells, offset: value}
    kept = {}
    for start, cell in cells.items():
        stop = start + cell.bits // 8
        if stop <= offset or end <= start:
            kept[start] = cell
            continue
        if start < offset:
            kept[start] = layouts.bytes_of(cells, start, offset - start)
        if end < stop:
            kept[end] = layouts.bytes_of(cells, end, stop - end)
    kept.update(layouts.pieces(value, offset))
    return kept

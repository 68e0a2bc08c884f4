"""The terms of host code as runs of bytes, which loads and copies cut up and join."""

from collections.abc import Iterator, Mapping

from raceproof.host.build import choice
from raceproof.host.terms import HostTerm, constant, lost


def concatenation(parts: list[HostTerm]) -> HostTerm:
    return parts[0] if len(parts) == 1 else HostTerm("concat", sum(part.bits for part in parts), tuple(parts))


def pieces(term: HostTerm, offset: int = 0) -> Iterator[tuple[int, HostTerm]]:
    """The parts of a concatenation, by their byte offsets."""
    for part in term.args if term.op == "concat" else (term,):
        yield offset, part
        offset += part.bits // 8


def bytes_of(cells: Mapping[int, HostTerm], offset: int, size: int) -> HostTerm:
    """What a load finds among cells that do not overlap. Bytes that none covers are unknown."""
    if (exact := cells.get(offset)) is not None and exact.bits == size * 8:
        return exact
    parts, done = [], offset
    for start, cell in sorted(cells.items()):
        low, high = max(start, offset), min(start + cell.bits // 8, offset + size)
        if low < high:
            parts += ([lost((low - done) * 8)] if low > done else []) + [_slice(cell, low - start, high - low)]
            done = high
    return concatenation(parts + ([lost((offset + size - done) * 8)] if done < offset + size else []))


def _slice(term: HostTerm, offset: int, size: int) -> HostTerm:
    if term.bits == size * 8:
        return term
    if term.is_constant:
        return constant(size * 8, term.value >> offset * 8)
    if term.op == "concat":
        return bytes_of(dict(pieces(term)), offset, size)
    if term.op == "ite":
        return choice(term.args[0], *(_slice(arm, offset, size) for arm in term.args[1:]))
    return HostTerm("of", size * 8, (term, constant(64, offset)), "part")


def scalar(term: HostTerm) -> HostTerm:
    """A concatenation of constants, as one."""
    if term.op == "concat" and all(part.is_constant for part in term.args):
        return constant(term.bits, sum(part.value << offset * 8 for offset, part in pieces(term)))
    return term

"""Which of a launch's pointers lie in one buffer, and how far apart."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from math import gcd
from typing import NamedTuple

from raceproof.host import terms
from raceproof.host.integers import MAX_SIZE
from raceproof.host.provenance import is_unread
from raceproof.host.terms import Term
from raceproof.ir.kernel import Kernel, Parameter

MAX_CHOICES = 4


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


def shared_by_reading(pointers: list[Term], reading: Mapping[Term, Term]) -> dict[Term, Term]:
    """The part of a reading under which pointers may share a buffer.

    Arrays that were cut from one arena, by sizes that have since been forgotten, count as separate.
    """
    cuts: dict[Term, list[tuple[Term, frozenset[tuple[Term, int]]]]] = defaultdict(list)  # by buffer
    for pointer in pointers:
        written = _summands(terms.split_pointer(pointer)[1])
        for base, offset in _alternatives(reading.get(pointer, pointer), MAX_CHOICES):
            cut = Counter[Term]() if is_unread(offset) else _summands(offset)
            cut.subtract(written)
            cuts[base].append(
                (pointer, frozenset(each for each in cut.items() if each[0] is not terms.ZERO and each[1]))
            )
    sharing, separate = set[Term](), set[Term]()
    for base, found in cuts.items():
        if not base.is_constant and (len(found) > 1 or base.op == "object"):
            (separate if len({cut for _, cut in found}) > 1 else sharing).update(pointer for pointer, _ in found)
    return {pointer: reading[pointer] for pointer in sharing - separate if pointer in reading}


def _alternatives(pointer: Term, choices: int) -> Iterator[tuple[Term, Term]]:
    base, offset = terms.split_pointer(pointer)
    if base.op == "ite" and choices:
        for arm in base.args[1:]:
            yield from _alternatives(terms.moved(arm, offset), choices - 1)
    else:
        yield base, offset


def variable_named(buffer: Term, kernel: Kernel) -> str | None:
    """The `__device__` or `__managed__` variable that a buffer is, if the kernel also uses it by name."""
    symbol = buffer.value[0] if buffer.op == "object" and buffer.value[1] is None else ""
    for allocation in kernel.allocations:
        name = allocation.name.rpartition("::")[2]
        is_named = symbol == name or symbol.removesuffix("E").endswith(f"{len(name)}{name}")
        if is_named and allocation.space in ("global", "constant") and not allocation.is_argument:
            return allocation.name
    return None


def share_buffer(
    pointers: list[tuple[Parameter, Term]], variable: str | None
) -> tuple[list[tuple[str, ...]], list[tuple[Displacement, Term]]]:
    """Those at the first one's address, and the others with the part of their distance from it that varies."""
    sums = [(parameter.name, _summands(offset)) for parameter, offset in pointers]
    anchor, origin = min(sums, key=lambda each: (len(each[1].keys() - {terms.ZERO}), each[1][terms.ZERO]))
    anchor, origin = (variable, Counter()) if variable else (anchor, origin)
    same, shifted = [anchor], []
    for name, summands in sums:
        difference = {term: factor for term in {**summands, **origin} if (factor := summands[term] - origin[term])}
        constant = difference.pop(terms.ZERO, 0)
        scale, distance = gcd(*difference.values()), terms.ZERO
        for term, factor in difference.items():
            multiple = terms.binary("mul.nsw", term, terms.constant(64, factor // scale))
            distance = terms.binary("add.nsw", distance, multiple)
        if constant or scale or variable:
            shifted.append((Displacement(name, anchor, constant, scale), distance))
        elif name != anchor:
            same.append(name)
    return [tuple(same)] if len(same) > 1 else [], shifted


def _summands(term: Term) -> Counter[Term]:
    """An offset as factors of 64-bit terms. The constant is the factor of ZERO."""
    found: Counter[Term] = Counter()
    pending = [(term, 1)]
    while pending:
        term, factor = pending.pop()
        if term.is_constant:
            found[terms.ZERO] += factor * term.signed
        elif term.op in ("add.nsw", "sub.nsw", "sext") and len(pending) < MAX_SIZE and term.depth < 16:
            pending += zip(term.args, (factor, -factor if term.op == "sub.nsw" else factor), strict=False)
        elif term.op == "mul.nsw" and term.args[1].is_constant:
            pending.append((term.args[0], factor * term.args[1].signed))
        else:
            found[terms.resize("sext", term, 64)] += factor
    return found

"""Groups accesses that one query can rule out together, as unrolled code has them by the hundred.

    c[row + 0] = x;  c[row + 4] = y;  c[row + 8] = z;

These become one access at `row + 4 * k`, for any `k` from 0 to 2. It covers each member, and no synchronisation stands
between the members, so if it cannot race then none of them can. If it can, each member is asked about alone.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import gcd
from typing import NamedTuple

from raceproof.smt.booleans import all_of, conjuncts
from raceproof.smt.polynomials import is_uniform
from raceproof.smt.terms import ONE, ZERO, Symbol, Term, combine, constant_part, monomials, variable
from raceproof.static.checks.tile_groups import joined_tile
from raceproof.static.protocol.events import Marker, Meeting, MemoryAccess, Protocol


class AccessGroup(NamedTuple):
    """Like accesses with no synchronisation between them, at multiples of one step from each other."""

    members: list[MemoryAccess]
    joined: MemoryAccess  # one access that may be any of them


def access_groups(protocol: Protocol) -> Iterator[AccessGroup]:
    statements: dict[tuple[object, object], list[MemoryAccess]] = {}
    stretch = 0
    for event in protocol.events:
        stretch += isinstance(event, Meeting | Marker)
        if isinstance(event, MemoryAccess):
            shape = (event.mode, event.writes, event.size, event.atomicity, event.completion, event.tile)
            operation = event.instruction if event.is_operation else None
            kind = (shape, event.non_coherent, event.owner, operation, event.allocation, event.loops, stretch)
            statements.setdefault((kind, event.instruction.location), []).append(event)
    groups: dict[object, list[MemoryAccess]] = {}
    for (common, _), members in statements.items():
        places = [(_own_part(each.offset), each.guard) for each in members]
        if len(set(places)) > 1 and (joined := joined_tile(members)):
            yield AccessGroup(members, joined)
            continue
        for place, member in zip(places, members, strict=True):
            groups.setdefault((common, place), []).append(member)
    for members in groups.values():
        if group := _in_line(members):
            yield group
            continue
        rows: dict[Term, list[MemoryAccess]] = {}
        for touch in members:
            rows.setdefault(touch.offset - constant_part(touch.offset), []).append(touch)
        yield from filter(None, map(_in_line, rows.values()))


def _own_part(offset: Term) -> Term:
    """Without the constant, and the terms that are made of sizes and arguments alone."""
    return combine(
        (monomial, scale)
        for monomial, scale in monomials(offset)
        if monomial.has_applications or not is_uniform(monomial)
    )


def _direction(gap: Term) -> tuple[Term, int]:
    """The smallest step of which the gap is a multiple, and that multiple."""
    scales = [*(scale for _, scale in monomials(gap)), constant_part(gap)]
    multiple = gcd(*scales) * (1 if scales[0] > 0 else -1)
    return combine([(part, scale // multiple) for part, scale in monomials(gap)], scales[-1] // multiple), multiple


def _in_line(members: list[MemoryAccess]) -> AccessGroup | None:
    first = members[0]
    gaps = [_direction(gap) for member in members if (gap := member.offset - first.offset) is not ZERO]
    steps = {step for step, _ in gaps} or {ONE}
    if len(steps) > 1:
        return None
    multiples = sorted({0, *(multiple for _, multiple in gaps)})
    stride = gcd(*multiples) or 1
    places = tuple((multiple - multiples[0]) // stride for multiple in multiples)
    which = variable(Symbol("member", "auxiliary", 0, places[-1], choices=places if len(places) <= places[-1] else ()))
    fits = [part for part in conjuncts(first.fits) if all(part in conjuncts(member.fits) for member in members)]
    offset = first.offset + steps.pop() * (which * stride + multiples[0])
    return AccessGroup(members, replace(first, offset=offset, fits=all_of(*fits)))

"""Infers how long an array has to be.

    if (row < rows) for (c = 0; c < cols; c++) s += x[row * cols + c];     // length(x) >= rows * cols
    y[i] = table[ids[i] * width + c];                                      // range(ids, 0, length(table) / width)

The length is an upper bound from `inequalities` on the end of each access, so it needs no further proof. An index that
is read from an input array is bounded by an unknown limit, for which the bound is then solved.
"""

from collections.abc import Iterator
from typing import NamedTuple

from raceproof.core.expression import ArrayFact, Expression, Number, Operation, length_of
from raceproof.ir.lengths import element_bytes
from raceproof.ir.values import Allocation
from raceproof.smt.arithmetic import floor_divide, quotient
from raceproof.smt.polynomials import exact_ratio, slope_in
from raceproof.smt.rewriting import at
from raceproof.smt.terms import ONE, Symbol, Term, constant, constant_part, monomials, variable
from raceproof.static.memory.indices import at_least_quotient, atoms_of, is_fixed, slope, typical_value
from raceproof.static.memory.inequalities import NO_NEEDS, Ceiling, Needs
from raceproof.static.memory.phrasing import phrased
from raceproof.static.memory.reasoning import Leniency, Reasoner, View
from raceproof.static.protocol.events import MemoryAccess

_MAX_BOUNDS = 4  # on one array's length
# A bound with a number this large comes from the limit of a type, and not from the kernel.
_HUGE = 500_000_000


class NeededLengths(NamedTuple):
    """An array is long enough if it has each of these numbers of bytes, and the rest holds."""

    ends: list[Term]
    ranges: list[ArrayFact]
    needs: Needs


def in_elements(end: Term, allocation: Allocation) -> Term:
    unit = element_bytes(allocation)
    return at_least_quotient(end + (unit - 1), unit)


def length_at_least(allocation: Allocation, end: Term) -> Expression | None:
    count = phrased(in_elements(end, allocation))
    return None if count is None else Operation(">=", (length_of(allocation.name), count))


def footprint_of(touches: list[MemoryAccess], reasoner: Reasoner, end: Term | None = None) -> NeededLengths | None:
    """None if it has no simple form. The accesses are to one array, and `end` is its size in bytes if that is known."""
    allocation = touches[0].allocation
    reaches: list[tuple[View, Ceiling]] = []
    for touch in touches:
        found = _reaches(touch, reasoner, Leniency.SIGNS, end)
        if any(view.has_wraps for view in reasoner.views(touch, Leniency.SIGNS)):
            other = _reaches(touch, reasoner, Leniency.FITTING, end)
            found = other if found is None or (other is not None and _extent(other) < _extent(found)) else found
        if found is None:
            return None
        reaches += found
    ends: list[Term] = []
    ranges: list[ArrayFact] = []
    needs, seen = NO_NEEDS, list[Term]()
    for view, ceiling in sorted(reaches, key=lambda reach: -typical_value(reach[1].term)):
        needs |= view.needs | ceiling.needs
        if any((ceiling.term - each).high <= 0 for each in seen):
            continue
        seen.append(ceiling.term)
        gather = _Gather(view, ceiling, reasoner)
        if not gather.solve(allocation, end):
            return None
        ranges += gather.ranges
        needs |= gather.needs
        if gather.end and gather.end not in ends and gather.end.high > 0:
            covered = (view.facts.not_positive(gather.end - each) for each in ends)
            more = next((each for each in covered if each is not None), None)
            needs |= more or NO_NEEDS
            ends += [gather.end] * (more is None)
    is_simple = len(ends) <= _MAX_BOUNDS and all(length_at_least(allocation, each) for each in ends)
    return NeededLengths(ends, ranges, needs) if is_simple else None


def is_near(footprint: NeededLengths, end: Term) -> bool:
    """Whether it passes this end only as a missing guard does. A further dimension would at least double the length."""
    sizes = {each for bound in footprint.ends for each in bound.variables if each.symbol.role != "size"}
    is_small = all(typical_value(each) < 2 * typical_value(end) for each in footprint.ends)
    return is_small and sizes <= end.variables and not footprint.ranges


def _extent(reaches: list[tuple[View, Ceiling]]) -> int:
    return max((typical_value(ceiling.term) for _, ceiling in reaches), default=0)


def _reaches(
    touch: MemoryAccess, reasoner: Reasoner, leniency: Leniency, end: Term | None
) -> list[tuple[View, Ceiling]] | None:
    given = (abs(each) for each in reasoner.symbols.launch.arguments.values() if isinstance(each, int))
    limit = max(_HUGE, *(each + each // 8 for each in given), 0) * element_bytes(touch.allocation)
    limit, found = max(limit, constant_part(end) if end else 0), []
    for view in reasoner.views(touch, leniency):
        ceilings = view.facts.ceilings(view.offset + view.size)
        ceiling = next((each for each in ceilings if _is_plain(each.term, limit)), None)
        if ceiling is None:
            return None
        found.append((view, ceiling))
    return found


def _is_plain(bound: Term, limit: int) -> bool:
    """Whether a person could have written it."""
    numbers = (*(scale for _, scale in monomials(bound)), constant_part(bound))
    return max(map(abs, numbers)) <= limit and phrased(bound) is not None


class _Gather:
    """Takes the unknown limits of index arrays out of a bound."""

    def __init__(self, view: View, ceiling: Ceiling, reasoner: Reasoner) -> None:
        self.end: Term | None = ceiling.term
        self.needs = ceiling.needs
        self.ranges: list[ArrayFact] = []
        self._view = view
        self._limits = {limit: array for array, limit in reasoner.limits.items() if limit in ceiling.term.variables}

    def solve(self, allocation: Allocation, known_end: Term | None) -> bool:
        for limit, array in list(self._limits.items()):
            if self.end and (width := next(self._widths(array), None)) and self._limit(array, width):
                self.end = at(self.end, limit, width)
                del self._limits[limit]
        if len(self._limits) != 1 or self.end is None:
            return not self._limits
        ((limit, array),) = self._limits.items()
        unit, growth = element_bytes(allocation), slope_in(self.end, limit)
        if growth is None:
            return False
        rows, step = growth
        # As in `bits[id / 32]`, several values may share a row.
        per_row = rows.args[1] if rows.op == "//" and rows.args[1].is_constant else ONE
        if rows is not floor_divide(limit + per_row - 1, per_row):
            return False
        rest = self.end - step * rows
        length = variable(Symbol(length_of(allocation.name).name, "argument", 0, 1 << 47))
        room = (known_end if known_end and phrased(known_end) else length * unit) - rest
        positive = self._view.facts.not_positive(-step + 1)
        if positive is None:
            return False
        common = next((size for size in (unit, 1) if exact_ratio(room, constant(size)) and step.stride % size == 0), 1)
        room, step = (exact_ratio(each, constant(common)) or each for each in (room, step))
        self.end, self.needs = None, self.needs | positive
        # With no room, C's quotient is at most 0, and the range is then empty.
        return self._limit(array, (exact_ratio(room, step) or quotient(room, step)) * per_row)

    def _widths(self, array: Allocation) -> Iterator[Term]:
        """Where an index picks a column, as in `x[row * width + ids[row]]`, the width of a row."""
        offset = self._view.offset
        for element in atoms_of(offset):
            if element.op == "apply" and element.symbol.role == "contents" and element.symbol.subject[0] is array:
                others = (each for each in atoms_of(offset) if each is not element and not is_fixed(each))
                ratios = [exact_ratio(slope(offset, each), slope(offset, element)) for each in others]
                widths = [each for each in ratios if each and is_fixed(each) and typical_value(each) > 1]
                yield from sorted(widths, key=typical_value)

    def _limit(self, array: Allocation, limit: Term) -> bool:
        high = phrased(limit)
        if high is not None:
            self.ranges.append(ArrayFact("range", array.name, (Number(0), high)))
        return high is not None

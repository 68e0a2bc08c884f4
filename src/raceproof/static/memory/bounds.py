"""Each access must start and end inside its allocation.

    __shared__ float buf[256];  buf[threadIdx.x] = 0;

Unlike the race check, this takes no access to be in bounds. Of the default that an index fits its type it uses only the
far ends, so an unsigned `i - 1` at `i == 0` is the huge index that the machine computes.
"""

from collections.abc import Iterable, Iterator

from raceproof.core.expression import ArrayFact, measured_array
from raceproof.ir.lengths import element_bytes
from raceproof.smt.arithmetic import DIVISIONS, remainder
from raceproof.smt.booleans import all_of, any_of, at_most, equal, less, negate, within
from raceproof.smt.rewriting import Model
from raceproof.smt.terms import FALSE, TRUE, ZERO, Term, constant_part, in_order, subterms
from raceproof.static.memory.extents import Extent
from raceproof.static.memory.footprints import footprint_of, length_at_least
from raceproof.static.memory.inequalities import NO_NEEDS, Needs
from raceproof.static.memory.obligations import Obligation, Remedy
from raceproof.static.memory.reasoning import Leniency, Reasoner, View
from raceproof.static.memory.usual_sizes import usual_sizes
from raceproof.static.protocol.events import MemoryAccess
from raceproof.static.protocol.inference.words import as_index
from raceproof.static.violations import Inexactness

_MAX_RELATION_SIZE = 24
_FAR = 1 << 24  # a limit this large only asks a size to fit its type


def outermost(touches: Iterable[MemoryAccess], sign: int) -> list[MemoryAccess]:
    """Of the accesses on one line that differ only by a constant, the last (`sign` 1) or the first (-1) in memory."""
    chosen: dict[object, tuple[int, MemoryAccess]] = {}
    for touch in touches:
        start = touch.wrapped_offset or touch.offset
        edge = start + touch.size if sign > 0 else start
        shape = touch.size if not touch.size.is_constant else touch.size is ZERO
        key = (touch.allocation, touch.reached, edge - constant_part(edge), shape, touch.instruction.location.line)
        if key not in chosen or sign * constant_part(edge) > chosen[key][0]:
            chosen[key] = (sign * constant_part(edge), touch)
    return [touch for _, touch in chosen.values()]


class _Inside(Obligation):
    kind = "out-of-bounds"

    def __init__(self, touch: MemoryAccess, extent: Extent) -> None:
        super().__init__(touch)
        self.touch = touch
        self.extent = extent

    def _excess(self, offset: Term, size: Term) -> Term:
        """By how many bytes the access sticks out."""
        raise NotImplementedError

    def _excess_in(self, view: View, reasoner: Reasoner) -> Term:
        return reasoner.settled(self._excess(view.offset, view.size))

    def shown(self, reasoner: Reasoner, leniency: Leniency) -> Needs | None:
        if self._excess(self.touch.wrapped_offset or self.touch.offset, self.touch.size).high <= 0:
            return NO_NEEDS
        needs = NO_NEEDS
        for view in reasoner.views(self.touch, leniency):
            more = view.facts.not_positive(self._excess_in(view, reasoner))
            if more is None:
                return None
            needs |= view.needs | more
        return needs

    def breaches(self) -> Iterator[Term]:
        touch, wrapped = self.touch, self.touch.wrapped_offset or self.touch.offset
        meant, wrapped_out = (less(0, self._excess(each, touch.size)) for each in (touch.offset, wrapped))
        fits_above = TRUE if touch.fits is TRUE else as_index(wrapped, may_fall_below_zero=True)[1]
        outside = any_of(all_of(touch.fits, meant), all_of(negate(touch.fits), wrapped_out))
        yield all_of(less(0, touch.size), fits_above, outside)

    def _excesses(self, reasoner: Reasoner) -> list[Term]:
        """For each case that may stick out, by how much at most."""
        found = []
        for view in reasoner.views(self.touch, Leniency.FITTING):
            excess = self._excess_in(view, reasoner)
            if view.facts.not_positive(excess) is None:
                found += [ceiling.term for ceiling in view.facts.ceilings(excess)[:1]]
        return [each for each in dict.fromkeys(found) if each.variables.isdisjoint(reasoner.limits.values())]

    def remedies(self, reasoner: Reasoner) -> Iterator[Remedy]:
        excesses = self._excesses(reasoner)
        divisions = [
            (term.args[0] - constant_part(term.args[0]), term.args[1])
            for term in subterms(*excesses)
            if term.op in DIVISIONS and term.args[1].is_constant and 1 < term.args[1].low < _FAR
        ]
        if multiples := tuple(dict.fromkeys(equal(remainder(*each), 0) for each in divisions)):
            yield Remedy(multiples)
        limits = [_limit_for(each) for each in excesses]
        if limits and FALSE not in limits:
            is_far = all(
                len(each.variables) == 1 and constant_part(each.args[0]) < -_FAR for each in limits if each.args
            )
            names = {each.symbol.name for limit in limits for each in limit.variables}
            yield Remedy(tuple(limits), is_quiet=is_far or names <= reasoner.symbols.launch.host_variables.keys())
        yield from self._small_sizes(reasoner)
        yield from usual_sizes(self.touch, reasoner)

    def _small_sizes(self, reasoner: Reasoner) -> Iterator[Remedy]:
        """For an array of fixed size, that no size is larger. The solver may prove these where no bound was found."""
        symbols, touch, end = reasoner.symbols, self.touch, self.extent.end
        if end and end.is_constant:
            steering = in_order(touch.offset.variables | touch.reached.variables)
            arguments = [each for each in steering if each.symbol.role == "argument"]
            threads = symbols.block_size[0] * symbols.grid_size[0]
            count = end.low // element_bytes(touch.allocation)
            rows = (each for each in touch.allocation.shape if 1 < each < count)
            for limit in sorted({count, count // 2, *rows}, reverse=True):
                sizes = [*arguments, *symbols.block_size]
                yield Remedy(tuple(at_most(each, limit) for each in sizes))
                yield from [Remedy((at_most(threads, limit),))] * (touch.allocation.space == "global")

    def claim(self) -> str:
        return f"this access stays inside {self.touch.allocation.name}"


def _limit_for(excess: Term) -> Term:
    """That it is not positive: as `n <= 256` where it has one unknown, and otherwise as it stands if that is short."""
    if len(excess.variables) != 1 or excess.has_applications:
        return at_most(excess, 0) if excess.size <= _MAX_RELATION_SIZE else FALSE
    (unknown,) = excess.variables

    def holds(value: int) -> bool:
        return Model({unknown: value}).value(excess) <= 0

    low, high = max(unknown.low, 1), unknown.high
    holds_below = holds(low)
    if holds_below == holds(high):
        return at_most(excess, 0) if excess.size <= _MAX_RELATION_SIZE else FALSE
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if holds(middle) == holds_below else (low, middle)
    return at_most(unknown, low) if holds_below else at_most(high, unknown)


class StartsInside(_Inside):
    def _excess(self, offset: Term, size: Term) -> Term:
        return -offset - (self.extent.before or ZERO)


class EndsInside(_Inside):
    def _excess(self, offset: Term, size: Term) -> Term:
        assert self.extent.end
        return offset + size - self.extent.end

    def remedies(self, reasoner: Reasoner) -> Iterator[Remedy]:
        assert self.extent.end
        end, allocation = reasoner.settled(self.extent.end), self.touch.allocation
        footprint = footprint_of([self.touch], reasoner, end)
        # Where the user has said which indices an array holds, fewer of them are no condition.
        stated = {
            each.array for each in reasoner.symbols.launch.assumed() if isinstance(each, ArrayFact) and each.bounds
        }
        if footprint and any(each.array in stated for each in footprint.ranges):
            return
        if footprint and (footprint.ranges or has_slack(self.extent, reasoner)):
            facts = reasoner.everywhere(Leniency.NONE)
            ends = [each for each in footprint.ends if facts.not_positive(each - end) is None]
            lengths = filter(None, (length_at_least(allocation, each) for each in ends))
            tests = tuple(at_most(each, end) for each in ends)
            is_quiet = not footprint.ranges and self.extent.host.allocated_at is None
            yield Remedy(tests, (*footprint.ranges, *lengths), footprint.needs, is_quiet)
        yield from super().remedies(reasoner)


def has_slack(extent: Extent, reasoner: Reasoner) -> bool:
    """Whether the length depends on something that the kernel is not told, such as the size of another input."""
    host = reasoner.symbols.launch.host_variables
    names = [each.symbol.name for each in in_order(reasoner.settled(extent.end or ZERO).variables)]
    return any(name in host or measured_array(name) for name in names)


class InCluster(Obligation):
    """An access to another block's shared memory names a block that the cluster has."""

    kind = "out-of-bounds"
    inexact = frozenset([Inexactness.BYTES_APPROXIMATED])

    def __init__(self, touch: MemoryAccess, blocks: int) -> None:
        super().__init__(touch)
        self._inside = TRUE if touch.owner is None else within(touch.owner, 0, blocks - 1)

    def shown(self, reasoner: Reasoner, leniency: Leniency) -> Needs | None:
        return NO_NEEDS if self._inside is TRUE else None

    def breaches(self) -> Iterator[Term]:
        yield negate(self._inside)

    def claim(self) -> str:
        return "this access is to a block of the cluster"


class NotNull(Obligation):
    """An access through a constant address, such as an argument that the launch passes as null."""

    kind = "out-of-bounds"

    def shown(self, reasoner: Reasoner, leniency: Leniency) -> Needs | None:
        return None

    def breaches(self) -> Iterator[Term]:
        yield TRUE

    def claim(self) -> str:
        return "no thread follows this null pointer"

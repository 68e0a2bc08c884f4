"""Decides which warp operations the lanes of a warp meet at.

    if (lane < 16) { s[lane] = 1; __syncwarp(); } else { __syncwarp(); x = s[lane - 16]; }

Usually all lanes meet at one call, and barriers can be matched by their place. Calls with equal masks also match
across lines. With full masks, each lane's n-th call then meets the others' n-th.
"""

from collections.abc import Iterator
from itertools import combinations_with_replacement
from typing import Literal, NamedTuple

from raceproof.core.source import Location
from raceproof.ir.scopes import Scope
from raceproof.smt.booleans import all_of, differ, equal, negate
from raceproof.smt.terms import TRUE, Symbol, Term, subterms
from raceproof.static.order.barrier_phases import BarrierPhases
from raceproof.static.order.split_meetings import meet_across_lines, same_unaligned_barrier, split_warp_operations
from raceproof.static.pairs import Pair
from raceproof.static.protocol.counts import EventCount
from raceproof.static.protocol.events import Meeting, MemoryAccess
from raceproof.static.protocol.lane_masks import is_full
from raceproof.static.protocol.phases import identical, instance_of
from raceproof.static.questions import Questions

LanesMeet = Literal["by place", "by count", "unknown"]
UNMATCHED_LANES = "lanes may meet at different warp operations, which only a run can follow"


class WarpMatching(NamedTuple):
    lanes_meet: LanesMeet
    across_lines: Location | None = None  # where lanes may meet at different calls


def match_warp_operations(barriers: BarrierPhases, questions: Questions) -> WarpMatching:
    if place := first_across_lines(barriers, questions):
        return WarpMatching("by count" if _match_by_count(barriers, questions) else "unknown", place)
    return WarpMatching("by place")


def first_across_lines(barriers: BarrierPhases, questions: Questions, assumed: Term = TRUE) -> Location | None:
    """A call at which lanes may meet others that are at another call, or in another round."""
    for split in split_warp_operations(barriers):
        meet = all_of(split.reached, split.condition, meet_across_lines(split), assumed)
        if not questions.is_impossible(split.pair, meet):
            return split.events[0].instruction.location
    return None


def _match_by_count(barriers: BarrierPhases, questions: Questions) -> bool:
    """Whether that leaves no lane waiting in vain, and keeps true what inference took lanes to agree on."""
    protocol = barriers.protocol
    if any(each.orders and each.mask and not is_full(each.mask) for each in protocol.meetings):
        return False
    counters = {touch.allocation for touch in protocol.accesses if touch.atomicity}
    if any(touch.mode == "write" and touch.allocation in counters for touch in protocol.accesses):
        return False  # the rules for atomics take such a store to come where it stands in the text
    pair = Pair(protocol.symbols, Scope.BLOCK)
    faults = (*_mismatches(barriers, pair), *_reads_out_of_step(barriers, pair))
    return all(questions.never(pair, pair.agree(protocol.symbols.warp), fault) for fault in faults)


def _mismatches(barriers: BarrierPhases, pair: Pair) -> Iterator[Term]:
    named = barriers.all_meetings.chosen
    count = EventCount(barriers.protocol, named)
    for one, other in combinations_with_replacement(barriers.protocol.meetings, 2):
        if Scope.WARP in (one.scope, other.scope) and not (_is_warp_barrier(one) and _is_warp_barrier(other)):
            yield all_of(
                pair.first(all_of(one.reached, named[one])),
                pair.second(all_of(other.reached, named[other])),
                equal(pair.first(count.before(one)), pair.second(count.before(other))),
                negate(identical(instance_of(one).rewritten(pair.first), instance_of(other).rewritten(pair.second))),
                negate(same_unaligned_barrier(pair, one, other)),
            )


def _is_warp_barrier(meeting: Meeting) -> bool:
    return meeting.scope is Scope.WARP and meeting.orders


def _reads_out_of_step(barriers: BarrierPhases, pair: Pair) -> Iterator[Term]:
    """Loads that share an unknown were taken to have no barrier between them."""
    sharing: dict[Symbol, dict[MemoryAccess, None]] = {}
    for touch in barriers.protocol.accesses:
        for term in subterms(touch.loaded) if touch.loaded and touch.mode == "read" else ():
            if term.op == "apply" and term.symbol.role == "opaque":
                sharing.setdefault(term.symbol, {})[touch] = None
    count = barriers.warp_barriers_passed
    for one, other in {two: None for reads in sharing.values() for two in combinations_with_replacement(reads, 2)}:
        if one.allocation is other.allocation and one.loops == other.loops:
            yield all_of(
                pair.first(one.reached),
                pair.second(other.reached),
                *map(pair.agree, one.counters),
                differ(pair.first(count.before(one)), pair.second(count.before(other))),
            )

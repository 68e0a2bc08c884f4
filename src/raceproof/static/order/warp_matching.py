"""Lanes that meet at different `__syncwarp` calls. They match by count: each lane's n-th meets the others' n-th."""

from collections.abc import Iterator
from itertools import combinations_with_replacement

from raceproof.smt.booleans import all_of, differ, equal, negate
from raceproof.smt.terms import Symbol, Term, subterms
from raceproof.static.order.barriers import Ordering
from raceproof.static.pairs import Pair
from raceproof.static.protocol.counts import Tally
from raceproof.static.protocol.events import Meeting, Touch
from raceproof.static.protocol.inference.collectives import is_full
from raceproof.static.protocol.phases import identical, instance_of
from raceproof.static.questions import Questions


def match_by_count(ordering: Ordering, questions: Questions) -> bool:
    """Whether that leaves no lane waiting in vain, and keeps true what inference took lanes to agree on."""
    protocol = ordering.protocol
    if any(each.orders and each.mask and not is_full(each.mask) for each in protocol.meetings):
        return False
    counters = {touch.allocation for touch in protocol.touches if touch.atomicity}
    if any(touch.mode == "write" and touch.allocation in counters for touch in protocol.touches):
        return False  # the rules for atomics take such a store to come where it stands in the text
    pair = Pair(protocol.symbols, "same block")
    faults = (*_mismatches(ordering, pair), *_reads_out_of_step(ordering, pair))
    return all(questions.never(pair, pair.agree(protocol.symbols.warp), fault) for fault in faults)


def _mismatches(ordering: Ordering, pair: Pair) -> Iterator[Term]:
    named = ordering.all_meetings.chosen
    tally = Tally(ordering.protocol, named)
    for one, other in combinations_with_replacement(ordering.protocol.meetings, 2):
        if "warp" in (one.scope, other.scope) and not (_is_warp_barrier(one) and _is_warp_barrier(other)):
            yield all_of(
                pair.first(all_of(one.reached, named[one])),
                pair.second(all_of(other.reached, named[other])),
                equal(pair.first(tally.before(one)), pair.second(tally.before(other))),
                negate(identical(instance_of(one).rewritten(pair.first), instance_of(other).rewritten(pair.second))),
            )


def _is_warp_barrier(meeting: Meeting) -> bool:
    return meeting.scope == "warp" and meeting.orders


def _reads_out_of_step(ordering: Ordering, pair: Pair) -> Iterator[Term]:
    """Loads that share an unknown were taken to have no barrier between them."""
    sharing: dict[Symbol, dict[Touch, None]] = {}
    for touch in ordering.protocol.touches:
        for term in subterms(touch.loaded) if touch.loaded and touch.mode == "read" else ():
            if term.op == "apply" and term.symbol.role == "opaque":
                sharing.setdefault(term.symbol, {})[touch] = None
    tally = ordering.warp_barriers_passed
    for one, other in {two: None for reads in sharing.values() for two in combinations_with_replacement(reads, 2)}:
        if one.allocation is other.allocation and one.loops == other.loops:
            yield all_of(
                pair.first(one.reached),
                pair.second(other.reached),
                *map(pair.agree, one.counters),
                differ(pair.first(tally.before(one)), pair.second(tally.before(other))),
            )

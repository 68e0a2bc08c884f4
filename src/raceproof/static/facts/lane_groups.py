"""Counting the bits below a lane ranks the lanes that run together, or those that voted yes.

    unsigned here = __ballot_sync(~0u, keeps);  int rank = __popc(here & lanes_below);

A ballot has the bit of each lane that came and voted yes. Which lanes are in an `__activemask()` is up to the
scheduler, but each has its own bit in it. Either way, members of one mask get different ranks, all below the mask's
count, which is how one leader's `atomicAdd` is shared out.
"""

from collections.abc import Iterator
from itertools import combinations, permutations, product
from typing import NamedTuple

from raceproof.ir.target import WARP_SIZE
from raceproof.smt.arithmetic import unwrapped
from raceproof.smt.booleans import (
    all_of,
    as_number,
    at_most,
    differ,
    either,
    equal,
    implies,
    less,
    maximum,
    negate,
    within,
)
from raceproof.smt.rewriting import Substitution, in_domain
from raceproof.smt.terms import FALSE, TRUE, ZERO, Term, constant, subterms
from raceproof.static.protocol.events import Protocol
from raceproof.static.protocol.lane_masks import has_lane, is_group, is_own_group
from raceproof.static.protocol.symbols import Symbols
from raceproof.static.questions import FactSource


class _Rank(NamedTuple):
    value: Term
    mask: Term
    lane: Term
    is_member: Term
    is_no_member: Term


def _applications(formula: Term, name: str) -> list[Term]:
    return [
        term
        for term in subterms(formula)
        if term.op == "apply" and term.symbol.role == "function" and term.symbol.name == name
    ]


def _counts_from(rank: _Rank, count: Term, end: Term) -> Term:
    """How many more bits lie below a higher place than below the rank's lane: its own, and any of those between."""
    return within(count - rank.value, as_number(rank.is_member), end - rank.lane - as_number(rank.is_no_member))


def group_sizes(formula: Term, symbols: Symbols) -> dict[Term, Term]:
    """The counts of all lanes in a group of the thread's own, each with its group."""
    counts = (count for count in _applications(formula, "popc") if count.high == WARP_SIZE)
    counted = {count: unwrapped(count.args[0], WARP_SIZE) for count in counts}
    return {count: mask for count, mask in counted.items() if is_own_group(mask, symbols)}


class LaneGroupFacts(FactSource):
    def __init__(self, protocol: Protocol) -> None:
        self._symbols = symbols = protocol.symbols
        self._ballots = {
            each.ballot.result.symbol: each
            for each in protocol.meetings
            if each.ballot and symbols.thread_of_rank(symbols.rank) and each.is_known_for_others
        }

    def _is_ballot(self, mask: Term) -> bool:
        return mask.op == "apply" and mask.symbol in self._ballots

    def _is_mask(self, mask: Term) -> bool:
        return is_group(mask) or self._is_ballot(mask)

    def _own_lane(self, group: Term) -> Term:
        """A private value's first arguments are its thread's number."""
        return Substitution(dict(zip(self._symbols.thread_variables, group.args, strict=False)))(self._symbols.lane)

    def _vote(self, ballot: Term, lane: Term) -> tuple[Term, Term]:
        """That this ballot's warp and rounds could exist, and that the lane came to it and voted yes."""
        symbols, meeting = self._symbols, self._ballots[ballot.symbol]
        assert meeting.ballot and meeting.mask
        given = dict(zip(meeting.ballot.result.args, ballot.args, strict=True))
        rank = given.pop(symbols.warp, symbols.warp) * WARP_SIZE + lane
        mask = given.pop(meeting.mask, meeting.mask)
        there = Substitution({**given, **symbols.thread_of_rank(rank)})
        came = all_of(
            within(lane, 0, WARP_SIZE - 1),
            less(rank, symbols.block_threads),
            there(all_of(meeting.reached, meeting.ballot.vote, has_lane(meeting.mask, symbols.lane))),
            equal(there(meeting.mask), mask),
        )
        return all_of(at_most(0, rank), *(in_domain(*each) for each in given.items())), came

    def _ranks(self, counts: list[Term]) -> Iterator[_Rank]:
        for count in counts:
            below = count.args[0]
            if below.op == "mod" and self._is_mask(below.args[0]) and below.args[1].op == "2**":
                mask, lane = below.args[0], below.args[1].args[0]
                if is_group(mask):
                    yield _Rank(count, mask, lane, equal(lane, self._own_lane(mask)), FALSE)
                else:
                    exists, voted = self._vote(mask, lane)
                    yield _Rank(count, mask, lane, all_of(exists, voted), all_of(exists, negate(voted)))

    def about(self, formula: Term) -> Term:
        terms = list(subterms(formula))
        if not any(map(self._is_mask, terms)):
            return TRUE
        counts = _applications(formula, "popc")
        sizes = [count for count in counts if self._is_mask(unwrapped(count.args[0], WARP_SIZE))]
        leaders = [term for term in _applications(formula, "ctz") if self._is_mask(term.args[0])]
        ranks = list(self._ranks(counts))
        facts = [*map(self._about_leader, leaders), *map(self._about_bit, terms)]
        for alike in (sizes, leaders):
            facts += [
                implies(equal(one.args[0], other.args[0]), equal(one, other)) for one, other in combinations(alike, 2)
            ]
        for rank in ranks:
            facts += [implies(rank.is_member, less(0, rank.mask)), at_most(rank.value, maximum(rank.lane, ZERO))]
        for rank, size in product(ranks, sizes):
            applies = all_of(equal(rank.mask, size.args[0]), within(rank.lane, 0, WARP_SIZE - 1))
            facts.append(implies(applies, _counts_from(rank, size, constant(WARP_SIZE))))
        for rank, leader in product(ranks, leaders):
            same_mask = equal(rank.mask, leader.args[0])
            facts.append(implies(all_of(same_mask, at_most(rank.lane, leader)), equal(rank.value, 0)))
        for lower, higher in permutations(ranks, 2):
            in_order = all_of(equal(lower.mask, higher.mask), at_most(0, lower.lane), less(lower.lane, higher.lane))
            facts.append(implies(in_order, _counts_from(lower, higher.value, higher.lane)))
        return all_of(*facts)

    def _about_leader(self, leader: Term) -> Term:
        """The lowest lane of a mask."""
        mask = leader.args[0]
        if is_group(mask):
            return at_most(leader, self._own_lane(mask))
        exists, voted = self._vote(mask, leader)
        return implies(all_of(exists, less(0, mask)), voted)

    def _about_bit(self, term: Term) -> Term:
        """For `ballot >> lane & 1`, which is also how a mask is asked whether it names a lane."""
        shifted = term.args[0] if term.op == "mod" and term.args[1] is constant(2) else FALSE
        if shifted.op != "//" or not self._is_ballot(shifted.args[0]) or shifted.args[1].op != "2**":
            return TRUE
        lane = shifted.args[1].args[0]
        exists, voted = self._vote(shifted.args[0], lane)
        return implies(all_of(exists, at_most(0, lane)), either(voted, differ(term, 0), equal(term, 0)))

"""Counting the bits below a lane ranks the lanes that run together.

    unsigned here = __activemask();  int rank = __popc(here & lanes_below);

Which lanes are in `here` is up to the scheduler, but each has its own bit in it. So lanes with one mask get different
ranks, all below the mask's count, which is how one leader's `atomicAdd` is shared out.
"""

from collections.abc import Iterator
from itertools import combinations, permutations
from typing import NamedTuple

from raceproof.ir.target import WARP_SIZE
from raceproof.smt.arithmetic import unwrapped
from raceproof.smt.booleans import all_of, at_most, equal, implies, less
from raceproof.smt.rewriting import Substitution
from raceproof.smt.terms import Term, subterms
from raceproof.static.protocol.lane_masks import is_group
from raceproof.static.protocol.symbols import Symbols
from raceproof.static.questions import FactSource


class _Rank(NamedTuple):
    value: Term
    group: Term
    lane: Term
    is_member: Term


def _applications(formula: Term, name: str) -> list[Term]:
    return [
        term
        for term in subterms(formula)
        if term.op == "apply" and term.symbol.role == "function" and term.symbol.name == name
    ]


def _own_lane(symbols: Symbols, group: Term) -> Term:
    """A private value's first arguments are its thread's number."""
    indices = [index for index in symbols.thread if not index.is_constant]
    return Substitution(dict(zip(indices, group.args, strict=False)))(symbols.lane)


def _ranks(symbols: Symbols, counts: list[Term]) -> Iterator[_Rank]:
    for count in counts:
        below = count.args[0]
        if below.op == "mod" and is_group(below.args[0]) and below.args[1].op == "2**":
            group, lane = below.args[0], below.args[1].args[0]
            yield _Rank(count, group, lane, equal(lane, _own_lane(symbols, group)))


def group_sizes(formula: Term) -> dict[Term, Term]:
    """The counts of all lanes in a group, each with its group."""
    counted = {count: unwrapped(count.args[0], WARP_SIZE) for count in _applications(formula, "popc")}
    return {count: mask for count, mask in counted.items() if is_group(mask)}


class LaneGroupFacts(FactSource):
    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols

    def about(self, formula: Term) -> Term:
        counts = _applications(formula, "popc")
        sizes = list(group_sizes(formula))
        leaders = [term for term in _applications(formula, "ctz") if is_group(term.args[0])]
        ranks = list(_ranks(self._symbols, counts))
        facts = [at_most(leader, _own_lane(self._symbols, leader.args[0])) for leader in leaders]
        for alike in (sizes, leaders):
            facts += [
                implies(equal(one.args[0], other.args[0]), equal(one, other)) for one, other in combinations(alike, 2)
            ]
        for rank in ranks:
            facts += [
                implies(all_of(rank.is_member, equal(rank.group, size.args[0])), less(rank.value, size))
                for size in sizes
            ]
            facts += [
                implies(all_of(equal(rank.group, leader.args[0]), at_most(rank.lane, leader)), equal(rank.value, 0))
                for leader in leaders
            ]
        for lower, higher in permutations(ranks, 2):
            below = all_of(lower.is_member, equal(lower.group, higher.group), less(lower.lane, higher.lane))
            facts.append(implies(below, less(lower.value, higher.value)))
        return all_of(*facts)

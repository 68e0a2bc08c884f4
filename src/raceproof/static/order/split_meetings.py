"""Every pair of barriers or warp operations at which two threads could be waiting at the same time.

    if (t < 16) __syncthreads(); else __syncthreads();

Up to the first such split all threads pass the same barriers, so only those with a common predecessor are paired.
"""

from collections.abc import Iterator
from itertools import combinations_with_replacement

from raceproof.ir import instructions as ins
from raceproof.ir.scopes import Scope
from raceproof.models.barrier_rules import rule_for_split_warp
from raceproof.smt.booleans import all_of, any_of, conjuncts, differ, equal, less, negate
from raceproof.smt.terms import FALSE, TRUE, Term
from raceproof.static.order.barrier_phases import BarrierPhases
from raceproof.static.pairs import Pair
from raceproof.static.protocol.events import Event, Meeting
from raceproof.static.protocol.phases import Phases, identical, instance_of
from raceproof.static.violations import Inexactness, Violation


def _neighbours(phases: Phases) -> Iterator[tuple[Meeting, Meeting]]:
    followers: dict[Event | None, list[Meeting]] = {}
    for meeting in phases.chosen:
        assert isinstance(meeting, Meeting)
        for earlier in dict.fromkeys(instance.event for instance in phases.latest(meeting)):
            followers.setdefault(earlier, []).append(meeting)
    yield from dict.fromkeys(each for group in followers.values() for each in combinations_with_replacement(group, 2))


def _entry(event: Event) -> set[Term]:
    return set(conjuncts(event.loops[0].guard if event.loops else event.guard))


def _splits(barriers: BarrierPhases, phases: Phases, pair: Pair, scope: Scope) -> Iterator[Violation]:
    roles = ("thread", "block") if pair.scope > Scope.BLOCK else ("thread",)
    together = pair.agree(pair.symbols.warp) if scope is Scope.WARP else TRUE
    may_split = pair.exists is not FALSE and not all(phases.is_uniform(each, roles) for each in phases.chosen)
    for one, other in _neighbours(phases) if may_split else ():
        common = all_of(*_entry(one) & _entry(other))
        uniform = phases.is_uniform(one, roles, common) and phases.is_uniform(other, roles, common)
        if uniform or (scope is Scope.WARP and scope not in (one.scope, other.scope)):
            continue
        apart = negate(identical(instance_of(one).rewritten(pair.first), instance_of(other).rewritten(pair.second)))
        if one.mask and other.mask and one.checks_mask:  # calls with different masks do not meet, even on one line
            apart = any_of(apart, differ(pair.first(one.mask), pair.second(other.mask)))
        named = all_of(pair.first(phases.chosen[one]), pair.second(phases.chosen[other]))
        clash = all_of(together, apart, named, barriers.same_phase(phases, pair, one, other))
        if clash is not FALSE:
            rule = rule_for_split_warp(one.instruction, other.instruction)
            yield Violation("divergence", pair, (one, other), clash, rule=rule)
        if scope is Scope.WARP and (onward := _waits_onward(phases, pair, one, other)) is not FALSE:
            clash = all_of(together, onward, barriers.same_phase(phases, pair, one, other))
            yield Violation("divergence", pair, (one, other), clash).weakened(Inexactness.ORDER_LEFT_OUT)


def _waits_onward(phases: Phases, pair: Pair, one: Meeting, other: Meeting) -> Term:
    """A lane waits for one that waits for others, with a greater mask. Any ring of three or more has such a step."""
    if not (one.mask and other.mask and one.checks_mask and other.checks_mask):
        return FALSE
    first, second = pair.first(phases.chosen[one]), pair.second(phases.chosen[other])
    gap = pair.first(one.mask) - pair.second(other.mask)
    return any_of(all_of(first, negate(second), less(gap, 0)), all_of(second, negate(first), less(0, gap)))


def split_barriers(barriers: BarrierPhases) -> Iterator[Violation]:
    symbols = barriers.protocol.symbols
    yield from _splits(barriers, barriers.block, Pair(symbols, Scope.BLOCK), Scope.BLOCK)
    yield from _splits(barriers, barriers.grid, Pair(symbols, Scope.GRID), Scope.GRID)


def split_warp_operations(barriers: BarrierPhases) -> Iterator[Violation]:
    if len(barriers.all_meetings.chosen) > len(barriers.block.chosen):
        yield from _splits(barriers, barriers.all_meetings, Pair(barriers.protocol.symbols, Scope.BLOCK), Scope.WARP)


def is_unaligned(event: Event) -> bool:
    return isinstance(event.instruction, ins.Barrier | ins.NamedBarrier) and event.instruction.unaligned


def same_unaligned_barrier(pair: Pair, one: Meeting, other: Meeting) -> Term:
    """Both are named barriers without `.aligned`, with one number and one count."""
    if not all(each.operands and is_unaligned(each) for each in (one, other)):
        return FALSE
    return all_of(*map(equal, map(pair.first, one.operands), map(pair.second, other.operands)))


def meet_across_lines(violation: Violation) -> Term:
    """Warp operations of one kind and with equal masks match wherever they stand, and so do unaligned barriers."""
    one, other = violation.events
    assert isinstance(one, Meeting) and isinstance(other, Meeting)
    if one.operands or other.operands:
        return same_unaligned_barrier(violation.pair, one, other)
    kinds = {each.op if isinstance(each, ins.WarpOperation) else None for each in (one.instruction, other.instruction)}
    if one.mask is None or other.mask is None or len(kinds) > 1:
        return FALSE
    return equal(violation.pair.first(one.mask), violation.pair.second(other.mask))

"""The rules for `__syncthreads`, `grid.sync()` and `__syncwarp`: accesses race only within one phase.

    s[t] = 1;  __syncwarp();  x = s[t ^ 1];

A barrier orders only the threads that it spans, so which barriers count depends on how the two threads are related.
"""

from raceproof.ir.scopes import Scope
from raceproof.smt.booleans import all_of, any_of, equal, implies, less
from raceproof.smt.terms import TRUE, Term
from raceproof.static.order.barrier_phases import BarrierPhases
from raceproof.static.order.rule import AccessPair, OrderingRule
from raceproof.static.order.tiles import has_row
from raceproof.static.order.warp_matching import LanesMeet
from raceproof.static.pairs import Pair
from raceproof.static.protocol.events import MemoryAccess


class BlockBarriers(OrderingRule):
    def __init__(self, phases: BarrierPhases) -> None:
        self._phases = phases

    def unordered(self, accesses: AccessPair) -> Term:
        pair, one, other, _ = accesses
        if pair.scope is Scope.THREAD:
            return TRUE
        return self._phases.concurrent(self._phases.spanning(pair), pair, one, other)


class WarpBarriers(OrderingRule):
    def __init__(self, phases: BarrierPhases, lanes_meet: LanesMeet) -> None:
        self._phases = phases
        self._lanes_meet = lanes_meet

    def unordered(self, accesses: AccessPair) -> Term:
        (pair, one, other, _), phases = accesses, self._phases
        if pair.scope is not Scope.BLOCK:
            return TRUE
        same_warp = pair.agree(pair.symbols.warp)
        if self._lanes_meet == "by count":
            return implies(same_warp, self._level(pair, one, other))
        if self._lanes_meet == "by place" and len(phases.warp.chosen) > len(phases.block.chosen):
            barriers = phases.whole_warp if has_row(one, other) else phases.warp
            return implies(same_warp, phases.concurrent(barriers, pair, one, other))
        return TRUE

    def _level(self, pair: Pair, one: MemoryAccess, other: MemoryAccess) -> Term:
        """Two lanes have passed equally many barriers, or the one that is behind passes no more."""
        if one.asynchronous or other.asynchronous:
            return TRUE
        first, second = (
            pair.first(self._phases.warp_barriers_passed.before(one)),
            pair.second(self._phases.warp_barriers_passed.before(other)),
        )
        return any_of(
            equal(first, second),
            all_of(less(first, second), self._phases.exits(self._phases.warp, pair.first, one)),
            all_of(less(second, first), self._phases.exits(self._phases.warp, pair.second, other)),
        )

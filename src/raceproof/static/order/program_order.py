"""Two accesses of one thread, which program order settles unless the thread only asked for one of them.

    __pipeline_memcpy_async(&s[t], &in[t], 4);  x = s[t];

The copy goes on until the thread waits for its group. Likewise other lanes move the row that a lane names in
`ldmatrix`, and are ordered with it only by a barrier of the whole warp.
"""

from raceproof.ir.scopes import Scope
from raceproof.smt.booleans import all_of, any_of, negate
from raceproof.smt.terms import FALSE, TRUE, Term
from raceproof.static.order.barrier_phases import BarrierPhases
from raceproof.static.order.rule import AccessPair, OrderingRule
from raceproof.static.order.tiles import dealt_alike, has_row
from raceproof.static.order.warp_matching import LanesMeet
from raceproof.static.pairs import Pair, Side
from raceproof.static.protocol.events import MemoryAccess
from raceproof.static.protocol.phases import instance_of, precedes


class ProgramOrder(OrderingRule):
    def __init__(self, phases: BarrierPhases, lanes_meet: LanesMeet, lock_step: bool) -> None:
        self._phases = phases
        self._lanes_meet = lanes_meet
        self._lock_step = lock_step

    def unordered(self, accesses: AccessPair) -> Term:
        pair, one, other, _ = accesses
        if pair.scope is not Scope.THREAD:
            return TRUE
        return any_of(
            self._copy_in_flight(pair.first, pair.second, one, other),
            self._copy_in_flight(pair.second, pair.first, other, one),
            self._row_with_other_lanes(pair, one, other),
        )

    def _row_with_other_lanes(self, pair: Pair, one: MemoryAccess, other: MemoryAccess) -> Term:
        if not has_row(one, other) or self._lock_step:
            return FALSE
        barriers = self._phases.block if self._lanes_meet == "unknown" else self._phases.whole_warp
        return all_of(negate(dealt_alike(pair, one, other)), self._phases.concurrent(barriers, pair, one, other))

    def _copy_in_flight(self, early_side: Side, late_side: Side, early: MemoryAccess, late: MemoryAccess) -> Term:
        if not early.asynchronous:
            return FALSE
        started = precedes(instance_of(early).rewritten(early_side), instance_of(late).rewritten(late_side))
        return all_of(
            started,
            self._phases.copies.in_flight(
                early_side(self._phases.copies.group(early)), late_side(self._phases.copies.completed(late))
            ),
        )

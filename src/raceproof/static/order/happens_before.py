"""Joins the ordering rules. A rule that is not listed here orders nothing, which can only add alarms.

One formula for all of happens-before would time out, so each mechanism has its own rule. The cheap ones go into every
query. The costly ones ask the solver questions of their own, and are brought in only when a race is left.
"""

from functools import cached_property
from typing import TYPE_CHECKING

from raceproof.core.errors import UndecidedError
from raceproof.ir import instructions as ins
from raceproof.ir.launch import Rules
from raceproof.smt.booleans import all_of, any_of
from raceproof.smt.terms import FALSE, TRUE, Term
from raceproof.static.facts.atomics import atomics_of
from raceproof.static.order.arrivals import Arrivals
from raceproof.static.order.barrier_phases import BarrierPhases
from raceproof.static.order.barriers import BlockBarriers, WarpBarriers
from raceproof.static.order.grid_barriers import GridBarriers
from raceproof.static.order.handoffs import Handoffs
from raceproof.static.order.locks import Locks
from raceproof.static.order.lockstep import LockStep
from raceproof.static.order.program_order import ProgramOrder
from raceproof.static.order.rule import AccessPair, OrderingRule
from raceproof.static.order.stale_reads import may_be_stale
from raceproof.static.order.tiles import SameLanes
from raceproof.static.order.warp_matching import WarpMatching, match_warp_operations
from raceproof.static.protocol.events import Event, Marker, MemoryAccess
from raceproof.static.questions import Questions

if TYPE_CHECKING:
    from raceproof.static.order.pipelines.rule import Pipelines

_ORDERS_NOTHING = ins.Exit | ins.Trap | ins.Unmodelled | ins.CommitCopies | ins.WaitCopies


class HappensBefore:
    def __init__(self, questions: Questions, rules: Rules) -> None:
        self.phases = BarrierPhases(questions.protocol)
        self.lock_step = rules.warp_sync
        self._questions = questions
        self._atomics = atomics_of(questions)

    @cached_property
    def warp_matching(self) -> WarpMatching:
        return match_warp_operations(self.phases, self._questions)

    @cached_property
    def is_complete(self) -> bool:
        """Whether the cheap rules say all that orders this kernel's accesses."""
        return not (
            self.lock_step
            or self._questions.protocol.needs_exploring
            or self.phases.may_chain_warp_barriers
            or self.warp_matching.across_lines
            or any(map(_needs_more_than_barriers, self._questions.protocol.events))
        )

    @cached_property
    def pipelines(self) -> "Pipelines | None":
        """Raises UndecidedError if the kernel needs the rule, and is outside it."""
        protocol = self._questions.protocol
        has_mbarriers = protocol.markers(ins.PhaseBarrier) and not protocol.markers(ins.PipelineStep)
        if not (protocol.needs_exploring or has_mbarriers):
            return None
        # Slow to import, and few kernels need it.
        from raceproof.static.order.pipelines.exploration import explore
        from raceproof.static.order.pipelines.rule import Pipelines

        try:
            return Pipelines(explore(self._questions, self.warp_matching.lanes_meet == "by place"))
        except UndecidedError:
            if protocol.needs_exploring:
                raise
            return None  # `Arrivals` orders plain mbarriers, for open block sizes too

    @cached_property
    def _cheap(self) -> list[OrderingRule]:
        phases, lanes_meet = self.phases, self.warp_matching.lanes_meet
        return [
            ProgramOrder(phases, lanes_meet, self.lock_step),
            BlockBarriers(phases),
            SameLanes(),
            WarpBarriers(phases, lanes_meet),
            *([LockStep(phases.protocol)] if self.lock_step else []),
        ]

    @cached_property
    def arrivals(self) -> Arrivals:
        return Arrivals(self._questions)

    @cached_property
    def _through_atomics(self) -> list[OrderingRule]:
        atomics = self._atomics
        return (
            [Locks(atomics), GridBarriers(atomics), Handoffs(atomics)]
            if atomics.reads and atomics.protocol.has_plain_counters
            else []
        )

    def unordered_by_cheap_rules(self, accesses: AccessPair) -> Term:
        one, other = accesses.one, accesses.other
        is_stale = one.non_coherent or other.non_coherent
        unordered = self.pipelines.unordered(accesses) if self.pipelines and not is_stale else TRUE
        if one.is_operation or other.is_operation:
            return unordered  # no other rule knows of their completion or their proxy
        for rule in self._cheap:
            if unordered is not FALSE:
                unordered = all_of(unordered, rule.unordered(accesses))
        return any_of(unordered, may_be_stale(accesses, self.warp_matching.lanes_meet))

    def unordered_by_costly_rules(self, accesses: AccessPair) -> Term:
        if self.is_complete:
            return TRUE
        # A copy may still be in flight when its thread releases, and other lanes may still be moving its row.
        # A non-coherent read must come first, and the rules for atomics do not say which access does.
        are_own = not any(each.leaves_its_thread or each.non_coherent for each in (accesses.one, accesses.other))
        unordered = TRUE
        for rule in [
            *([] if self._questions.protocol.needs_exploring else [self.arrivals]),
            *(self._through_atomics if are_own else []),
        ]:
            if unordered is not TRUE and self._questions.never(
                accesses.pair, accesses.reached, accesses.premise, unordered
            ):
                break
            unordered = all_of(unordered, rule.unordered(accesses))
        return unordered


def _needs_more_than_barriers(event: Event) -> bool:
    if isinstance(event, MemoryAccess):
        return event.leaves_its_thread or (event.atomicity is not None and event.atomicity.order != "relaxed")
    # Committing and waiting matter only if there is a copy, and the thread's end is what the barrier rules look for.
    return isinstance(event, Marker) and not isinstance(event.instruction, _ORDERS_NOTHING)

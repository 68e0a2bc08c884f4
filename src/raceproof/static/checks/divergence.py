"""Threads that wait for each other in vain, at different barriers or in different rounds of one.

    if (t < n) __syncthreads();  __syncthreads();

Every ordering rule presumes that this cannot happen, so it is checked before races are.
"""

from collections.abc import Iterator
from dataclasses import replace

from raceproof.core.errors import UndecidedError
from raceproof.ir import instructions as ins
from raceproof.ir.kernel import Kernel
from raceproof.ir.rewriting import rewritten
from raceproof.ir.values import I32, Constant
from raceproof.smt.booleans import all_of, negate
from raceproof.static.checks.check import Check
from raceproof.static.order.happens_before import HappensBefore
from raceproof.static.order.split_meetings import is_unaligned, meet_across_lines, split_barriers, split_warp_operations
from raceproof.static.order.warp_matching import UNMATCHED_LANES
from raceproof.static.questions import Questions
from raceproof.static.violations import Inexactness, Violation


class MatchByNumberError(UndecidedError):
    """Threads may meet at different `barrier.sync 0`. That is legal, but phases that go by place cannot describe it."""


def with_barriers_by_number(kernel: Kernel) -> Kernel:
    """The kernel with each `barrier.sync 0` as a named barrier, which is matched by counting arrivals."""

    def named(barrier: ins.Barrier) -> ins.NamedBarrier:
        form = Constant(I32, 0), None, True, barrier.reduction, barrier.vote
        return ins.NamedBarrier(*form, unaligned=True, location=barrier.location, result=barrier.result)

    barriers = (each for each in kernel.instructions() if isinstance(each, ins.Barrier) and each.unaligned)
    return rewritten(kernel, {each: named(each) for each in barriers})


class DivergenceCheck(Check):
    def __init__(self, questions: Questions, order: HappensBefore) -> None:
        super().__init__(questions)
        self._order = order

    def violations(self) -> Iterator[Violation | UndecidedError]:
        for split in split_barriers(self._order.phases):
            if not all(map(is_unaligned, split.events)):
                yield self._hedged(split)
            elif not self.questions.is_impossible(split.pair, all_of(split.reached, split.condition)):
                place = split.events[0].instruction.location
                raise MatchByNumberError("threads may meet at different unaligned barriers", place)
        lanes_meet, across_lines = self._order.warp_matching
        if lanes_meet == "unknown":
            yield UndecidedError(UNMATCHED_LANES, across_lines)
        for split in split_warp_operations(self._order.phases) if lanes_meet != "by count" else ():
            yield self._hedged(replace(split, condition=all_of(split.condition, negate(meet_across_lines(split)))))

    def _hedged(self, split: Violation) -> Violation:
        return split if self._order.is_complete else split.weakened(Inexactness.ORDER_LEFT_OUT)

    def undecided(self, violation: Violation) -> str:
        return f"the barriers here and at {violation.events[-1].instruction.location} conflict"

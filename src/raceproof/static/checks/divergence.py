"""Threads that wait for each other in vain, at different barriers or in different rounds of one.

    if (t < n) __syncthreads();  __syncthreads();

Every ordering rule presumes that this cannot happen, so it is checked before races are.
"""

from collections.abc import Iterator
from dataclasses import replace

from raceproof.errors import UndecidedError
from raceproof.smt.booleans import all_of, negate
from raceproof.static.checks.check import Check
from raceproof.static.order.happens_before import HappensBefore
from raceproof.static.order.split_meetings import meet_across_lines, split_barriers, split_warp_operations
from raceproof.static.questions import Questions
from raceproof.static.violations import Inexactness, Violation


class DivergenceCheck(Check):
    def __init__(self, questions: Questions, order: HappensBefore) -> None:
        super().__init__(questions)
        self._order = order

    def violations(self) -> Iterator[Violation | UndecidedError]:
        for split in split_barriers(self._order.phases):
            yield self._hedged(split)
        lanes_meet, across_lines = self._order.warp_matching
        if lanes_meet == "unknown":
            yield UndecidedError(
                "lanes may meet at different warp operations, which only a run can follow", across_lines
            )
        for split in split_warp_operations(self._order.phases) if lanes_meet != "by count" else ():
            yield self._hedged(replace(split, condition=all_of(split.condition, negate(meet_across_lines(split)))))

    def _hedged(self, split: Violation) -> Violation:
        return split if self._order.is_complete else split.weakened(Inexactness.ORDER_LEFT_OUT)

    def undecided(self, violation: Violation) -> str:
        return f"the barriers here and at {violation.events[-1].instruction.location} conflict"

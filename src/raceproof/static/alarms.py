"""A violation that the solver did not rule out, and whether its model is sure to be a real run."""

from dataclasses import dataclass
from functools import cached_property

from raceproof.smt.booleans import all_of
from raceproof.smt.rewriting import Model, approximations
from raceproof.smt.terms import Term
from raceproof.static.protocol.events import MemoryAccess, Protocol, Repeat
from raceproof.static.questions import Questions
from raceproof.static.violations import Violation


@dataclass(eq=False)
class Suspicion:
    """A violation that was not ruled out."""

    violation: Violation
    formula: Term
    questions: Questions


@dataclass(eq=False)
class Alarm(Suspicion):
    """One for which the solver has found a model."""

    model: Model

    @property
    def _protocol(self) -> Protocol:
        return self.questions.protocol

    @cached_property
    def exact(self) -> bool:
        """Whether it rests on no approximation, so that it happens whatever memory holds."""
        events, steering = self.violation.events, all_of(self.violation.reached, self.violation.condition)
        stored = [symbol for symbol in approximations(self.formula) if symbol.role == "opaque"]
        placed = any(term.symbol.role == "address" for term in steering.variables)
        loops = all(loop.exact for event in events for loop in event.loops)
        # A loop that may be endless can keep a thread from ever getting there.
        end = max(event.position for event in events)
        others = (each for each in self._protocol.events if isinstance(each, Repeat) and each.may_be_endless)
        earlier = (loop for loop in others if loop.position < end or any(map(loop.may_hold_up, events)))
        loops &= all(loop in event.loops for loop in earlier for event in events)
        return (
            not self.violation.inexact
            and loops
            and not self._may_be_cut_off
            and not self._may_store_one_value
            and not (approximations(steering) or stored or placed or self.model.exceptions)
        )

    @property
    def _may_be_cut_off(self) -> bool:
        """Whether the threads wait at a barrier on their way, to which another thread may never come."""
        ends = (end for end in self._protocol.dead_ends if all(end not in each.loops for each in self.violation.events))
        return any(ends) and any(
            meeting.position < event.position or not set(meeting.loops).isdisjoint(event.loops)
            for meeting in self._protocol.meetings
            for event in self.violation.events
        )

    @property
    def _may_store_one_value(self) -> bool:
        """Functions that are not interpreted may map two threads' numbers to one, unless free contents go in too."""
        writes = [each for each in self.violation.events if isinstance(each, MemoryAccess) and each.mode == "write"]
        symbols = approximations(*(each.value for each in writes if each.value is not None)) if len(writes) == 2 else []
        computed = any(each.role == "function" and each.name not in ("sitofp", "uitofp") for each in symbols)
        return computed and all(each.role != "contents" for each in symbols)

"""Groups of asynchronous copies. A thread numbers its groups from 0, and they complete in order."""

from raceproof.ir import instructions as ins
from raceproof.static.logic.booleans import (
    all_of,
    any_of,
    as_number,
    at_most,
    choose,
    equal,
    given,
    implies,
    negate,
    within,
)
from raceproof.static.logic.rewriting import at, define
from raceproof.static.logic.terms import FALSE, TRUE, ZERO, Symbol, Term
from raceproof.static.phases import Phases
from raceproof.static.protocol import Event, Protocol, Repeat

_MAX_GROUPS = 1 << 64


class Copies:
    def __init__(self, protocol: Protocol) -> None:
        self._protocol = protocol
        self._commits = set(protocol.markers(ins.CommitCopies))
        self._loops = {loop for commit in self._commits for loop in commit.loops}
        self._waits = Phases(protocol, dict.fromkeys(protocol.markers(ins.WaitCopies), TRUE))
        self._in_earlier_rounds: dict[Repeat, Term] = {}

    @staticmethod
    def in_flight(group: Term, completed: Term) -> Term:
        return at_most(completed, group)

    def group(self, event: Event) -> Term:
        """How many groups the thread has committed before the event."""
        loop = event.loops[-1] if event.loops else None
        body = loop.body if loop else self._protocol.body
        here = self._count([each for each in body if each.position < event.position], event.guard)
        return here + self._earlier_rounds(loop) + self.group(loop) if loop else here

    def completed(self, event: Event) -> Term:
        """How many of its groups the thread's latest wait before the event has finished."""
        result = ZERO
        for wait in reversed(self._waits.latest(event)):
            if wait.event and isinstance(wait.event.instruction, ins.WaitCopies):
                result = choose(
                    wait.condition, wait.value(self.group(wait.event)) - wait.event.instruction.pending, result
                )
        return result

    def _count(self, events: list[Event], known: Term) -> Term:
        total = ZERO
        for event in events:
            if event in self._commits:
                total += as_number(given(event.guard, known))
            elif isinstance(event, Repeat) and event in self._loops and given(event.guard, known) is not FALSE:
                whole = self._earlier_rounds(event) + self._count(event.body, negate(event.continues))
                total += choose(given(event.guard, known), at(whole, event.counter, event.last_round), ZERO)
        return total

    def _earlier_rounds(self, loop: Repeat) -> Term:
        if loop not in self._in_earlier_rounds:
            counter, each = loop.counter, self._count(loop.body, loop.continues)
            self._in_earlier_rounds[loop] = self._varying(loop, each) if counter in each.variables else each * counter
        return self._in_earlier_rounds[loop]

    def _varying(self, loop: Repeat, each: Term) -> Term:
        """The sum of `each` over earlier rounds, known by its first value and by how it grows."""
        counter = loop.counter

        def fact(total: Term) -> Term:
            step = equal(total, at(total, counter, counter - 1) + at(each, counter, counter - 1))
            bounded = within(total, counter * each.low, counter * each.high)
            return implies(within(counter, 0, counter.high), all_of(bounded, any_of(equal(counter, 0), step)))

        name = f"groups committed at line {loop.instruction.location.line}"
        return define(Symbol(name, "opaque", 0, _MAX_GROUPS), each.variables, fact)

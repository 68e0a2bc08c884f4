"""Says when an asynchronous copy has finished.

    cp.async ...;  cp.async.commit_group;  cp.async.wait_group 1;

A thread numbers its groups from 0 as it commits them. Groups complete in order, so a wait that leaves one in flight
has finished all but the latest. Earlier waits are forgotten, which can only leave more copies in flight.
"""

from raceproof.ir import instructions as ins
from raceproof.ir.effects import Queue
from raceproof.smt.booleans import at_most, choose
from raceproof.smt.terms import TRUE, ZERO, Term
from raceproof.static.protocol.counts import EventCount
from raceproof.static.protocol.events import Event, Protocol
from raceproof.static.protocol.phases import Phases


class Copies:
    def __init__(self, protocol: Protocol) -> None:
        def of_copies(kind: type[ins.CommitCopies | ins.WaitCopies]) -> dict[Event, Term]:
            found = ((each, each.instruction) for each in protocol.markers(kind))
            return {each: TRUE for each, step in found if isinstance(step, kind) and step.queue is Queue.COPIES}

        self._commits = EventCount(protocol, of_copies(ins.CommitCopies))
        self._waits = Phases(protocol, of_copies(ins.WaitCopies))

    @staticmethod
    def in_flight(group: Term, completed: Term) -> Term:
        return at_most(completed, group)

    def group(self, event: Event) -> Term:
        return self._commits.before(event)

    def completed(self, event: Event) -> Term:
        """How many of its groups the thread's latest wait before the event has finished."""
        result = ZERO
        for wait in reversed(self._waits.latest(event)):
            if wait.event and isinstance(wait.event.instruction, ins.WaitCopies):
                finished = wait.value(self.group(wait.event)) - wait.event.instruction.pending
                result = choose(wait.condition, finished, result)
        return result

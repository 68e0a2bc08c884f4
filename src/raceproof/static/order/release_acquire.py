"""Finds the fences and ordered atomics that locks and hand-made grid barriers need.

    data = 1;  __threadfence();  atomicExch(&lock, 0);

A release is an atomic write that releases, or one after a fence of the same thread. An acquire is the mirror image.
Each counts only if its scope holds both threads.
"""

from collections.abc import Iterable

from raceproof.ir import instructions as ins
from raceproof.ir.scopes import Scope
from raceproof.smt.booleans import all_of, any_of
from raceproof.smt.terms import TRUE, Term
from raceproof.static.facts.atomics import Atomics, acquires_if, atomicity_of
from raceproof.static.protocol.events import Event, MemoryAccess, Protocol
from raceproof.static.protocol.phases import Instance, Phases


def _acquires(event: Event, scope: Scope) -> bool:
    return atomicity_of(event).acquires and atomicity_of(event).scope >= scope


def _releases(event: Event, scope: Scope) -> bool:
    return atomicity_of(event).releases and atomicity_of(event).scope >= scope


def has_acquired(protocol: Protocol, reads: dict[Event, Term], event: Event, scope: Scope) -> Term:
    """The latest of those reads before the event acquires, or a fence after it does."""
    fences = {fence: TRUE for fence in protocol.markers(ins.Fence) if _acquires(fence, scope)}
    return any_of(
        *(
            all_of(each.condition, each.value(acquires_if(each.event)))
            for each in Phases(protocol, {**reads, **fences}).latest(event)
            if each.event and _acquires(each.event, scope)
        )
    )


def are_released(atomics: Atomics, events: dict[Event, Term], writes: Iterable[MemoryAccess], scope: Scope) -> bool:
    """Whether a release stands between these events and each of the writes."""
    fences = {fence: TRUE for fence in atomics.protocol.markers(ins.Fence) if _releases(fence, scope)}
    phases = Phases(atomics.protocol, {**fences, **events})
    return all(
        _releases(write, scope)
        or atomics.questions.never(
            atomics.thread,
            write.reached,
            any_of(*(each.condition for each in phases.latest(write) if each.event in events)),
        )
        for write in writes
    )


class BlockLeader:
    """The first thread of a block, if it alone makes some writes, each after a barrier and a release."""

    def __init__(self, atomics: Atomics, writes: list[MemoryAccess]) -> None:
        protocol = atomics.protocol
        barriers: dict[Event, Term] = {meeting: TRUE for meeting in protocol.meetings if meeting.scope > Scope.WARP}
        self._phases = Phases(protocol, barriers)
        self._busy = {each.event for write in writes for each in self._phases.latest(write)}
        pinned = [protocol.symbols.pinned_thread(write.reached) for write in writes]
        all_come = all(self._phases.is_uniform(barrier, ("thread",)) for barrier in barriers)
        acts = all(pinned) and all_come and are_released(atomics, barriers, writes, Scope.GRID)
        self.side = pinned[0] if acts else None

    def before(self, access: Event) -> list[Instance]:
        """The barrier before the access, case by case. There the leader has done what the access can count on."""
        return self._phases.latest(access) if self.side else []

    def before_and_released(self, access: Event) -> list[Instance]:
        """Those cases in which the leader's next write after that barrier releases the access."""
        return [each for each in self.before(access) if each.event not in self._busy]

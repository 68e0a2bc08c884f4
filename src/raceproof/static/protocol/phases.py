"""Finds the latest barrier, or other chosen event, that a thread executed before a point.

    for (k = 0; k < n; k++) { x = s[t];  if (k % 2) __syncthreads(); }

An instance is an event with the round of each loop around it. Here the latest one before the load is the barrier in
the last odd round before `k`, or else the start of the kernel. Two accesses share a phase when they follow the same
instance. Asking for the latest covers loops that run zero times and barriers under conditions alike.
"""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple

from raceproof.ir import instructions as ins
from raceproof.smt.booleans import all_of, any_of, at_most, equal, given, implies, less, negate
from raceproof.smt.rewriting import Substitution, at, define
from raceproof.smt.terms import FALSE, TRUE, Symbol, Term
from raceproof.static.protocol.events import Event, Protocol, Repeat


class Instance(NamedTuple):
    condition: Term
    event: Event | None  # None: the start of the kernel
    rounds: tuple[Term, ...] = ()

    def rewritten(self, rewrite: Callable[[Term], Term]) -> "Instance":
        return Instance(rewrite(self.condition), self.event, tuple(map(rewrite, self.rounds)))

    def value(self, term: Term) -> Term:
        """A term of the event, in these rounds."""
        return Substitution(dict(zip(self.event.counters, self.rounds, strict=True)))(term) if self.event else term


def instance_of(event: Event) -> Instance:
    return Instance(TRUE, event, event.counters)


def identical(one: Instance, other: Instance) -> Term:
    return all_of(*map(equal, one.rounds, other.rounds)) if one.event is other.event else FALSE


def precedes(one: Instance, other: Instance) -> Term:
    """In program order."""
    if one.event is None or other.event is None:
        return TRUE if other.event else FALSE
    result = TRUE if one.event.position < other.event.position else FALSE
    shared = sum(first is second for first, second in zip(one.event.loops, other.event.loops, strict=False))
    for depth in reversed(range(shared)):
        first, second = one.rounds[depth], other.rounds[depth]
        result = (
            at_most(first, second)
            if result is TRUE
            else any_of(less(first, second), all_of(equal(first, second), result))
        )
    return result


class _Stretch(NamedTuple):
    """A part of a run, seen from its end: the latest chosen instance in it, or the condition that there is none."""

    latest: list[Instance]
    empty: Term

    def after(self, earlier: "_Stretch") -> "_Stretch":
        found = [each._replace(condition=all_of(self.empty, each.condition)) for each in earlier.latest]
        return _Stretch(
            self.latest + [each for each in found if each.condition is not FALSE], all_of(self.empty, earlier.empty)
        )

    def only_if(self, condition: Term) -> "_Stretch":
        return _Stretch(_Stretch([], condition).after(self).latest, implies(condition, self.empty))

    def in_round(self, counter: Term, number: Term) -> "_Stretch":
        rewrite = Substitution({counter: number})
        return _Stretch([each.rewritten(rewrite) for each in self.latest], rewrite(self.empty))


_NOTHING = _Stretch([], TRUE)


class Phases:
    def __init__(self, protocol: Protocol, chosen: dict[Event, Term]) -> None:
        """Each chosen event counts when its condition holds, besides its guard."""
        self.protocol = protocol
        self.chosen = chosen
        self._loops = {loop for event in chosen for loop in event.loops}
        self._bodies: dict[Repeat | None, list[Event]] = {
            loop: [event for event in (loop.body if loop else protocol.body) if event in chosen or event in self._loops]
            for loop in [None, *self._loops]
        }
        self._whole_loops: dict[Repeat, _Stretch] = {}
        self._earlier: dict[Repeat, _Stretch] = {}
        self._latest: dict[tuple[Repeat | None, int, Term], _Stretch] = {}

    def is_uniform(self, event: Event, roles: tuple[str, ...], common: Term = TRUE) -> bool:
        """Whether all threads for which `common` holds execute the same instances, as far as the terms' form shows."""
        condition = given(all_of(event.reached, self.chosen[event]), common)
        return all(term.symbol.role not in roles for term in condition.variables)

    def latest(self, event: Event) -> list[Instance]:
        """The chosen instance that the thread executed last before the event, case by case."""
        stretch = self._before(event)
        return stretch.latest + ([] if stretch.empty is FALSE else [Instance(stretch.empty, None)])

    def _around(self, event: Event) -> tuple[Repeat | None, list[Event], list[Event]]:
        loop = event.loops[-1] if event.loops else None
        body = self._bodies.get(loop, [])
        return (
            loop,
            [each for each in body if each.position < event.position],
            [each for each in body if each.position > event.position],
        )

    def _before(self, event: Event) -> _Stretch:
        loop, earlier, _ = self._around(event)
        key = (loop, len(earlier), event.guard)
        if key not in self._latest:
            stretch = self._scan(earlier, event.guard)
            if loop and stretch.empty is not FALSE:
                stretch = stretch.after(self._earlier_rounds(loop)).after(self._before(loop))
            self._latest[key] = stretch
        return self._latest[key]

    def _scan(self, events: list[Event], known: Term) -> _Stretch:
        stretch = _NOTHING
        for event in reversed(events):
            if isinstance(event, Repeat):
                part = self._whole_loop(event).only_if(given(event.guard, known))
            else:
                part = _Stretch([instance_of(event)], FALSE).only_if(
                    given(all_of(event.guard, self.chosen[event]), known)
                )
            stretch = stretch.after(part)
            if all_of(stretch.empty, known) is FALSE:
                return stretch._replace(empty=FALSE)
        return stretch

    def _whole_loop(self, loop: Repeat) -> _Stretch:
        if loop not in self._whole_loops:
            stretch = self._scan(self._bodies[loop], negate(loop.continues)).after(self._earlier_rounds(loop))
            self._whole_loops[loop] = stretch.in_round(loop.counter, loop.last_round)
        return self._whole_loops[loop]

    def _earlier_rounds(self, loop: Repeat) -> _Stretch:
        """All complete rounds before the counter's."""
        if loop not in self._loops:
            return _NOTHING
        if loop not in self._earlier:
            counter, one = loop.counter, self._scan(self._bodies[loop], loop.continues)
            number = counter - 1
            if counter in one.empty.variables:
                number = _latest_busy_round(loop, one.empty)
                one = one._replace(empty=FALSE)
            self._earlier[loop] = one.in_round(counter, number).only_if(at_most(0, number))
        return self._earlier[loop]

    @cached_property
    def _ends_by_trap(self) -> Term:
        return any_of(*(event.guard for event in self.protocol.markers(ins.Trap)))

    def exits_after(self, event: Event) -> Term:
        """Holds if the thread ends without executing another chosen instance; it looks only two rounds ahead."""
        loop, _, later = self._around(event)
        quiet = self._quiet(later, event.guard)
        if loop is None or quiet is FALSE:
            return all_of(quiet, negate(given(self._ends_by_trap, event.guard)))
        next_round = at(self._quiet(self._bodies.get(loop, []), TRUE), loop.counter, loop.counter + 1)
        return all_of(quiet, implies(given(loop.continues, event.guard), next_round), self.exits_after(loop))

    def _quiet(self, events: Iterable[Event], known: Term) -> Term:
        return all_of(
            *(
                implies(given(event.guard, known), at(self._quiet(self._bodies[event], TRUE), event.counter, 0))
                if isinstance(event, Repeat)
                else negate(given(all_of(event.guard, self.chosen[event]), known))
                for event in events
            )
        )


def _latest_busy_round(loop: Repeat, idle: Term) -> Term:
    """The latest round before the counter's in which `idle` fails, or -1. Only the ends of the gap are checked."""
    counter = loop.counter

    def fact(found: Term) -> Term:
        gap = [found + 1, found + 2, counter - 2, counter - 1]
        return all_of(
            less(found, counter),
            implies(at_most(0, found), negate(at(idle, counter, found))),
            *(implies(all_of(less(found, number), less(number, counter)), at(idle, counter, number)) for number in gap),
        )

    symbol = Symbol(f"barriers in earlier rounds at line {loop.instruction.location.line}", "opaque", -1, counter.high)
    return define(symbol, idle.variables, fact)

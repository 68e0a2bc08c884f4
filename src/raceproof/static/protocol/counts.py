"""Counts how many of some chosen events a thread has executed before a point.

    for (k = 0; k < n; k++) { commit();  if (k % 2) commit();  here: }

The count at `here` is a closed form in `k` where the sum over rounds has one. Otherwise it is an unknown function,
of which only its bounds and its step from one round to the next are asserted.
"""

from raceproof.smt.booleans import (
    all_of,
    any_of,
    as_number,
    choose,
    equal,
    given,
    less,
    negate,
    within,
)
from raceproof.smt.rewriting import assuming, at, define
from raceproof.smt.terms import FALSE, TRUE, ZERO, Symbol, Term
from raceproof.static.protocol import induction
from raceproof.static.protocol.events import Event, Protocol, Repeat
from raceproof.static.protocol.summation import sum_of_earlier_rounds

_MAX_TALLY = 1 << 64


class EventCount:
    def __init__(self, protocol: Protocol, chosen: dict[Event, Term]) -> None:
        """Each chosen event counts when its condition holds, besides its guard."""
        self._protocol = protocol
        self._chosen = chosen
        self._loops = {loop for event in chosen for loop in event.loops}
        self._in_earlier_rounds: dict[Repeat, Term] = {}

    def before(self, event: Event) -> Term:
        loop = event.loops[-1] if event.loops else None
        body = loop.body if loop else self._protocol.body
        here = self.among([each for each in body if each.position < event.position], event.guard)
        return here + self._earlier_rounds(loop) + self.before(loop) if loop else here

    def among(self, events: list[Event], known: Term) -> Term:
        total, conditions = ZERO, list[Term]()
        for event in events:
            if event in self._chosen:
                condition = given(all_of(event.guard, self._chosen[event]), known)
                # Opposite arms of a branch count as one, which often leaves no condition at all.
                while conditions and all_of(conditions[-1], condition) is FALSE:
                    condition = any_of(conditions.pop(), condition)
                conditions.append(condition)
            elif isinstance(event, Repeat) and event in self._loops and given(event.guard, known) is not FALSE:
                whole = self._earlier_rounds(event) + self.among(event.body, negate(event.continues))
                total += choose(given(event.guard, known), at(whole, event.counter, event.last_round), ZERO)
        return sum(map(as_number, conditions), total)

    def total(self) -> Term:
        return self.among(self._protocol.body, TRUE)

    def _earlier_rounds(self, loop: Repeat) -> Term:
        if loop not in self._in_earlier_rounds:
            each = self.among(loop.body, loop.continues)
            total = sum_of_earlier_rounds(each, loop.counter) or _caught_up(loop, each) or _sum(loop, each)
            self._in_earlier_rounds[loop] = total
        return self._in_earlier_rounds[loop]


def _caught_up(loop: Repeat, each: Term) -> Term | None:
    if not induction.may_catch_up(each):
        return None
    counter = loop.counter
    guess = induction.after_jump(ZERO, assuming(each, equal(counter, 0), TRUE), counter)
    premise = all_of(loop.reached, loop.continues, less(counter, counter.high))
    return guess if induction.is_kept(guess, guess + each, counter, premise) else None


def _sum(loop: Repeat, each: Term) -> Term:
    """The sum of `each` over earlier rounds, known by its first value and by how it grows."""
    counter = loop.counter

    def fact(total: Term) -> Term:
        step = equal(total, at(total, counter, counter - 1) + at(each, counter, counter - 1))
        bounded = within(total, counter * each.low, counter * each.high)
        return all_of(bounded, any_of(equal(counter, 0), step))

    name = f"steps in earlier rounds at line {loop.instruction.location.line}"
    return define(Symbol(name, "opaque", 0, _MAX_TALLY), each.variables, fact)

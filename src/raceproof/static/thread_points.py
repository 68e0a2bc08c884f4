"""Names one execution of an event, by either thread of a pair or by a third.

Ordering often passes through a thread that is not in the race, such as the one whose flag another has read. A third
thread gets fresh variables, so the solver may choose any thread for it.
"""

from dataclasses import replace
from typing import NamedTuple

from raceproof.smt.booleans import all_of, equal
from raceproof.smt.rewriting import Substitution, in_domain
from raceproof.smt.terms import TRUE, Term, in_order, variable
from raceproof.static.pairs import Side
from raceproof.static.protocol.events import Event, MemoryAccess
from raceproof.static.protocol.phases import Instance
from raceproof.static.protocol.symbols import Symbols


class ThreadPoint(NamedTuple):
    """One execution of an event: which thread runs it, and in which round of each enclosing loop."""

    event: Event
    side: Side  # turns the protocol's terms into that thread's
    rounds: tuple[Term, ...]  # in the protocol's terms

    @staticmethod
    def at(event: Event, side: Side) -> "ThreadPoint":
        return ThreadPoint(event, side, event.counters)

    def value(self, term: Term) -> Term:
        return self.side(Instance(TRUE, self.event, self.rounds).value(term))

    @property
    def reached(self) -> Term:
        """This execution happens: its thread and rounds exist, and they pass the guards."""
        variables = (each for each in self.event.variables if not each.is_constant)
        return all_of(self.value(self.event.reached), *(in_domain(each, self.value(each)) for each in variables))

    @property
    def instance(self) -> Instance:
        return Instance(TRUE, self.event, tuple(map(self.side, self.rounds)))

    def also(self, event: Event) -> "ThreadPoint":
        """The same thread at another event: in this round of the loops around both, and the last round of others."""
        rounds: dict[Term, Term] = {}
        for depth, loop in enumerate(event.loops):
            rounds[loop.counter] = (
                self.rounds[depth] if loop in self.event.loops else Substitution(rounds)(loop.last_round)
            )
        return ThreadPoint(event, self.side, tuple(rounds.get(counter, counter) for counter in event.counters))


def instantiated(touch: MemoryAccess, result: Term) -> ThreadPoint:
    """The execution of the atomic that gave this result."""
    assert touch.loaded
    return ThreadPoint.at(touch, Substitution(dict(zip(touch.loaded.args, result.args, strict=True))))


def another_thread(same_block: bool = False) -> Side:
    """Any thread in any rounds. It may be one of the pair."""
    renaming, known = Substitution({}), set[Term]()
    roles = ("thread", "counter") if same_block else ("thread", "counter", "block")

    def side(term: Term) -> Term:
        for each in in_order(term.variables - known):
            known.add(each)
            if each.symbol.role in roles:
                renaming.extend({each: variable(replace(each.symbol, role="auxiliary"))})
        return renaming(term)

    return side


class Mover(NamedTuple):
    """The thread that moves an access's bytes, and so has to be ordered."""

    touch: MemoryAccess
    side: Side
    exists: Term


def mover(symbols: Symbols, touch: MemoryAccess, side: Side) -> Mover:
    """For a row of a matrix that is any lane of the warp, in the same rounds."""
    if not (touch.tile and touch.is_row):
        return Mover(touch, side, TRUE)
    lane = Substitution(
        {index: variable(replace(index.symbol, role="auxiliary")) for index in symbols.thread_variables}
    )
    part = replace(touch, guard=touch.tile.guard)
    exists = all_of(lane(all_of(symbols.inside, part.reached)), equal(lane(symbols.warp), symbols.warp))
    return Mover(part, lambda term: side(lane(term)), side(exists))

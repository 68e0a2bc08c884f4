"""Tells the assertions that a proof may use anywhere from those that it may use only once they have run.

    if (n > 0) a[0] = t;  while (n > 0) {}  assert(n <= 0);

An assertion speaks of the launch as a whole if every thread that passes its guard comes to it, and finds the same
values there in every run. Here the guard is true, but with `n > 0` no thread comes, and the race happens all the same.
"""

from collections.abc import Iterator

from raceproof.smt.booleans import implies
from raceproof.smt.rewriting import approximations
from raceproof.smt.terms import Symbol, Term, subterms
from raceproof.static.protocol.events import Fact, Protocol, Repeat


def statement(fact: Fact) -> Term:
    return implies(fact.reached, fact.condition)


def reads_changing_memory(fact: Fact) -> bool:
    """A race could upset it."""
    return any(symbol.role == "opaque" for symbol in approximations(statement(fact)))


def may_be_cut_off(fact: Fact, protocol: Protocol) -> bool:
    """Whether an endless loop or another thread's trap may keep threads from it, for the inputs that it rules out."""
    loops = [each for each in protocol.events if isinstance(each, Repeat) and each.may_hold_up(fact)]
    if any(loop.never_changes for loop in loops):
        return True
    obstacles = [term for loop in loops for term in (loop.guard, loop.continues)]
    reads = (each for each in protocol.accesses if any(loop in each.loops and not loop.exact for loop in loops))
    obstacles += [each.loaded for each in reads if each.loaded]  # a value with no closed form hides what it was made of
    if any(each.position < fact.position for each in protocol.meetings):
        guards = [each.guard for each in protocol.dead_ends if each not in fact.loops]
        # The sizes decide whether there is such a thread.
        obstacles += [*guards, *protocol.symbols.block_size, *protocol.symbols.grid_size] if guards else []
    return bool(obstacles) and not set(_inputs(statement(fact))).isdisjoint(_inputs(*obstacles))


def _inputs(*roots: Term) -> Iterator[Symbol]:
    symbols = (each.symbol for each in subterms(*roots) if each.op in ("variable", "apply"))
    return (each for each in symbols if each.role in ("argument", "size", "contents"))

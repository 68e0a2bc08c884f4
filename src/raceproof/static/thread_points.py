"""Threads besides the two of a pair, such as the one whose write another has read."""

from dataclasses import replace
from typing import NamedTuple

from raceproof.smt.booleans import all_of, equal
from raceproof.smt.rewriting import Substitution
from raceproof.smt.terms import TRUE, Term, in_order, variable
from raceproof.static.pairs import Side
from raceproof.static.protocol.events import Touch
from raceproof.static.protocol.symbols import Symbols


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

    touch: Touch
    side: Side
    exists: Term


def mover(symbols: Symbols, touch: Touch, side: Side) -> Mover:
    """For a row of a matrix that is any lane of the warp, in the same rounds."""
    if not (touch.tile and touch.is_row):
        return Mover(touch, side, TRUE)
    indices = (index for index in symbols.thread if not index.is_constant)
    lane = Substitution({index: variable(replace(index.symbol, role="auxiliary")) for index in indices})
    part = replace(touch, guard=touch.tile.guard)
    exists = all_of(lane(all_of(symbols.inside, part.reached)), equal(lane(symbols.warp), symbols.warp))
    return Mover(part, lambda term: side(lane(term)), side(exists))

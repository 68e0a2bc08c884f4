"""Two threads of one launch.

The protocol describes one thread. The first of a pair keeps its variables, and the second gets a twin of each variable
in which the two may differ: their rounds, their thread numbers, and between blocks their block numbers too.
"""

from collections.abc import Callable
from typing import Literal

from raceproof.smt.booleans import all_of, any_of, differ, equal
from raceproof.smt.rewriting import Substitution
from raceproof.smt.terms import TRUE, Term, in_order
from raceproof.static.protocol.symbols import Symbols

Relation = Literal["same thread", "same block", "other block"]
Side = Callable[[Term], Term]  # turns the protocol's terms into one thread's

_OWN_ROLES = {
    "same thread": ("counter", "auxiliary"),
    "same block": ("counter", "auxiliary", "thread"),
    "other block": ("counter", "auxiliary", "thread", "block"),
}


_WIDEST_SCOPE_NEEDED = {
    "same thread": ("thread", "block", "device", "system"),
    "same block": ("block", "device", "system"),
    "other block": ("device", "system"),
}


def covers(scope: str, relation: Relation) -> bool:
    return scope in _WIDEST_SCOPE_NEEDED[relation]


class Pair:
    def __init__(self, symbols: Symbols, relation: Relation) -> None:
        self.symbols = symbols
        self.relation = relation
        self._known: set[Term] = set()
        self._first, self._second = Substitution({}), Substitution({})
        indices = symbols.block if relation == "other block" else symbols.thread
        apart = TRUE if relation == "same thread" else any_of(*(differ(index, self.second(index)) for index in indices))
        self.exists = all_of(apart, symbols.inside, self.second(symbols.inside))

    def _learn(self, term: Term) -> None:
        for each in in_order(term.variables - self._known):
            self._known.add(each)
            if each.symbol.role in _OWN_ROLES[self.relation]:
                self._second.extend({each: self.symbols.twin(each)})
            elif isinstance(each.symbol.subject, Term):
                # The twin of a number that both threads share is that number.
                self._first.extend({each: each.symbol.subject})
                self._second.extend({each: each.symbol.subject})

    def first(self, term: Term) -> Term:
        self._learn(term)
        return self._first(term)

    def second(self, term: Term) -> Term:
        """Twins in the term speak of the other thread, so here they turn into the first."""
        self._learn(term)
        return self._second(term)

    def both(self, term: Term) -> Term:
        return all_of(self.first(term), self.second(term))

    def agree(self, term: Term) -> Term:
        return equal(self.first(term), self.second(term))

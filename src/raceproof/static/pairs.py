"""Two threads of one launch.

The protocol describes one thread. The first of a pair keeps its variables, and the second gets a twin of each variable
in which the two may differ: their rounds, their thread numbers, and between blocks their block numbers too.
"""

from collections.abc import Callable

from raceproof.ir.scopes import Scope
from raceproof.smt.booleans import all_of, any_of, differ, equal
from raceproof.smt.rewriting import Substitution
from raceproof.smt.terms import TRUE, Term, in_order
from raceproof.static.protocol.symbols import Symbols

Side = Callable[[Term], Term]  # turns the protocol's terms into one thread's

_OWN_ROLES = {
    Scope.THREAD: ("counter", "auxiliary"),
    Scope.BLOCK: ("counter", "auxiliary", "thread"),
    Scope.GRID: ("counter", "auxiliary", "thread", "block"),
}


class Pair:
    """`scope` is the narrowest that holds both threads. With THREAD they are one thread, maybe in different rounds."""

    def __init__(self, symbols: Symbols, scope: Scope) -> None:
        self.symbols = symbols
        self.scope = scope
        self._known: set[Term] = set()
        self._first, self._second = Substitution({}), Substitution({})
        indices = symbols.block if scope > Scope.BLOCK else symbols.thread
        apart = TRUE if scope is Scope.THREAD else any_of(*(differ(index, self.second(index)) for index in indices))
        self.exists = all_of(apart, symbols.inside, self.second(symbols.inside))

    def _learn(self, term: Term) -> None:
        for each in in_order(term.variables - self._known):
            self._known.add(each)
            if each.symbol.role in _OWN_ROLES[self.scope]:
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

    @property
    def in_one_cluster(self) -> Term:
        return all_of(*map(self.agree, self.symbols.cluster))

    def agree(self, term: Term) -> Term:
        return equal(self.first(term), self.second(term))

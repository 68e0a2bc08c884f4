"""Gives a variable to each unknown of the protocol that the machine computes itself.

    if (++stage == 3) stage = 0, parity ^= 1;      token = bar.arrive();      if (elect_one()) ...

To inference these are unknown functions of the round. The machine binds the variable each time that it passes the
definition, so the variable stands for the function in the current round, and after a loop in that loop's last round.
Any other application of the function stays unknown.
"""

from collections.abc import Iterable, Iterator
from itertools import product

from raceproof.core.errors import UndecidedError
from raceproof.smt.arithmetic import compute
from raceproof.smt.booleans import conjuncts, equal, less
from raceproof.smt.rewriting import at, replacing
from raceproof.smt.terms import TRUE, Symbol, Term, subterms, variable
from raceproof.static.order.pipelines.terms import largest_parts
from raceproof.static.protocol.events import BarrierStep, Event, Meeting, Protocol, Repeat
from raceproof.static.protocol.lane_masks import is_full

_MAX_COARSE_VALUES = 32


class Naming:
    def __init__(self, protocol: Protocol) -> None:
        self.protocol = protocol
        symbols = protocol.symbols
        if not all(size.is_constant for size in symbols.block_size):
            reason = "a pipeline or a cluster is proved for one block size at a time: give --block"
            raise UndecidedError(reason, symbols.kernel.location)
        self.tokens: dict[Event, Term] = {}
        self.elected = variable(Symbol("elected", "thread", 0, 1))
        self.is_elected: Term | None = None  # in the protocol's terms
        self._parts: dict[Term, Term] = {}
        self._named: dict[Term, Term] = {}
        self._sources: dict[Term, tuple[Term, Term]] = {}
        for event in protocol.events:
            self._name_unknowns_of(event)
        self.thread = frozenset([self.elected, *symbols.thread_variables])
        width, height, depth = (size.low for size in symbols.block_size)
        self.block_threads = width * height * depth
        # Each thread is listed twice if there is an election: as a lane that is not elected, and as one that is.
        self.candidates = [
            {**dict(zip(symbols.thread, (x, y, z), strict=True)), self.elected: elected}
            for elected, z, y, x in product(range(2 if self.is_elected else 1), *map(range, (depth, height, width)))
        ]
        self._values: dict[Term, list[int]] = {}

    def _name_unknowns_of(self, event: Event) -> None:
        symbols = self.protocol.symbols
        if isinstance(event, Repeat):
            if not event.may_end_by_wrapping:
                own = (test for test in conjuncts(event.unwrapped) if event.counter in test.variables)
                self._parts.update(dict.fromkeys(own, TRUE))
            for each in event.state:
                self._sources[self._name(each.value, (*event.loops, event))] = each.first, each.following
        elif isinstance(event, BarrierStep) and event.result and event.op in ("arrive", "arrive_drop"):
            self.tokens[event] = self._parts.get(event.result) or self._name(event.result, event.loops)
        elif isinstance(event, Meeting) and event.elected and event.mask and is_full(event.mask):
            self.is_elected = equal(event.elected, symbols.lane)
            self._parts[self.is_elected] = less(0, self.elected)

    def _name(self, value: Term, loops: tuple[Repeat, ...]) -> Term:
        name = self._parts[value] = variable(Symbol(value.symbol.name, "auxiliary", value.low, value.high))
        for loop in reversed(loops):
            value = at(value, loop.counter, loop.last_round)
            self._parts[value] = name
        return name

    def __call__(self, term: Term) -> Term:
        if term not in self._named:
            self._named[term] = replacing(term, self._parts)
        return self._named[term]

    @property
    def names(self) -> frozenset[Term]:
        return frozenset([*self._sources, *self.tokens.values()])

    def state_behind(self, terms: Iterable[Term]) -> frozenset[Term]:
        """The variables of loops and tokens that the terms depend on."""
        names = self.names
        found: set[Term] = set()
        pending = list(terms)
        while pending:
            for name in pending.pop().variables & names - found:
                found.add(name)
                pending += map(self, self._sources.get(name, ()))
        return frozenset(found)

    def thread_parts(self, term: Term) -> Iterator[list[int]]:
        """All that the term depends on of the thread: each such part's value for each candidate."""
        for part in largest_parts(term, self.thread):
            for each in subterms(part, known=set(self._values)):
                if each.op == "variable":
                    self._values[each] = [candidate[each] for candidate in self.candidates]
                elif each.args:
                    rows = zip(*(self._values[arg] for arg in each.args), strict=True)
                    self._values[each] = [compute(each, list(row)) for row in rows]
                else:
                    self._values[each] = [each.low] * len(self.candidates)
            yield self._values[part]

    def is_coarse(self, *terms: Term) -> bool:
        """Whether they tell only a few kinds of thread apart."""
        parts = (values for term in terms for values in self.thread_parts(self(term)))
        return all(len(set(values)) < min(_MAX_COARSE_VALUES, max(self.block_threads, 3)) for values in parts)

    def is_of_roles(self, term: Term) -> bool:
        """Whether it depends on the thread only through tests, or through what the lanes of a warp share."""
        return self.is_of_warps(term) or all(set(values) <= {0, 1} for values in self.thread_parts(term))

    def is_of_warps(self, term: Term) -> bool:
        """Whether the lanes of a warp agree on the term."""
        size = self.protocol.symbols.target.warp_size
        firsts = [number % self.block_threads // size * size for number in range(len(self.candidates))]
        return all(values == [values[first] for first in firsts] for values in self.thread_parts(term))

"""What an ordering rule is: a condition that two accesses must meet if one mechanism does not order them.

The conditions of all rules are joined by "and". So a rule that returns TRUE is always sound, and one that returns too
little is a false proof. A rule lists what it assumes in `Protocol.assumptions`.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

from raceproof.smt.booleans import all_of
from raceproof.smt.terms import TRUE, Term
from raceproof.static.pairs import Pair
from raceproof.static.protocol.events import MemoryAccess


class AccessPair(NamedTuple):
    """The first thread at one access and the second at another."""

    pair: Pair
    one: MemoryAccess
    other: MemoryAccess
    premise: Term = TRUE  # only executions that meet this are of interest, such as those whose bytes overlap

    @property
    def reached(self) -> Term:
        return all_of(self.pair.exists, self.pair.first(self.one.reached), self.pair.second(self.other.reached))


class OrderingRule(ABC):
    @abstractmethod
    def unordered(self, accesses: AccessPair) -> Term:
        """Holds for all executions of the two that meet the premise, and that this mechanism does not order."""

"""What a memory check is: for each event, a claim that must hold whenever a thread gets there."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

from raceproof.core.expression import Expression
from raceproof.results import FaultKind
from raceproof.smt.terms import TRUE, Term
from raceproof.static.memory.inequalities import NO_NEEDS, Needs
from raceproof.static.memory.reasoning import Leniency, Reasoner
from raceproof.static.protocol.events import Event
from raceproof.static.violations import Inexactness


class Remedy(NamedTuple):
    """Conditions under which an obligation may hold.

    One with `statements` is a proof as it stands, given its `needs`, and `tests` say what it means for the sizes.
    Otherwise the tests are the conditions, and have yet to be shown to suffice.
    """

    tests: tuple[Term, ...]
    statements: tuple[Expression, ...] = ()
    needs: Needs = NO_NEEDS
    is_quiet: bool = False  # it only asks an input to be long enough, or a size to fit its type
    is_probe: bool = False  # it is stronger than all that follow, which are tried only if it suffices


class Obligation(ABC):
    kind: FaultKind
    inexact: frozenset[Inexactness] = frozenset()

    def __init__(self, event: Event) -> None:
        self.event = event

    @abstractmethod
    def shown(self, reasoner: Reasoner, leniency: Leniency) -> Needs | None:
        """What a proof without the solver needs, if there is one."""

    @abstractmethod
    def breaches(self) -> Iterator[Term]:
        """Conditions on the thread at the event, each of which every fault meets. To refute any one is a proof.

        The cheapest comes first, and the most exact last.
        """

    @property
    def harm(self) -> Term:
        """A further condition that every fault meets. It is costly, so it is asked for only after the breaches."""
        return TRUE

    @property
    def is_beyond_the_rules(self) -> bool:
        """Whether its breaches allow so much more than the kernel does that their models would mean nothing."""
        return False

    def remedies(self, reasoner: Reasoner) -> Iterator[Remedy]:
        """The most natural first."""
        return iter(())

    @abstractmethod
    def claim(self) -> str:
        """Completes "could not prove that ..."."""

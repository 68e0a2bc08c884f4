"""One state of the machine, and the ways in which a step can fail."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from raceproof.smt.booleans import all_of, at_most
from raceproof.smt.terms import Term
from raceproof.static.order.pipelines.knowledge import BarrierPlace, Items, Knowledge
from raceproof.static.order.pipelines.path import OpenValueError, Path
from raceproof.static.order.pipelines.roles import Role


class IrregularError(Exception):
    """In some schedule the step may meet another phase than in this one. The message says how."""


class Phase(NamedTuple):
    """The phase that an mbarrier is in."""

    arrivals: int  # that each phase takes
    pending: int
    bytes_due: Term
    parity: int


@dataclass(eq=False)
class Moment:
    """Holders of knowledge are named by tuples. `(role, "all")` is what each thread of a role knows of all threads,
    and `(role, "own")` what each knows of itself alone.
    """

    places: dict[Role, int]  # the next action of each role that has not ended
    values: dict[Role, dict[Term, Term]]  # its rounds and loop state; replaced, never changed
    path: Path = field(default_factory=Path)
    knowledge: Knowledge = field(default_factory=Knowledge)
    phases: dict[BarrierPlace, Phase] = field(default_factory=dict)
    gathered: dict[Hashable, frozenset[Role]] = field(default_factory=dict)  # who has arrived at a barrier or meeting
    dismissed: frozenset[tuple[Role, Hashable]] = frozenset()  # that phase has ended, and the role has not yet waited
    probes: dict[Hashable, Hashable] = field(default_factory=dict)  # what each role's probes last asked
    laps: dict[Term, int] = field(default_factory=dict)  # how many this very run has made; only witnesses use it

    def copy(self) -> "Moment":
        return replace(
            self,
            places=dict(self.places),
            values=dict(self.values),
            knowledge=self.knowledge.copy(),
            phases=dict(self.phases),
            gathered=dict(self.gathered),
            probes=dict(self.probes),
        )

    def form(self) -> Hashable:
        """All but the facts."""
        values = frozenset((role, *each) for role, own in self.values.items() for each in own.items())
        tables = (frozenset(each.items()) for each in (self.places, self.phases, self.gathered, self.probes))
        return values, *tables, self.dismissed, self.knowledge.frozen()

    def example(self) -> Term:
        """Sizes with which a real run is likely to come here."""
        return all_of(*self.path.facts(), *(at_most(made, lap) for lap, made in self.laps.items()))

    def forget(self, lap: Term) -> None:
        """Frees the variable for another meaning."""
        if any(lap in phase.bytes_due.variables for phase in self.phases.values()):
            raise OpenValueError
        self.path = self.path.after_the_last(lap)

    def known_to(self, role: Role) -> int:
        return self.knowledge[role, "all"] | self.knowledge[role, "own"]

    def release(self, role: Role, items: Items) -> int:
        """What is known once every thread of the role has released."""
        return items.released(self.known_to(role))

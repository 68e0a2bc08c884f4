"""What a check asks the solver: whether threads can reach some events in a state that makes them a fault."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from raceproof.models.barrier_rules import BarrierRule
from raceproof.results import FindingKey, FindingKind
from raceproof.smt.booleans import all_of
from raceproof.smt.terms import TRUE, Term
from raceproof.static.pairs import Pair, Side
from raceproof.static.protocol.events import Event


class Inexactness(Enum):
    """Why a formula allows more than the kernel does. A proof stands, but an alarm then needs a replay."""

    ORDER_LEFT_OUT = auto()  # the kernel may order the accesses in a way that no rule follows
    AFTER_OTHER_FAULT = auto()  # the formula presumes a check that did not pass
    LARGE_TEST_DROPPED = auto()  # a test on loaded data was too large for the solver
    LAUNCH_SIMPLIFIED = auto()  # how the launch multiplies and divides its sizes was too hard for the solver
    VALUES_NOT_COMPARED = auto()  # two stores may write equal bytes, which is benign
    BYTES_APPROXIMATED = auto()  # an access stands for more bytes, or more places, than it has
    OFFSET_UNKNOWN = auto()  # the launch offsets a pointer by an unknown amount
    MAY_BE_WRITTEN_OR_UNUSED = auto()  # an unseen write may cover the bytes, or the value may go unused


@dataclass(frozen=True, eq=False)
class Violation:
    """A fault that happens if the pair's threads can reach the events, one each, while `condition` holds."""

    kind: FindingKind
    pair: Pair
    events: tuple[Event, ...]
    condition: Term
    unordered: Term = TRUE  # the costly ordering rules leave the events unordered
    inexact: frozenset[Inexactness] = frozenset()
    rule: BarrierRule | None = None  # for a barrier that PTX forbids
    reason: str | None = None  # why a pipeline may stall

    @property
    def sides(self) -> list[tuple[Side, Event]]:
        return list(zip((self.pair.first, self.pair.second), self.events, strict=False))

    @property
    def reached(self) -> Term:
        return all_of(self.pair.exists, *(side(event.reached) for side, event in self.sides))

    @property
    def lines(self) -> frozenset[tuple[str, int]]:
        return frozenset((event.instruction.location.file, event.instruction.location.line) for event in self.events)

    @property
    def key(self) -> FindingKey:
        return self.kind, self.lines

    def weakened(self, *reasons: Inexactness) -> "Violation":
        return replace(self, inexact=self.inexact.union(reasons)) if reasons else self

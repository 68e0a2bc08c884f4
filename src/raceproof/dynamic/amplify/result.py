"""What amplification concludes: a proof and the inputs that it covers, or the reason why there is none."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from raceproof.core.source import Location
from raceproof.dynamic.outcome import ReplayOutcome
from raceproof.results import Verdict


class Chain(NamedTuple):
    """How an input reaches an address or a branch."""

    input: str
    reaches: Literal["address", "branch"]
    steps: tuple[Location, ...]  # one for each source line; the address or branch is last


@dataclass(frozen=True)
class Amplification:
    """What the flow of information says about a kernel, and what one run adds to that."""

    invariant: bool = False  # only sizes and scalar arguments decide which accesses can race
    configuration: tuple[str, ...] = ()  # the inputs that must stay fixed, besides the block and grid sizes
    free: tuple[str, ...] = ()  # the other inputs
    chains: tuple[Chain, ...] = ()  # one for each input that breaks invariance
    both_sides: tuple[Location, ...] = ()  # data-dependent branches of which both sides count
    ran: bool = False
    outcome: ReplayOutcome = field(default_factory=ReplayOutcome)
    proved: bool = False  # race-free for every value of `free`
    deterministic: bool | None = None  # None unless it was asked for, and proved
    nondeterminism: tuple[str, ...] = ()  # what may make outputs differ between runs
    assumptions: tuple[str, ...] = ()  # what the proof takes as given, beyond the launch
    reason: str | None = None  # why there is no proof

    @property
    def verdict(self) -> Verdict:
        return "race-free" if self.proved else self.outcome.verdict

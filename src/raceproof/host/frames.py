"""What the parts of the interpreter share: one call of a function, and how thorough a run is."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from raceproof.host import terms
from raceproof.host.origins import ANYWHERE, NOWHERE, START
from raceproof.host.routines import Routine
from raceproof.host.states import HostState
from raceproof.host.terms import HostTerm


class Thoroughness(NamedTuple):
    max_steps: int = 250_000
    enters_all: bool = False  # large functions too, and those of the standard library
    recursions: int = 0
    followed_rounds: int = 0  # if not 0, some paths are dropped, so the run shows launches and covers nothing
    read_apart: frozenset[str] = frozenset()  # long functions that have a run of their own, and are not entered


@dataclass
class CallFrame:
    name: str
    routine: Routine
    registers: dict[str, HostTerm]
    trail: int  # stands for the calls and unrolled rounds that lead here
    transit: HostTerm  # holds phis and the result across merges
    variables: list[HostTerm] = field(default_factory=list)
    pending: dict[str, list[HostState]] = field(default_factory=lambda: defaultdict(list))  # by the block they enter
    call_position: str = ""
    tests: dict[str, HostTerm] = field(default_factory=dict)  # the last condition of each block's branch
    gap: int | None = None  # between the constants that were last compared

    def copy_of_pending(self) -> dict[str, list[HostState]]:
        return defaultdict(list, {label: list(states) for label, states in self.pending.items()})


def anything(bits: int) -> HostTerm:
    return terms.lost(bits, "", {ANYWHERE: START} if bits >= 64 else NOWHERE)

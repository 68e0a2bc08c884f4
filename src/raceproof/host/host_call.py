"""One call that host code makes, with the state in which it does."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress

from raceproof.core.source import Location
from raceproof.host.origins import Origin, OriginKind
from raceproof.host.routines import HostInstruction
from raceproof.host.states import HostState
from raceproof.host.terms import HostTerm


@dataclass
class HostCall:
    name: str  # empty for a call through a pointer that is not known
    instruction: HostInstruction
    arguments: list[HostTerm]
    state: HostState
    site: int  # equal numbers mean one call instruction, reached by the same calls and unrolled rounds
    repeats: bool  # it is in a loop that is not unrolled
    locate: Callable[[], Location | None]

    def origin(self, kind: OriginKind) -> Origin:
        return Origin(kind, self.site)

    def handed(self) -> list[Origin]:
        """Where its arguments may point."""
        return [origin for each in self.arguments if each.bits >= 64 for origin in each.origins]

    def pointers(self) -> list[HostTerm]:
        return list(compress(self.arguments, self.instruction.detail.is_pointer))

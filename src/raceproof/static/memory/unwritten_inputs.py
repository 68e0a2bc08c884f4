"""Reads of global memory that the host has allocated and never filled.

    cudaMalloc(&sum, 4);  kernel<<<g, b>>>(sum);     atomicAdd(sum, x);

The host may fill it in a way that is not in sight, so this is only ever a possible fault.
"""

from collections.abc import Iterator

from raceproof.smt.booleans import all_of, equal
from raceproof.smt.solving.solver import Effort
from raceproof.smt.terms import Term
from raceproof.static.alarms import Alarm
from raceproof.static.memory.inequalities import Needs
from raceproof.static.memory.initialisation import Initialisation
from raceproof.static.memory.obligations import Obligation
from raceproof.static.memory.reasoning import Leniency, Reasoner
from raceproof.static.memory.search import MemoryAlarm, ObligationSearch
from raceproof.static.protocol.events import MemoryAccess


class NeverFilled(Obligation):
    kind = "uninitialised"

    def __init__(self, read: MemoryAccess) -> None:
        super().__init__(read)
        self.read = read

    def shown(self, reasoner: Reasoner, leniency: Leniency) -> Needs | None:
        return None

    def breaches(self) -> Iterator[Term]:
        yield all_of(*(equal(counter, 0) for counter in self.read.counters))

    def claim(self) -> str:
        return f"{self.read.allocation.name} has been filled"


def unwritten_inputs(initialisation: Initialisation, search: ObligationSearch) -> Iterator[MemoryAlarm]:
    """For each such array, its first read, if no write of the kernel comes earlier in the program."""
    protocol, reads = initialisation.protocol, set(initialisation.exposed_reads())
    settled = {name for name, buffer in protocol.symbols.launch.buffers.items() if buffer.contents != "unwritten"}
    for touch in protocol.accesses:
        name = touch.allocation.name
        if name in protocol.symbols.launch.buffers and name not in settled:
            if touch in reads:
                obligation = NeverFilled(touch)
                violation, answer, formula = search.decide(obligation, Effort.WITNESS)
                if answer.model:
                    settled.add(name)
                    yield MemoryAlarm(obligation, Alarm(violation, formula, search.questions, answer.model))
            settled |= {name} if touch.writes else set()

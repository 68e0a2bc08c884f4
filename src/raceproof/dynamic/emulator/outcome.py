"""The record of one run: its races and divergence, why it stopped, and the outputs that were asked for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from raceproof.core.source import Location
from raceproof.dynamic.emulator.trace import Trace
from raceproof.ir.instructions import Instruction
from raceproof.ir.launch import Triple
from raceproof.ir.values import Allocation
from raceproof.models.operation_rules import Allowance, Hazard
from raceproof.results import Mode

StopKind = Literal[
    "assumption", "divergence", "deadlock", "out-of-bounds", "wild-pointer", "division-by-zero", "trap", "unmodelled",
    "found", "steps", "memory", "launch", "time", "system-memory", "crash",
]  # fmt: skip


class RunStop(NamedTuple):
    """Why a run did not finish. After `assumption` the run is void, and has no findings."""

    kind: StopKind
    reason: str
    location: Location
    instruction: Instruction | None = None

    @property
    def is_interruption(self) -> bool:
        """Whether the run might have gone on at another time, or on another machine."""
        return self.kind in ("time", "system-memory", "crash")

    def __str__(self) -> str:
        return f"{self.location}: {self.reason}"


@dataclass(frozen=True)
class ObservedAccess:
    """A thread at an access or a barrier."""

    instruction: Instruction
    mode: Mode
    thread: Triple
    block: Triple
    values: Mapping[str, int | float] = field(default_factory=dict)


@dataclass(frozen=True)
class ObservedConflict:
    """Two accesses to one byte that nothing orders. `first` ran first."""

    first: ObservedAccess
    second: ObservedAccess
    allocation: Allocation  # made up, with a name such as "(*rows[3])", for what a pointer in memory points to
    offset: int
    probed: bool = False  # one side or both is a Probe
    left_early: bool = False  # `first` exited before a barrier that `second` passed
    hazard: Hazard | None = None


@dataclass(frozen=True)
class Divergence:
    """Two live threads of a block that wait for each other at different places, or in different loop rounds.

    Or else a use of a barrier that is `forbidden` by PTX. If one thread breaks the rule alone, it is both sides.
    """

    first: ObservedAccess
    second: ObservedAccess
    reason: str
    forbidden: bool = False
    endless: bool = False  # a wait that never ends, which is both sides too


@dataclass(frozen=True)
class ObservedFault:
    """For `uninitialised`, `access` is the read or the shuffle that the value came from."""

    kind: Literal["out-of-bounds", "misaligned", "uninitialised"]
    access: ObservedAccess
    allocation: Allocation | None  # None for a pointer that leads nowhere, and for a shuffle
    offset: int  # for those, the address or the absent lane
    size: int
    alignment: int = 1
    use: Instruction | None = None  # where an uninitialised value does harm
    used_as: Literal["branch", "address", "store"] | None = None


class TouchedSpan(NamedTuple):
    """The offsets [low, high) that accesses without a fault touched, and the greatest alignment that one needed."""

    low: int
    high: int
    alignment: int


class Contents(NamedTuple):
    """A whole buffer of known size, or else the stretch from the first to the last byte that the run touched."""

    start: int  # the offset of `data`, which may be negative
    data: bytes


class LoggedAccess(NamedTuple):
    instruction: Instruction
    mode: Mode
    block: int  # linear, x fastest
    thread: int  # likewise
    offset: int
    size: int
    phase: int  # how many block barriers the thread had passed


class Progress(NamedTuple):
    blocks_done: int
    blocks: int
    accesses: int


@dataclass(frozen=True)
class RunRecord:
    """What happened in one run. Findings made before a stop are real, and are kept."""

    races: tuple[ObservedConflict, ...] = ()  # one for each pair of lines; a probed one only if that pair has no other
    same_value: tuple[ObservedConflict, ...] = ()  # plain writes of equal bytes; one for each pair of instructions
    divergence: Divergence | None = None  # it also stops the run
    stop: RunStop | None = None
    interruption: RunStop | None = None  # of this or any other attempt that the run needed
    invented: bool = False  # an Arbitrary or Undefined value, a tile, or a shuffle from an absent lane was made up
    schedule_dependent: bool = False  # some ordering rested on atomics and fences, or on who reached a barrier first
    allowances: tuple[Allowance, ...] = ()  # those that ordered some pair of accesses
    unchecked_assumptions: bool = False  # the kernel has assumptions about other threads, which a run skips
    outputs: Mapping[str, Contents] = field(default_factory=dict)
    uninitialised: frozenset[str] = frozenset()  # shared and local allocations with a byte read before it was written
    # These four are filled in by an instrumented kernel.
    faults: tuple[ObservedFault, ...] = ()  # in the order in which they happened; one for each kind and line
    spans: Mapping[Allocation, TouchedSpan] = field(default_factory=dict)
    unwritten_read: Instruction | None = None  # the first to give an unwritten value, harmful or not
    unfollowed: Instruction | None = None  # the first to take one where the emulator cannot follow it
    inexact: tuple[Instruction, ...] = ()  # computations with a tolerance whose result may differ on a GPU
    log: tuple[LoggedAccess, ...] = ()
    trace: Trace | None = None
    printed: str = ""
    accesses: int = 0  # to shared, global and constant memory
    steps: int = 0  # of all attempts
    cpu_seconds: float = 0.0  # of running alone, without compiling
    peak_memory: int = 0  # bytes that the run allocated, its copies of the given data included

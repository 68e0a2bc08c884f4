"""What a run is given: sizes, arguments, memory contents, a schedule and limits."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from raceproof.ir.effects import Effects, MemoryRange
from raceproof.ir.instructions import Instruction, Pure
from raceproof.ir.launch import Triple
from raceproof.ir.values import Allocation, Value
from raceproof.results import Cell


@dataclass(eq=False)
class Probe(Instruction):
    """An access that is checked for conflicts when `active` holds, but never applied and never out of bounds."""

    address: Value
    size: int
    writes: bool
    active: Value
    non_coherent: bool = False
    alignment: int = 1

    def effects(self) -> Effects:
        return Effects((MemoryRange(self.address, (), not self.writes, self.writes, self.alignment),))


@dataclass(eq=False)
class Inspection(Pure):
    """A call of the runtime that `instrumentation` adds for the instruction `about`. It is also given its own site."""

    function: str
    arguments: list[Value]
    about: Instruction
    variables: Sequence[Allocation]  # those that live in registers and may be read unwritten, by their numbers


class Tolerance(NamedTuple):
    """How far a GPU's result of a float computation may lie from the emulator's."""

    relative: float
    absolute: float
    fusable: bool  # it is a product that may be added before it is rounded


class Pattern(NamedTuple):
    """How memory that nobody gave is filled. Each scalar depends only on the seed, its allocation and its place.

    For the integers of element `i`, with `n = high - low`:

    - `random`: any value in [low, high)
    - `constant`: `low`
    - `iota`: `low + i % n`
    - `permutation`: a shuffle of `iota` within each run of `n` elements
    - `ascending`: `low + i * step`, kept within [low, high)

    Floats take the same values, except that `random` ones lie in [-1, 1). Whatever the kind, each pointer field
    points to a fresh allocation of unknown size, which is filled as 32-bit integers by the same pattern; with
    `pointers_alias`, all those in the buffer point to the same one. So is a buffer without an element type.
    """

    kind: Literal["random", "constant", "iota", "permutation", "ascending"] = "random"
    low: int = 0
    high: int = 64
    step: int = 1
    pointers_alias: bool = False


ZEROS = Pattern("constant", 0)


@dataclass(frozen=True)
class Buffer:
    """The contents of one allocation at the start: `pattern`, overlaid with `data` from offset 0, then with cells."""

    data: bytes = b""
    size: int | None = None  # None: the declared size, or else unbounded in both directions (even with `data`)
    pattern: Pattern = field(default_factory=Pattern)


class AllocationExtent(NamedTuple):
    """Where the allocation behind a pointer argument lies, in bytes from the pointer. None: nothing says."""

    before: int | None = None
    length: int | None = None


class Schedule(NamedTuple):
    """The order in which blocks start, and in which the threads of a block take turns."""

    order: Literal["forward", "reverse", "shuffled"] = "forward"
    seed: int = 0


class LogRequest(NamedTuple):
    """Asks for the first `limit` accesses to one allocation that overlap the offsets [low, high)."""

    array: str
    low: int = -(1 << 62)
    high: int = 1 << 62
    limit: int = 100_000


class TraceRequest(NamedTuple):
    threads: Collection[int]  # by rank, in every block
    steps_each: int  # a thread's trace ends there


# A step is about one instruction of one thread, and checking costs steps too. Budgets are counted in them, so that a
# run ends at the same point on every machine. This is roughly what one core does.
STEPS_PER_SECOND = 800_000_000


class Limits(NamedTuple):
    seconds: float = 30.0
    steps: int = 1 << 44
    memory: int = 2 << 30  # bytes, beyond the given data
    threads: int = 1 << 31  # in the blocks that run; more is refused at once


@dataclass(frozen=True)
class Setup:
    """One concrete launch.

    An allocation that `buffers` does not name holds its initialiser if it has one. If not, it is filled by `pattern`
    when global or constant, and with non-zero noise when shared or local. A `const` object ignores both `buffers` and
    `cells`. Every block's shared memory starts alike.
    """

    block: Triple
    grid: Triple
    arguments: Mapping[str, int | float] = field(default_factory=dict)  # a missing scalar is 0; a pointer given 0, null
    buffers: Mapping[str, Buffer] = field(default_factory=dict)  # by allocation name
    cells: tuple[Cell, ...] = ()
    aliases: tuple[tuple[str, ...], ...] = ()  # each group of pointer arguments shares its first member's buffer
    shared_bytes: int | None = None  # of `extern __shared__`; None: as much as CUDA allows
    blocks: tuple[Triple, ...] = ()  # the blocks to run; empty: all
    cluster: Triple = (1, 1, 1)  # the emulator sets it from its kernel, and runs the whole cluster of each block
    # For each tensor map, the size and the stride in bytes along each axis. None: whatever lets boxes lie apart.
    tensors: Mapping[str, tuple[tuple[int | None, int | None], ...]] = field(default_factory=dict)
    pattern: Pattern = field(default_factory=Pattern)
    seed: int = 0
    schedule: Schedule = field(default_factory=Schedule)
    limits: Limits = field(default_factory=Limits)
    outputs: Collection[str] = ()  # the global allocations whose final contents are wanted
    variables: bool = False  # give each side of a race or divergence its source variables, by a second run
    sought: Collection[tuple[str, int]] = ()  # files and lines; the run stops a while after a race between them
    checked: bool = True  # False: look for no races
    tensor_values: bool = False  # compute what `mma` and `wmma` give, which is slower than making it up
    track_uninitialised: bool = False  # fill in RunRecord.uninitialised
    log: LogRequest | None = None
    trace: TraceRequest | None = None
    extents: Mapping[str, AllocationExtent] = field(default_factory=dict)  # these bind only an instrumented kernel
    nudges: Mapping[Instruction, bool] = field(default_factory=dict)  # move inexact results up (True) or down
    only_threads: Collection[tuple[Triple, Triple]] = ()  # one or two, by block and thread; no others can race

"""A kernel's memory access protocol: what one symbolic thread does, as guarded events in program order.

    for (int i = t; i < n; i += 32) { a[i] = 0; __syncthreads(); }

becomes a `Repeat` with a round counter `k`, whose body writes `a` at `4 * t + 128 * k` and then meets a barrier, both
under the guard `t + 32 * k < n`. A guard is relative to the start of the innermost loop's round.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from raceproof.ir import instructions as ins
from raceproof.ir.asynchronous import AsyncOperation, AsyncStore
from raceproof.ir.clusters import ClusterBarrier
from raceproof.ir.effects import IN_COPY_GROUP, Completion
from raceproof.ir.pointsto import may_alias
from raceproof.ir.scopes import Atomicity, Scope
from raceproof.ir.values import Allocation, Value
from raceproof.results import Mode
from raceproof.smt.booleans import all_of, conjuncts
from raceproof.smt.terms import FALSE, ONE, TRUE, ZERO, Symbol, Term
from raceproof.static.protocol.symbols import Symbols


@dataclass(eq=False, kw_only=True)
class Event:
    instruction: ins.Instruction
    guard: Term = TRUE
    loops: tuple["Repeat", ...] = ()  # outermost first
    position: int = 0
    block: ins.Block | None = None
    rounds: tuple[Term, ...] = ()  # of each source loop around it, unrolled ones included
    indices: tuple[Term, ...] = ()  # threadIdx and blockIdx

    @property
    def counters(self) -> tuple[Term, ...]:
        return tuple(loop.counter for loop in self.loops)

    @property
    def variables(self) -> tuple[Term, ...]:
        """What tells one execution of it from another."""
        return self.indices + self.counters

    @property
    def is_known_for_others(self) -> bool:
        """Whether `reached` is sure of another thread in this one's rounds. If not, that one may have left a loop."""
        return all(loop.exact or loop.lanes_agree for loop in self.loops)

    @cached_property
    def reached(self) -> Term:
        """The thread executes this in the rounds that the counters name."""
        if not self.loops:
            return self.guard
        loop = self.loops[-1]
        here = set(conjuncts(self.guard))
        return all_of(
            loop.reached,
            self.guard,
            *(test.earlier for test in loop.tests if not (test.stays_false and test.condition in here)),
        )


class LoopTest(NamedTuple):
    """One conjunct of the condition for going round again."""

    condition: Term
    earlier: Term  # it held in every round before the counter's; only a consequence of that unless `exact`
    stays_false: bool  # once false, so that passing it now implies `earlier`
    exact: bool


class Invariant(ABC):
    """What holds of a loop's approximated values at the start of each round that runs."""

    unknowns: set[Symbol]  # the functions that stand for those values

    @property
    @abstractmethod
    def condition(self) -> Term:
        """Costly, and found only when it is first asked for."""


class LoopState(NamedTuple):
    """A value with no closed form that a loop carries to an mbarrier, such as a ring's stage or its phase bit."""

    value: Term  # in the counter's round: an unknown function
    first: Term
    following: Term


@dataclass(eq=False, kw_only=True)
class Repeat(Event):
    counter: Term
    body: list[Event] = field(default_factory=list)
    continues: Term = FALSE
    tests: list[LoopTest] = field(default_factory=list)
    last_round: Term = ZERO  # the one in which the thread leaves
    may_be_endless: bool = False
    unwrapped: Term = TRUE  # no counter of the source has wrapped by this round
    ends_if_it_wraps: Term = TRUE  # if one does in the step after this round, the loop's first test then fails
    may_end_by_wrapping: bool = False  # if not, a counter could wrap only by a signed overflow
    lanes_agree: bool = False  # threads of a block that enter run equally many rounds
    invariant: Invariant | None = None
    state: list[LoopState] = field(default_factory=list)

    @property
    def exact(self) -> bool:
        return all(test.exact for test in self.tests)

    @property
    def never_changes(self) -> bool:
        """A thread that goes round once does so for ever."""
        return self.counter not in self.continues.variables

    def may_hold_up(self, event: Event) -> bool:
        """Whether a thread may stay in it for ever on its way to the event, in an earlier round too."""
        in_one_loop = bool(self.loops) and self.loops[:1] == event.loops[:1] and not self.continues.has_applications
        return self.may_be_endless and self not in event.loops and (self.position < event.position or in_one_loop)


class Tile(NamedTuple):
    """A tensor core's access, of which any lane of the warp may make any part."""

    layout: str
    place: tuple[Term, ...]  # where two of one layout agree in these, they deal their bytes to the same lanes
    own_row: bool  # each thread stands for the row that it names, not for the whole tile
    guard: Term  # under which a lane takes part, whether or not it names a row


@dataclass(eq=False, kw_only=True)
class MemoryAccess(Event):
    """An access to memory. Those to local and constant memory cannot race, and are kept in the `Trail`."""

    allocation: Allocation
    mode: Mode
    offset: Term
    size: Term = ONE
    fits: Term = TRUE  # the index fits its type, as `offset` takes for granted
    atomicity: Atomicity | None = None
    value: Term | None = None  # what a store writes, or what an atomic update is given
    expected: Term | None = None  # what a compare-and-swap looks for
    loaded: Term | None = None  # what a load or an atomic update reads
    completion: Completion | None = None
    tile: Tile | None = None
    copy_of: tuple[Term, ...] = ()  # the block number, if each block has its own copy of the allocation
    pointer: Value | None = None  # the instruction's operand that gives the address
    wrapped_offset: Term | None = None  # as the machine computes it, whether or not the index fits
    certain: bool = True  # if not, the pointer may lead to another allocation instead
    owner: Term | None = None  # the rank in the cluster of the block whose shared memory it is; None: the thread's own
    accumulator: tuple[Term, ...] = ()  # the address and shape of what a `tcgen05.mma` writes
    bulk_size: Term | None = None  # of the whole bulk copy or reduction whose target this is

    @property
    def writes(self) -> bool:
        return self.mode != "read" and not isinstance(self.instruction, ins.Load)

    @property
    def non_coherent(self) -> bool:
        return isinstance(self.instruction, ins.Load) and self.instruction.non_coherent

    @property
    def asynchronous(self) -> bool:
        return self.completion is not None

    @property
    def is_operation(self) -> bool:
        """It is part of an asynchronous operation other than `cp.async`, which no barrier alone orders."""
        return self.completion not in (None, IN_COPY_GROUP)

    @property
    def uses_async_proxy(self) -> bool:
        return isinstance(self.instruction, AsyncOperation) and not isinstance(self.instruction, AsyncStore)

    @property
    def is_row(self) -> bool:
        """Other lanes than the thread's own move these bytes."""
        return bool(self.tile and self.tile.own_row)

    @property
    def leaves_its_thread(self) -> bool:
        """The thread only asks for the access, so that it can race with the thread's own."""
        return self.asynchronous or self.is_row


class Ballot(NamedTuple):
    vote: Term
    result: Term


@dataclass(eq=False, kw_only=True)
class Meeting(Event):
    """A barrier or a warp operation. At a named barrier, this is the wait for the other lanes of the warp."""

    scope: Scope
    mask: Term | None = None
    in_mask: Term = TRUE  # the mask is sure to name the thread's own lane
    orders: bool = True
    operands: tuple[Term, ...] = ()  # a named barrier's number and count
    ballot: Ballot | None = None
    elected: Term | None = None  # the lane that `elect.sync` chooses
    checks_mask: bool = True  # that it names only lanes that give the same mask


@dataclass(eq=False, kw_only=True)
class Marker(Event):
    """An instruction that matters only by where it stands: a fence, a commit, a wait, or the thread's end."""


@dataclass(eq=False, kw_only=True)
class GroupOperation(Marker):
    """A warp operation among lanes that are there by construction, such as those of `__activemask()`."""

    in_mask: Term  # the mask is sure to name the thread's own lane


@dataclass(eq=False, kw_only=True)
class BarrierStep(Marker):
    """An operation on a named barrier (`arrive`, `sync`, `wait`), on an mbarrier or on a pipeline.

    `land` counts an asynchronous operation's bytes at an mbarrier, and `commit_products` is `tcgen05.commit`.
    """

    op: str
    allocation: Allocation | None  # None for a named barrier
    which: Term  # its number, or its offset
    argument: Term | None = None  # a count, a token or a parity
    result: Term | None = None
    owner: Term | None = None  # as for an access


@dataclass(eq=False, kw_only=True)
class Fact(Event):
    """Holds when reached. An implicit one rules out undefined behaviour, and is brought in only if a proof needs it."""

    condition: Term
    implicit: bool = False
    of_divisor: bool = False  # it says that one is not zero, which most proofs about a quotient need


@dataclass(eq=False, kw_only=True)
class Binding(Event):
    name: str
    value: Term
    steers: bool  # it can affect an address or a branch


@dataclass(eq=False, kw_only=True)
class Fork(Event):
    """The end of a block, or a `Select`. `condition` says when the first target or operand is taken."""

    condition: Term = TRUE


@dataclass(eq=False, kw_only=True)
class Shuffle(Event):
    source: Term  # the lane that it reads
    mask: Term | None
    is_whole_group: bool = False  # the mask has only lanes of a group that formed, and they are all sure to come


@dataclass
class Trail:
    """Events that have no bearing on races. They share the loops and the numbering of the others."""

    private: list[MemoryAccess] = field(default_factory=list)
    null_accesses: list[Event] = field(default_factory=list)
    declarations: list[Event] = field(default_factory=list)
    forks: list[Fork] = field(default_factory=list)
    shuffles: list[Shuffle] = field(default_factory=list)


class Computed(NamedTuple):
    """What inference takes an instruction's result to be. No proof reads these: they are kept for the audit."""

    instruction: ins.Instruction
    rounds: tuple[Term, ...]
    term: Term  # right modulo 2^bits
    low: int
    high: int


@dataclass
class Protocol:
    symbols: Symbols
    body: list[Event]
    strides: set[Term]  # the sums by which indices are multiplied
    assumptions: set[str]  # the defaults that inference relied on
    computed: list[Computed]
    trail: Trail
    has_prefix_sums: bool = False
    slots: tuple[MemoryAccess, ...] = ()  # stores that inference took to be the only ones to their bytes
    may_race: bool = False  # inference took nothing from the absence of races, and no fact may either
    notes: dict[str, None] = field(default_factory=dict)

    @cached_property
    def events(self) -> list[Event]:
        return list(flattened(self.body))

    @cached_property
    def accesses(self) -> list[MemoryAccess]:
        return [event for event in self.events if isinstance(event, MemoryAccess)]

    @cached_property
    def all_accesses(self) -> list[MemoryAccess]:
        """With those to local and constant memory, in program order."""
        return sorted([*self.accesses, *self.trail.private], key=lambda each: each.position)

    @cached_property
    def meetings(self) -> list[Meeting]:
        return [event for event in self.events if isinstance(event, Meeting)]

    @cached_property
    def facts(self) -> list[Fact]:
        return [event for event in self.events if isinstance(event, Fact)]

    @cached_property
    def dead_ends(self) -> list[Event]:
        """The traps, and loops with no way out, that only some threads take. Who waits for those gets no further."""
        endless = (each for each in self.body if isinstance(each, Repeat) and each.continues is TRUE)
        ends = [*self.markers(ins.Trap), *endless]
        return [end for end in ends if any(each.symbol.role in ("thread", "block") for each in end.guard.variables)]

    @cached_property
    def needs_exploring(self) -> bool:
        """Whether it synchronises in ways that only `order.pipelines` follows."""
        steps = [each.instruction for each in self.markers(ins.PhaseBarrier)]
        return (
            any(touch.is_operation or touch.owner is not None for touch in self.accesses)
            or any(isinstance(step, ins.PhaseBarrier) and step.needs_hopper for step in steps)
            or bool(self.markers(ClusterBarrier))
        )

    @cached_property
    def has_plain_counters(self) -> bool:
        """No other block and no asynchronous operation writes memory that threads read atomically."""
        counters = {touch.allocation for touch in self.accesses if touch.atomicity and touch.loaded}
        foreign = {touch.allocation for touch in self.accesses if touch.is_operation or touch.owner is not None}
        return not any(may_alias(one, other) for one in counters for other in foreign)

    def markers(self, *kinds: type[ins.Instruction]) -> list[Event]:
        return [event for event in self.events if isinstance(event, Marker) and isinstance(event.instruction, kinds)]


def flattened(events: list[Event]) -> Iterator[Event]:
    for event in events:
        yield event
        if isinstance(event, Repeat):
            yield from flattened(event.body)


def with_their_steps(events: list[Event]) -> Iterator[tuple[MemoryAccess, BarrierStep]]:
    """Inference puts an instruction's accesses right before its step on an mbarrier. The last come first."""
    step = None
    for event in reversed(events):
        if isinstance(event, BarrierStep) and event.allocation:
            step = event
        elif isinstance(event, MemoryAccess) and step and event.instruction is step.instruction:
            yield event, step

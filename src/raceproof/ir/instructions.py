"""The instructions of the kernel IR. `models` lowers every intrinsic and PTX instruction to these."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from raceproof.core.source import Location
from raceproof.ir.effects import NO_EFFECTS, Completion, Effects, MemoryRange, Queue, Synchronisation, needed_alignment
from raceproof.ir.fragments import FragmentLayout, FragmentPart, WarpProduct
from raceproof.ir.operands import operands_of
from raceproof.ir.scopes import Atomicity, Scope
from raceproof.ir.values import Allocation, Register, Value


@dataclass(eq=False, kw_only=True)
class Instruction:
    location: Location
    result: Register | None = None

    def operands(self) -> list[Value]:
        return operands_of(self)

    def effects(self) -> Effects:
        raise NotImplementedError

    def __init_subclass__(cls) -> None:
        if cls.effects is Instruction.effects:
            raise TypeError(f"{cls.__name__} must declare its effects, or derive from Pure if it has none")


class Pure(Instruction):
    """One that neither touches memory nor synchronises."""

    def effects(self) -> Effects:
        return NO_EFFECTS


@dataclass(eq=False)
class Block:
    """Phis first, a terminator last."""

    name: str
    instructions: list[Instruction] = field(default_factory=list, repr=False)

    @property
    def successors(self) -> list["Block"]:
        last = self.instructions[-1]
        if type(last) is Jump:
            return [last.target]
        return [last.if_true, last.if_false] if type(last) is Branch else []

    def phis(self) -> Iterator["Phi"]:
        for instruction in self.instructions:
            if type(instruction) is not Phi:
                return
            yield instruction


# Registers


@dataclass(eq=False)
class Binary(Pure):
    """Integer arithmetic. A shift by the width or more shifts everything out, as the hardware does."""

    op: Literal[
        "add", "sub", "mul", "udiv", "sdiv", "urem", "srem", "shl", "lshr", "ashr",
        "and", "or", "xor", "smin", "smax", "umin", "umax",
    ]  # fmt: skip
    left: Value
    right: Value
    no_signed_wrap: bool = False


@dataclass(eq=False)
class Compare(Pure):
    """Compares integers or pointers."""

    op: Literal["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"]
    left: Value
    right: Value


@dataclass(eq=False)
class Cast(Pure):
    """`bitcast` keeps the bits between types of one width: integers, floats and pointers.

    `to_window` gives the 64-bit integer that shared-space PTX uses for a pointer to shared memory (it fits 32 bits),
    and `from_window` turns such an integer of either width back into a pointer.
    """

    op: Literal["zext", "sext", "trunc", "bitcast", "to_window", "from_window"]
    value: Value


@dataclass(eq=False)
class Select(Pure):
    condition: Value
    if_true: Value
    if_false: Value


@dataclass(eq=False)
class Phi(Pure):
    incoming: list[tuple[Block, Value]]


@dataclass(eq=False)
class Offset(Pure):
    """`base + constant + sum(index * scale)` in bytes; each index is sign-extended to 64 bits."""

    base: Value
    indices: list[tuple[Value, int]]
    constant: int = 0


@dataclass(eq=False)
class Compute(Pure):
    """A function of its arguments alone: float arithmetic, maths, bit counts. `models.functions` lists the names."""

    function: str
    arguments: list[Value]


@dataclass(eq=False)
class Arbitrary(Pure):
    """A value that no model gives: a clock, a texture fetch, register-only PTX. It may differ at each execution."""

    what: str
    arguments: list[Value] = field(default_factory=list)
    meaning: WarpProduct | FragmentPart | None = field(default=None, kw_only=True)  # lets a run compute it after all


@dataclass(eq=False)
class Geometry(Pure):
    """Reads a built-in variable. Lane and warp numbers are arithmetic on `linear`, which is no read of any axis.

    `linear` is the thread's rank in its block and `blocks` the number of blocks. They have axis 0.
    """

    variable: Literal["threadIdx", "blockIdx", "blockDim", "gridDim", "linear", "blocks"]
    axis: int


@dataclass(eq=False)
class Bind(Pure):
    """From here on the user's variable `name` holds `value`. For reports only."""

    name: str
    value: Value
    signed: bool


@dataclass(eq=False)
class VariableRead(Pure):
    """The source reads a local here that now lives in registers, and may still be `Undefined`. For reports only."""

    variable: Allocation
    offset: int


@dataclass(eq=False)
class Declare(Pure):
    """A local's life starts anew, so what earlier rounds of a loop have written to it no longer counts."""

    variable: Allocation


# Memory

UpdateOp = Literal[
    "add", "sub", "and", "or", "xor", "nand", "exch", "cas", "inc", "dec", "smin", "smax", "umin", "umax",
    "fadd", "fsub", "fmin", "fmax",
]  # fmt: skip


@dataclass(eq=False)
class Load(Instruction):
    """A `non_coherent` load (`__ldg`, `ld.global.nc`, a surface read) goes through a cache that writes do not update.

    So nothing orders it after a write of the same launch. A later write can be ordered after it as usual.

    It needs an address that is a multiple of `alignment`, or by default of its size. A vector is several loads, of
    which the first has the alignment of the whole.
    """

    address: Value
    atomicity: Atomicity | None = None
    volatile: bool = False
    non_coherent: bool = False
    alignment: int | None = field(default=None, kw_only=True)

    def effects(self) -> Effects:
        alignment = self.alignment or needed_alignment(self.result.type.size if self.result else 1)
        return Effects((MemoryRange(self.address, (), True, False, alignment),), self.atomicity)


@dataclass(eq=False)
class Store(Instruction):
    address: Value
    value: Value
    atomicity: Atomicity | None = None
    volatile: bool = False
    alignment: int | None = field(default=None, kw_only=True)  # as for a `Load`

    def effects(self) -> Effects:
        alignment = self.alignment or needed_alignment(self.value.type.size)
        return Effects((MemoryRange(self.address, (), False, True, alignment),), self.atomicity)


@dataclass(eq=False)
class Update(Instruction):
    """An atomic read-modify-write that returns the old value. `cas` stores `value` if it finds `expected`.

    A `cas` that is `relaxed_on_failure` acquires only if it stores. A `blind` update, PTX's `red`, gives a later fence
    nothing to acquire.
    """

    op: UpdateOp
    address: Value
    value: Value
    atomicity: Atomicity
    expected: Value | None = None
    relaxed_on_failure: bool = False
    blind: bool = False
    whole_size: int = field(default=0, kw_only=True)  # of the vector that it starts, which is aligned as a whole

    def effects(self) -> Effects:
        alignment = needed_alignment(self.whole_size or self.value.type.size)
        return Effects((MemoryRange(self.address, (), True, True, alignment),), self.atomicity)


@dataclass(eq=False)
class Copy(Instruction):
    """`memmove`. One with a `completion` is asynchronous, and touches its bytes until that is observed.

    With `source_size`, only that many bytes are read, and the rest of the target is zeroed.
    """

    target: Value
    source: Value
    size: Value
    completion: Completion | None = None
    source_size: Value | None = None
    target_alignment: int = field(default=1, kw_only=True)
    source_alignment: int = field(default=1, kw_only=True)

    def effects(self) -> Effects:
        target = MemoryRange(self.target, (self.size,), writes=True, alignment=self.target_alignment)
        source = MemoryRange(self.source, (self.source_size or self.size,), reads=True, alignment=self.source_alignment)
        return Effects((target, source), completion=self.completion)


@dataclass(eq=False)
class Fill(Instruction):
    target: Value
    byte: Value
    size: Value
    alignment: int = field(default=1, kw_only=True)

    def effects(self) -> Effects:
        return Effects((MemoryRange(self.target, (self.size,), writes=True, alignment=self.alignment),))


@dataclass(eq=False)
class TileAccess(Instruction):
    """A `wmma` load or store: the warp as a whole touches `rows` runs of `row_size` bytes, `pitch` bytes apart.

    Which lane touches which byte is unspecified, but the same for one `layout` at one place. So it conflicts with any
    other access of any lane. The values loaded are `Arbitrary`.

    With `matrices` it is `ldmatrix` or `stmatrix`: eight lanes for each matrix name one row each, and `pitch` is 0.
    Each row starts at a multiple of 16 bytes, and the first row of a `wmma` tile at a multiple of 32, unless
    its rows are only 16 bytes long: neighbouring tiles of 8-bit numbers lie that far apart.
    """

    writes: bool
    address: Value
    rows: int
    row_size: int
    pitch: Value
    layout: str
    matrices: int | None = None
    values: list[Value] = field(default_factory=list, kw_only=True)  # the lane's registers, for a store
    fragment: FragmentLayout | None = field(default=None, kw_only=True)  # None if no run can move the values

    def effects(self) -> Effects:
        alignment = 16 if self.matrices or self.row_size <= 16 else 32
        return Effects((MemoryRange(self.address, (self.pitch,), not self.writes, self.writes, alignment),))


# Synchronisation


@dataclass(eq=False)
class Barrier(Instruction):
    """`__syncthreads` or `grid.sync()`. With a reduction of the boolean `vote`, the result is an i32.

    All live threads must wait at the same one, in the same loop rounds. The exception is PTX's `barrier.sync 0`, which
    is `unaligned`: it matches any other unaligned one with the same reduction, wherever that stands.
    """

    scope: Scope = Scope.BLOCK
    reduction: Literal["count", "and", "or"] | None = None
    vote: Value | None = None
    unaligned: bool = False

    def effects(self) -> Effects:
        return Effects(synchronisation=Synchronisation.BARRIER)


@dataclass(eq=False)
class NamedBarrier(Instruction):
    """`bar.sync` and `bar.arrive` with a number other than 0 or a thread count (None: the whole block).

    Warps match by number. The lanes of one warp must execute the same instruction, unless it is `unaligned`.
    `bar.red` has a reduction as `Barrier` does. One that `has_arrived` only waits for the phase of its last arrival.

    An `internal` one stands for a protocol of cooperative groups, and has a number above PTX's sixteen.
    """

    number: Value
    count: Value | None
    waits: bool
    reduction: Literal["count", "and", "or"] | None = None
    vote: Value | None = None
    has_arrived: bool = False
    unaligned: bool = False
    internal: bool = False

    def effects(self) -> Effects:
        partners = (self.number,) if self.count is None else (self.number, self.count)
        return Effects(synchronisation=Synchronisation.COUNTED, partners=partners)


@dataclass(eq=False)
class WarpOperation(Instruction):
    """The lanes in `mask` meet. Only `sync` orders memory. No mask: whichever lanes are here together.

    Shuffles take `[value, lane or delta, clamp]` as PTX's `shfl.sync` does, with an i32 value. Votes take a boolean;
    `ballot` returns an i32 and the others a boolean. `match_all` returns the mask or 0.
    """

    op: Literal[
        "sync", "activemask", "shuffle_idx", "shuffle_up", "shuffle_down", "shuffle_xor",
        "ballot", "all", "any", "uniform", "match_any", "match_all",
        "add", "smin", "smax", "umin", "umax", "and", "or", "xor",
    ]  # fmt: skip
    mask: Value | None
    arguments: list[Value] = field(default_factory=list)

    def effects(self) -> Effects:
        orders = Synchronisation.WARP_BARRIER if self.op == "sync" else Synchronisation.NONE
        if self.mask is None:
            return Effects(synchronisation=orders)
        return Effects(synchronisation=orders | Synchronisation.LANES_MEET, partners=(self.mask,))


@dataclass(eq=False)
class Fence(Instruction):
    atomicity: Atomicity

    def effects(self) -> Effects:
        return Effects(atomicity=self.atomicity)


@dataclass(eq=False)
class CommitCopies(Instruction):
    """Closes the thread's current group of asynchronous copies, even an empty one."""

    queue: Queue = Queue.COPIES

    def effects(self) -> Effects:
        return Effects(synchronisation=Synchronisation.COMPLETES)


@dataclass(eq=False)
class WaitCopies(Instruction):
    """Waits until at most `pending` of the thread's newest committed groups are in flight.

    With `sources_only`, the older ones have only finished reading.
    """

    pending: int
    queue: Queue = Queue.COPIES
    sources_only: bool = False

    def effects(self) -> Effects:
        return Effects(synchronisation=Synchronisation.COMPLETES)


@dataclass(eq=False)
class PhaseBarrier(Instruction):
    """PTX's `mbarrier` object at `address`, which `cuda::barrier` and `cuda::pipeline` use.

    `argument` is the count for `init`, `arrive` and `arrive_drop`, the i64 token that an arrival returned for `test`,
    and the parity for `test_parity`. The tests return a boolean and acquire when it is true. `track_copies` makes the
    phase wait for the thread's earlier asynchronous copies; `arrive_copies` also counts as an arrival.

    `expect_bytes` adds its argument to the bytes that the phase waits for, and `complete_bytes` takes it off. An
    arrival releases and a test acquires within `scope`, unless it is `relaxed`. The address may lead to another block.
    """

    op: Literal[
        "init", "invalidate", "arrive", "arrive_drop", "test", "test_parity", "track_copies", "arrive_copies",
        "expect_bytes", "complete_bytes",
    ]  # fmt: skip
    address: Value
    argument: Value | None = None
    scope: Scope = Scope.BLOCK
    relaxed: bool = False

    @property
    def needs_hopper(self) -> bool:
        return self.relaxed or self.scope is not Scope.BLOCK or self.op.endswith("_bytes")

    def effects(self) -> Effects:
        is_plain = self.op in ("init", "invalidate")
        return Effects(
            (MemoryRange(self.address, reads=not is_plain, writes=True, alignment=8),),
            None if is_plain else Atomicity(self.scope, "relaxed"),
            Synchronisation.COUNTED,
            (self.address,) if self.argument is None else (self.address, self.argument),
        )


@dataclass(eq=False)
class PipelineStep(Pure):
    """Follows a call to a block's `cuda::pipeline`, and says what the `mbarrier` operations in that call amount to.

    It has no effect of its own. `state` is the pipeline's shared state. `join` gives the number of stages, and the
    thread's role: 1 if it produces, plus 2 if it consumes.
    """

    op: Literal["join", "acquire", "commit", "wait", "release"]
    state: Value
    role: Value | None = None
    stages: int | None = None


# The rest


@dataclass(eq=False)
class Assume(Pure):
    """`assert`, `__builtin_assume`, `__requires` or `__assume`: the boolean holds whenever this is reached."""

    condition: Value


@dataclass(eq=False)
class OtherThread(Pure):
    """GPUVerify's `__other_int`: `value` as any other thread computes it. It has meaning only inside assumptions."""

    value: Value


@dataclass(eq=False)
class Print(Instruction):
    """`printf`: the format string, and a local buffer with the arguments at their natural alignment."""

    format: Value
    arguments: Value

    def effects(self) -> Effects:
        return Effects((MemoryRange(self.format, reads=True), MemoryRange(self.arguments, reads=True)))


@dataclass(eq=False)
class Unmodelled(Instruction):
    """May touch memory or synchronise in a way that no model describes. A kernel that can reach it is `unknown`."""

    reason: str

    def effects(self) -> Effects:
        return Effects(unknown=True)


@dataclass(eq=False)
class Jump(Pure):
    target: Block


@dataclass(eq=False)
class Branch(Pure):
    """The two targets differ. A `switch` arrives as a chain of these."""

    condition: Value
    if_true: Block
    if_false: Block


@dataclass(eq=False)
class Exit(Pure):
    """The thread ends."""


@dataclass(eq=False)
class Trap(Pure):
    """The launch aborts: `__trap()`, or code that the compiler marks as unreachable."""

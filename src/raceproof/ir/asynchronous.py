"""The asynchronous operations of Hopper and Blackwell, and the fences that they need.

Each counts as one more thread from its start until its `completion` is observed. `footprints()` gives all that it
touches, so that an analysis of races need not tell the operations apart.
"""

from dataclasses import dataclass
from typing import Literal, cast

from raceproof.core.source import Location
from raceproof.ir.effects import (
    Completion,
    Effects,
    InGroup,
    MemoryRange,
    OnBarrier,
    Queue,
    Synchronisation,
)
from raceproof.ir.footprints import (
    BULK_ALIGNMENT,
    TILE_ALIGNMENT,
    Footprint,
    Shape,
    SharedMatrix,
    Span,
    TensorBox,
    TensorCells,
)
from raceproof.ir.instructions import Instruction, Pure, UpdateOp
from raceproof.ir.scopes import Atomicity, Scope
from raceproof.ir.values import Allocation, Type, Value

ACCUMULATOR = Allocation("a wgmma's registers", "local")  # what a `RegisterConflict` is on
_BARRIER_BYTES = 8
_REDUCTION = Atomicity(Scope.GRID, "relaxed")


def update_op(name: str, element: Type, signed: bool) -> UpdateOp:
    """For a reduction as PTX spells it."""
    if element.kind != "int":
        name = f"f{name}"
    elif name in ("min", "max"):
        name = ("s" if signed else "u") + name
    return cast(UpdateOp, name)


class AsyncOperation(Instruction):
    """One that goes on after its instruction. All but `AsyncStore` use the async proxy, outside tensor memory."""

    completion: Completion

    def footprints(self) -> list[Footprint]:
        raise NotImplementedError

    def _alignment(self, shape: Shape) -> int:
        return 1 if isinstance(shape, TensorCells) else BULK_ALIGNMENT

    def effects(self) -> Effects:
        footprints = self.footprints()
        memory = [
            MemoryRange(shape.address, shape.extent, reads, writes, self._alignment(shape))
            for shape, reads, writes, _ in footprints
        ]
        atomicity = _REDUCTION if any(each.atomic for each in footprints) else None
        if isinstance(self.completion, OnBarrier):
            memory.append(MemoryRange(self.completion.address, writes=True, alignment=_BARRIER_BYTES))
            partners = (self.completion.address, *footprints[-1].shape.extent)
            return Effects(tuple(memory), atomicity, Synchronisation.COUNTED, partners, self.completion)
        return Effects(tuple(memory), atomicity, completion=self.completion)


@dataclass(eq=False)
class BulkCopy(AsyncOperation):
    """`cp.async.bulk` and `cp.reduce.async.bulk`, with or without a tensor map. At most one side is a `TensorBox`.

    A `reduction` updates each `element` of the target atomically. With `multicast`, a mask of ranks in the cluster, the
    target and the completion's mbarrier are those at the same offsets in each of these blocks.
    """

    target: Span | TensorBox
    source: Span | TensorBox
    completion: Completion
    reduction: UpdateOp | None = None
    element: Type | None = None
    multicast: Value | None = None

    @property
    def has_box(self) -> bool:
        return TensorBox in (type(self.target), type(self.source))

    def _alignment(self, shape: Shape) -> int:
        return TILE_ALIGNMENT if self.has_box and isinstance(shape, Span) else BULK_ALIGNMENT

    def footprints(self) -> list[Footprint]:
        reduces = self.reduction is not None
        return [Footprint(self.source, reads=True), Footprint(self.target, reduces, writes=True, atomic=reduces)]


@dataclass(eq=False)
class AsyncStore(AsyncOperation):
    """`st.async` and `red.async`: one scalar to shared memory in the cluster. It needs no proxy fence."""

    target: Span
    value: Value
    completion: OnBarrier
    reduction: UpdateOp | None = None
    whole_size: int = 0  # as for an `Update`

    def _alignment(self, shape: Shape) -> int:
        return self.whole_size or self.value.type.size

    def footprints(self) -> list[Footprint]:
        reduces = self.reduction is not None
        return [Footprint(self.target, reduces, writes=True, atomic=reduces)]


@dataclass(eq=False)
class WarpgroupProduct(AsyncOperation):
    """`wgmma.mma_async`. Each of the warpgroup's 128 threads starts it, and the wait of any one frees its matrices.

    `left` is a matrix, or the thread's four registers of it. The result is an i32 that only `Fragment` uses.
    `passes.busy_registers` checks the registers, so that the engines need only look at shared memory.
    """

    left: SharedMatrix | list[Value]
    right: SharedMatrix
    accumulator: list[Value]
    accumulates: Value  # if false, the accumulator's old value is ignored
    types: tuple[str, str, str]  # PTX's names, for the accumulator and the two factors
    negated: Value  # whether the product is subtracted
    sparse: bool = False
    completion: Completion = InGroup(Queue.PRODUCTS)  # noqa: RUF009

    def footprints(self) -> list[Footprint]:
        return [Footprint(each, reads=True) for each in (self.left, self.right) if isinstance(each, SharedMatrix)]


@dataclass(eq=False)
class TensorCoreOperation(AsyncOperation):
    """`tcgen05.mma`, `.cp`, `.shift`, `.ld` and `.st`, as the one thread sees them that issues them or takes part.

    In tensor memory, a later one is ordered after an earlier one with no wait if the pair is in `PIPELINED`, and they
    are of one thread or have `TensorCoreFence`s on both sides of what orders their threads. Two multiplications must
    also have one accumulator and one `shape`. A warp loads or stores as one: each lane names its share of the
    cells, and the wait of any lane frees all. The values that these move and compute are left open.
    """

    op: Literal["multiply", "copy", "shift", "load", "store"]
    sources: list[SharedMatrix | TensorCells]
    targets: list[TensorCells]  # one for each block that takes part
    completion: Completion
    shape: Value | None = None

    def footprints(self) -> list[Footprint]:
        return [
            *(Footprint(each, reads=True) for each in self.sources),
            *(Footprint(each, writes=True) for each in self.targets),
        ]


PIPELINED = frozenset((("multiply", "multiply"), ("copy", "multiply"), ("shift", "multiply"), ("multiply", "shift")))


@dataclass(eq=False)
class Fragment(Pure):
    """One register of the accumulator that a `WarpgroupProduct` leaves. No other product comes between the two."""

    operation: Value
    index: int


@dataclass(eq=False)
class TensorCoreCommit(Instruction):
    """`tcgen05.commit`: one arrival at the mbarrier, once all the thread's operations that end `UntilCommit` are over.

    It includes a `TensorCoreFence` of the kind `before`. `multicast` is as for `BulkCopy`.
    """

    address: Value
    multicast: Value | None = None
    blocks: int = 1  # it covers only the operations of this `cta_group`

    def effects(self) -> Effects:
        return Effects(
            (MemoryRange(self.address, reads=True, writes=True, alignment=_BARRIER_BYTES),),
            Atomicity(Scope.CLUSTER, "relaxed"),
            Synchronisation.COUNTED | Synchronisation.COMPLETES,
            tuple(self.operands()),
        )


@dataclass(eq=False)
class AllocateTensorMemory(Instruction):
    """`tcgen05.alloc`, in one lane of its warp. The i32 result is the first of `columns` unused columns."""

    columns: Value

    def effects(self) -> Effects:
        return Effects(synchronisation=Synchronisation.COMPLETES)


@dataclass(eq=False)
class FreeTensorMemory(Instruction):
    """`tcgen05.dealloc`, in one lane of its warp. It counts as a write of the cells."""

    cells: TensorCells

    def effects(self) -> Effects:
        return Effects((MemoryRange(self.cells.address, self.cells.extent, writes=True),))


@dataclass(eq=False)
class ProxyFence(Instruction):
    """`fence.proxy.async`: ordinary writes that are ordered before it become visible to the async proxy after it.

    `fence.mbarrier_init` covers only the thread's own `init`s, which a relaxed `ClusterBarrier` then releases too.
    """

    covers: Literal["shared", "global", "all", "mbarrier_init"]

    def effects(self) -> Effects:
        return Effects(synchronisation=Synchronisation.COMPLETES)


@dataclass(eq=False)
class TensorCoreFence(Instruction):
    """`tcgen05.fence::before_thread_sync` and `::after_thread_sync`. Tensor memory passes between threads by both."""

    side: Literal["before", "after"]

    def effects(self) -> Effects:
        return Effects(synchronisation=Synchronisation.COMPLETES)


@dataclass(eq=False)
class RegisterConflict(Instruction):
    """If `happens`, the thread races here with the `WarpgroupProduct` at `product`, on that one's registers.

    Either it uses one while the product is in flight, or (`unfenced`) it wrote one with no `wgmma.fence` since.
    """

    happens: Value
    product: Location
    unfenced: bool = False

    def effects(self) -> Effects:
        return Effects(synchronisation=Synchronisation.COMPLETES)
